// A source's events, a page at a time, with the search and the live view.

import { ChevronLeft, ChevronRight, Clock, Radio, Rows3, Search, X } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { bytes, count, parseTime, plural } from "../format";
import type { Entry } from "../generated/leat/v1/events_pb";
import { type Query, useQuery } from "../query";
import { go, type Params, type Route, to } from "../routes";
import { Button } from "../ui/button";
import { ask } from "../ui/dialog";
import { Field, Values } from "../ui/form";
import { Card, Time } from "../ui/layout";
import { textOf } from "../ui/payload";
import { Empty, Loaded } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { EventPayloads } from "./event";
import { type EventPage, followPage, readPage, searchAround, sizeOf } from "./reading";

const PREVIEW_BYTES = 200;
const CONDITIONS: [string, string][] = [
  ["contains", "Text"],
  ["correlation", "Correlation id"],
  ["id", "Event id"],
];

interface Props {
  source: string;
  params: Route["params"];
}

/** Returns the page, and the function that stops its search. */
export function useEventPage({ source, params }: Props, limit?: number): [Query<EventPage>, () => void] {
  const stop = useRef(new AbortController());
  const query = useQuery<EventPage>(
    ({ signal }, report) => {
      const task = { signal, report };
      stop.current = new AbortController();
      if (params.live) return followPage(source, task);
      return (params.near ? searchAround : readPage)(source, params, task, stop.current.signal, limit);
    },
    [source, JSON.stringify(params)],
    params.live ? 1000 : undefined,
  );
  return [query, () => stop.current.abort()];
}

export function Events({ source, params }: Props) {
  const [query, stop] = useEventPage({ source, params });
  const conditions = Object.fromEntries(CONDITIONS.map(([name]) => [name, params[name]]));
  const isSearch = Object.values(conditions).some(Boolean);
  const pageAt = (place: Params) => to.source(source, { ...conditions, ...place });
  const jump = () =>
    ask({
      title: "Jump to a time",
      submit: "Jump",
      body: (
        <Field
          label="Local time"
          name="time"
          type="datetime-local"
          required
          hint="Shows the events from then on."
        />
      ),
      run: async (values) => {
        go(pageAt({ at: parseTime(values.text("time")).toISOString() }));
        return undefined;
      },
    });
  return (
    <Card>
      <header>
        <SearchForm key={JSON.stringify(conditions)} source={source} params={params} />
        <Button icon={Clock} onClick={jump}>
          Jump to time
        </Button>
        <Button
          icon={Radio}
          class={params.live ? "live" : undefined}
          href={to.source(source, { live: params.live ? undefined : "1" })}
        >
          {params.live ? "Stop following" : "Follow live"}
        </Button>
      </header>
      <Loaded query={query}>
        {(page) => (
          <>
            <SearchProgress page={page} stop={stop} />
            <EventTable source={source} entries={page.entries} />
            {page.entries.length === 0 && !page.search && (
              <Empty
                icon={isSearch ? Search : Rows3}
                title={isSearch ? "No event matches" : "No events here"}
              >
                {params.live
                  ? "New events show as they are written."
                  : isSearch && "Upper and lower case differ."}
              </Empty>
            )}
            <Pager page={page} params={params} pageAt={pageAt} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

function SearchForm({ source, params }: Props) {
  const [kind] = CONDITIONS.find(([name]) => params[name]) ?? ["contains"];
  const [chosen, setChosen] = useState(kind);
  const search = (event: SubmitEvent) => {
    event.preventDefault();
    const values = new Values(event.currentTarget as HTMLFormElement);
    go(to.source(source, { [values.text("kind")]: values.text("text") }));
  };
  return (
    <form class="search" onSubmit={search}>
      <Search size={15} />
      <input
        type="search"
        name="text"
        aria-label="Search events"
        placeholder="Search events"
        spellcheck={false}
        autocapitalize="off"
        autocomplete="off"
        defaultValue={params[kind]}
      />
      {params[kind] && <Button quiet icon={X} title="Clear the search" href={to.source(source)} />}
      <select name="kind" aria-label="Search for" onInput={(event) => setChosen(event.currentTarget.value)}>
        {CONDITIONS.map(([name, label]) => (
          <option key={name} value={name} selected={name === chosen}>
            {label}
          </option>
        ))}
      </select>
    </form>
  );
}

export function SearchProgress({ page: { search }, stop }: { page: EventPage; stop: () => void }) {
  if (!search) return null;
  const examined = plural(search.progress?.examined ?? 0, "event");
  return (
    <div class="progress row">
      <progress value={search.progress?.fraction ?? 0} aria-label="Search progress" />
      <span class="muted grow">
        {search.isStopped ? `Stopped after ${examined}. More may match.` : `Searched ${examined}`}
      </span>
      {!search.isStopped && <Button onClick={stop}>Stop</Button>}
    </div>
  );
}

interface PagerProps {
  page: EventPage;
  params: Route["params"];
  pageAt: (place: Params) => string;
}

function Pager({ page: { entries, hasOlder, hasNewer }, params, pageAt }: PagerProps) {
  const [newest, oldest] = [entries[0]?.offset, entries.at(-1)?.offset];
  const isNewest = !(params.from ?? params.to ?? params.at);
  if (isNewest && entries.length === 0) return null;
  return (
    <footer class="pager">
      <span class="muted grow wide">{count(entries.length)} shown, newest first</span>
      <Button href={pageAt({})} disabled={isNewest}>
        Newest
      </Button>
      <Button
        icon={ChevronLeft}
        href={pageAt({ from: (newest ?? 0n) + 1n })}
        shortcut="["
        disabled={!hasNewer || newest === undefined}
      >
        Newer
      </Button>
      <Button href={pageAt({ to: (oldest ?? 0n) - 1n })} disabled={!hasOlder || !oldest} shortcut="]">
        Older <ChevronRight size={15} />
      </Button>
      <Button href={pageAt({ from: 0n })} disabled={!hasOlder}>
        Oldest
      </Button>
    </footer>
  );
}

function preview({ event }: Entry): string {
  return event ? (textOf(event.data, PREVIEW_BYTES) ?? "Binary") : "";
}

interface TableProps {
  source: string;
  entries: Entry[];
  /** Another column, after the time. */
  extra?: Column<Entry>;
}

export function EventTable({ source, entries, extra }: TableProps) {
  const hasOtherStreams = entries.some(({ event }) => event?.stream !== source);
  const hasPositions = source === "$all" || source.startsWith("$idx-");
  return (
    <Table
      rows={entries}
      keyOf={(entry) => entry.offset}
      detail={({ event }) => event && <EventPayloads event={event} />}
      columns={[
        {
          head: hasPositions ? "Position" : "Revision",
          class: `mono muted ${hasOtherStreams ? "wide" : ""}`,
          cell: ({ offset }) => String(offset),
        },
        {
          head: "Type",
          class: "name",
          cell: ({ offset, event }) => <a href={to.event(source, offset)}>{event?.type}</a>,
        },
        hasOtherStreams && {
          head: "Stream",
          class: "name mono",
          cell: ({ event }) => (
            <a class="plain" href={to.source(event?.stream ?? "")}>
              {event?.stream}
            </a>
          ),
        },
        { head: "Data", class: "fill mono muted wide", cell: preview },
        { head: "Size", class: "number muted wide", cell: (entry) => bytes(sizeOf(entry)) },
        { head: "Written", class: "number", cell: ({ event }) => <Time at={event?.created} /> },
        extra ?? false,
      ]}
    />
  );
}
