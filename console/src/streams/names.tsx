// The lists of streams, categories and event types.

import { ChevronRight, Plus, Rows3, ScrollText } from "lucide-preact";
import { api } from "../api";
import { count } from "../format";
import type { NameCount, StreamInfo } from "../generated/leat/v1/browse_pb";
import { useQuery } from "../query";
import { type Route, replace, to } from "../routes";
import { Button } from "../ui/button";
import { SearchBox } from "../ui/form";
import { Ago, Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { appendEvent } from "./actions";
import { StreamBadge } from "./source";

const PAGE_NAMES = 50;
const KINDS = { streams: "Streams", categories: "Categories", types: "Event types" };

type Kind = keyof typeof KINDS;

interface Names {
  streams?: StreamInfo[];
  counts?: NameCount[];
  next: string;
}

async function list(
  kind: Kind,
  { prefix, after, deleted }: Route["params"],
  signal: AbortSignal,
): Promise<Names> {
  const request = { prefix, after, limit: PAGE_NAMES };
  if (kind === "streams")
    return api.listStreams({ ...request, includeDeleted: Boolean(deleted) }, { signal });
  if (kind === "categories") {
    const { categories, next } = await api.listCategories(request, { signal });
    return { counts: categories, next };
  }
  const { types, next } = await api.listEventTypes(request, { signal });
  return { counts: types, next };
}

export function NamesPage({ kind, params }: { kind: Kind; params: Route["params"] }) {
  const { prefix = "", after, deleted } = params;
  const query = useQuery(({ signal }) => list(kind, params, signal), [kind, prefix, after, deleted], 10_000);
  return (
    <Page
      title="Streams"
      subtitle="Find events by their stream, their category or their type."
      actions={
        <>
          <Button icon={ScrollText} href={to.source("$idx-all")}>
            All events
          </Button>
          <Button primary icon={Plus} onClick={() => appendEvent()}>
            Append
          </Button>
        </>
      }
    >
      <Card>
        <header>
          <nav class="tabs" aria-label="Lists">
            {Object.entries(KINDS).map(([other, label]) => (
              <a key={other} href={to.names(other)} aria-current={other === kind && "page"}>
                {label}
              </a>
            ))}
          </nav>
          <SearchBox
            label="Name starts with"
            value={prefix}
            onSearch={(prefix) => replace(to.names(kind, { prefix, deleted }))}
          />
          {kind === "streams" && (
            <label class="check">
              <input
                type="checkbox"
                checked={Boolean(deleted)}
                onChange={() => replace(to.names(kind, { prefix, deleted: deleted ? undefined : "1" }))}
              />
              With deleted
            </label>
          )}
        </header>
        <Loaded query={query}>
          {({ streams, counts, next }) => (
            <>
              {streams && <StreamTable streams={streams} />}
              {counts && <CountTable kind={kind} counts={counts} />}
              {!(streams ?? counts)?.length && (
                <NothingFound kind={kind} prefix={prefix} hasMore={Boolean(next)} />
              )}
              {(after || next) && (
                <footer class="pager">
                  <Button href={to.names(kind, { prefix, deleted })} disabled={!after}>
                    First
                  </Button>
                  <Button
                    href={to.names(kind, { prefix, deleted, after: next })}
                    disabled={!next}
                    shortcut="]"
                  >
                    Next <ChevronRight size={15} />
                  </Button>
                </footer>
              )}
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function NothingFound({ kind, prefix, hasMore }: { kind: Kind; prefix: string; hasMore: boolean }) {
  if (hasMore) return <Empty title="Nothing on this page">More may follow on the next.</Empty>;
  return (
    <Empty icon={Rows3} title={`No ${KINDS[kind].toLowerCase()} ${prefix ? "start with that" : "to show"}`}>
      {kind === "streams" && prefix ? (
        <a href={to.source(prefix)}>Open {prefix} all the same</a>
      ) : (
        "This lists those that have had events, and that you may read."
      )}
    </Empty>
  );
}

function StreamTable({ streams }: { streams: StreamInfo[] }) {
  return (
    <Table
      rows={streams}
      keyOf={({ name }) => name}
      columns={[
        {
          head: "Stream",
          class: "fill",
          cell: (info) => (
            <>
              <a href={to.source(info.name)}>{info.name}</a> <StreamBadge info={info} />
            </>
          ),
        },
        { head: "Events", class: "number", cell: ({ events }) => count(events) },
        { head: "First event", class: "number muted wide", cell: ({ first }) => <Ago at={first?.created} /> },
        { head: "Last event", class: "number muted", cell: ({ last }) => <Ago at={last?.created} /> },
      ]}
    />
  );
}

/** The source of a category or an event type. No index holds the events of a name that starts with `$`. */
export function sourceOfName(kind: Kind, name: string): string {
  return `$${name.startsWith("$") ? "" : "idx-"}${kind === "categories" ? "ce" : "et"}-${name}`;
}

function CountTable({ kind, counts }: { kind: Kind; counts: NameCount[] }) {
  const isCategory = kind === "categories";
  return (
    <Table
      rows={counts}
      keyOf={({ name }) => name}
      columns={[
        {
          head: isCategory ? "Category" : "Type",
          class: "fill",
          cell: ({ name }) => <a href={to.source(sourceOfName(kind, name))}>{name}</a>,
        },
        isCategory && {
          head: "",
          class: "wide",
          cell: ({ name }) => (
            <a class="plain muted" href={to.names("streams", { prefix: `${name}-` })}>
              Its streams
            </a>
          ),
        },
        { head: "Events ever", class: "number", cell: ({ events }) => count(events) },
        { head: "Last event", class: "number muted", cell: ({ lastCreated }) => <Ago at={lastCreated} /> },
      ]}
    />
  );
}
