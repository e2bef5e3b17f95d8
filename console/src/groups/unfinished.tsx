// The events that a group has yet to finish: which they are, who holds them, and why they failed.

import { CircleParking, SkipForward } from "lucide-preact";
import { useCaller } from "../caller";
import { count, plural } from "../format";
import type { GroupInfo, UnfinishedEvent } from "../generated/leat/v1/groups_pb";
import { useQuery } from "../query";
import { to } from "../routes";
import { readEntry } from "../streams/reading";
import { Button } from "../ui/button";
import { Ago, Card, Facts } from "../ui/layout";
import { Payload } from "../ui/payload";
import { Loaded, Notice } from "../ui/states";
import { Table } from "../ui/table";
import { parkEvent, skipEvent } from "./actions";
import { eventName, groupCondition, type NamedEvent, waitingFor } from "./condition";

interface Props {
  info: GroupInfo;
  event: UnfinishedEvent;
}

export function Unfinished({ info }: { info: GroupInfo }) {
  const [oldest, ...next] = info.oldest;
  // In a group that keeps up, another event is the oldest at each look.
  const isPassing = groupCondition(info).tone === "good" && !oldest?.retryCount;
  if (!oldest || isPassing) return null;
  return (
    <Card title="Oldest unfinished event" actions={<Verdicts info={info} event={oldest} />}>
      <div class="columns split">
        <Facts
          of={{
            Event: <EventLink event={oldest} />,
            Type: oldest.type || undefined,
            Written: <Ago at={oldest.created} />,
            Position: <span class="mono">{String(oldest.position)}</span>,
            State: waitingFor(oldest),
            Failed: oldest.retryCount ? failures(info, oldest) : undefined,
            "Last reason": oldest.lastReason ? <span class="reason">{oldest.lastReason}</span> : undefined,
          }}
        />
        <Data info={info} event={oldest} />
      </div>
      {next.length > 0 && (
        <details>
          <summary>The next {plural(next.length, "unfinished event")}</summary>
          <Table
            rows={next}
            keyOf={(event) => event.position}
            detail={(event) => <Data info={info} event={event} />}
            columns={[
              { head: "Event", class: "name", cell: (event) => <EventLink event={event} /> },
              { head: "Type", class: "name wide", cell: (event) => event.type },
              { head: "State", class: "name wide", cell: waitingFor },
              { head: "Last reason", class: "fill muted wide", cell: (event) => event.lastReason },
              { head: "", class: "buttons", cell: (event) => <Verdicts info={info} event={event} quiet /> },
            ]}
          />
        </details>
      )}
    </Card>
  );
}

function failures({ settings }: GroupInfo, { retryCount }: UnfinishedEvent): string {
  const left = Math.max(1, (settings?.maxRetries ?? 0) + 1 - retryCount);
  return `${plural(retryCount, "time")}, and is parked after ${count(left)} more`;
}

export function EventLink({ event }: { event: NamedEvent }) {
  if (!event.stream) return <>{eventName(event)}</>;
  return (
    <a class="mono" href={to.event(event.stream, event.revision)}>
      {eventName(event)}
    </a>
  );
}

function Verdicts({ info, event, quiet }: Props & { quiet?: boolean }) {
  if (!useCaller().isOperator) return null;
  return (
    <>
      <Button quiet={quiet} icon={CircleParking} onClick={() => parkEvent(info, event)}>
        Park
      </Button>
      <Button quiet={quiet} icon={SkipForward} onClick={() => skipEvent(info, event)}>
        Skip
      </Button>
    </>
  );
}

function Data({ info, event: { offset, position } }: Props) {
  const source = info.group?.source ?? "";
  const resolveLinks = info.settings?.resolveLinks ?? false;
  const query = useQuery(
    async ({ signal }) => ({ event: (await readEntry(source, offset, signal, resolveLinks))?.event }),
    [source, offset, resolveLinks],
  );
  return (
    <div>
      <Loaded query={query}>
        {({ event }) =>
          event ? (
            <Payload label="Data" data={event.data} file={`event-${position}`} />
          ) : (
            <Notice tone="quiet">The event has been deleted, or has expired.</Notice>
          )
        }
      </Loaded>
    </div>
  );
}
