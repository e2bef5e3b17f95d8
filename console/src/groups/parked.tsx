import { RotateCcw, Trash2 } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { parseCount, plural } from "../format";
import type { GroupInfo, ParkedEvent } from "../generated/leat/v1/groups_pb";
import { useQuery } from "../query";
import { to } from "../routes";
import { EventPayloads } from "../streams/event";
import { PageBuilder } from "../streams/reading";
import { Button } from "../ui/button";
import { Ago, Card, Facts } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { discardParked, replayParked } from "./actions";
import { EventLink } from "./unfinished";

const PAGE_EVENTS = 20;

/** Parked events come with their data, so large ones are fetched again less often: about 100 KB a second. */
export function pauseAfter(bytes = 0): number {
  return Math.max(3000, bytes / 100);
}

export async function readParked(
  group: GroupInfo["group"],
  from: bigint,
  limit: number,
  signal: AbortSignal,
): Promise<PageBuilder<ParkedEvent>> {
  const page = new PageBuilder<ParkedEvent>(limit, ({ entry }) => entry);
  await page.fill(
    signal,
    (signal) => api.listParked({ group, from }, { signal }),
    ({ events }) => events,
  );
  return page;
}

/** `from` is the number of the first parked event to show. */
export function Parked({ info, from }: { info: GroupInfo; from?: string }) {
  const { isOperator } = useCaller();
  if (info.parked === 0n) return null;
  const actions = (
    <>
      <Button icon={RotateCcw} onClick={() => replayParked(info)}>
        Replay all
      </Button>
      <Button danger icon={Trash2} onClick={() => discardParked(info)}>
        Discard all
      </Button>
    </>
  );
  return (
    <Card
      title="Parked events"
      note={`${plural(info.parked, "event")}, oldest first`}
      actions={isOperator && actions}
    >
      <List info={info} from={from} />
    </Card>
  );
}

function List({ info, from }: { info: GroupInfo; from?: string }) {
  const { isOperator } = useCaller();
  const { group } = info;
  const query = useQuery(
    async ({ signal }) => readParked(group, parseCount(from ?? "0"), PAGE_EVENTS, signal),
    [from],
    (page) => pauseAfter(page?.bytes),
  );
  const buttons = (parked: ParkedEvent) => (
    <>
      <Button quiet icon={RotateCcw} title="Replay" onClick={() => replayParked(info, parked)} />
      <Button quiet icon={Trash2} title="Discard" onClick={() => discardParked(info, parked)} />
    </>
  );
  return (
    <Loaded query={query}>
      {({ items, hasMore }) => (
        <>
          <Table
            rows={items}
            keyOf={(parked) => parked.number}
            empty={<Empty title="Nothing is parked from here on" />}
            detail={({ entry, reason }) => (
              <>
                <Facts of={{ Reason: <span class="reason">{reason}</span> }} />
                {entry?.event ? (
                  <EventPayloads event={entry.event} />
                ) : (
                  <Empty title="The event is deleted or expired, or you may not read it" />
                )}
              </>
            )}
            columns={[
              {
                head: "Event",
                class: "name",
                cell: (parked) => <EventLink event={parked} />,
              },
              { head: "Type", class: "name wide", cell: ({ entry }) => entry?.event?.type },
              { head: "Reason", class: "fill", cell: ({ reason }) => <span class="reason">{reason}</span> },
              { head: "Parked", class: "number muted wide", cell: ({ parked }) => <Ago at={parked} /> },
              isOperator && { head: "", class: "buttons", cell: buttons },
            ]}
          />
          {(hasMore || from) && (
            <footer>
              <Button href={to.group(group)} disabled={!from}>
                First
              </Button>
              <Button
                href={to.group(group, { parked: (items.at(-1)?.number ?? 0n) + 1n })}
                disabled={!hasMore}
              >
                Next
              </Button>
            </footer>
          )}
        </>
      )}
    </Loaded>
  );
}
