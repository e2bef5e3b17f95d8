import { CircleCheck, History, Pause, Pencil, Play, Trash2 } from "lucide-preact";
import { useCaller } from "../caller";
import { count, NONE, secondsOf, span } from "../format";
import { ErrorCode } from "../generated/leat/v1/errors_pb";
import { FilterField } from "../generated/leat/v1/events_pb";
import { type GroupInfo, Strategy } from "../generated/leat/v1/groups_pb";
import { useQuery } from "../query";
import { type Route, to } from "../routes";
import { Button } from "../ui/button";
import { Chart } from "../ui/chart";
import { Card, Facts, Page, Stat } from "../ui/layout";
import { Empty, Loaded, Notice } from "../ui/states";
import { Table } from "../ui/table";
import { deleteGroup, editGroup, seekGroup, setPaused } from "./actions";
import { groupCondition, needsAttention } from "./condition";
import { getGroup, historyOf, trend } from "./history";
import { GroupBadge } from "./list";
import { Parked } from "./parked";
import { STRATEGIES } from "./settings";
import { Unfinished } from "./unfinished";

interface Props {
  source: string;
  name: string;
  params: Route["params"];
}

export function GroupPage({ source, name, params }: Props) {
  const { isOperator } = useCaller();
  const query = useQuery(({ signal }) => getGroup({ source, name }, signal), [source, name], 1000);
  const shown = query.failure ? undefined : query.data;
  return (
    <Page
      title={name}
      trail={[["Groups", to.groups()]]}
      badge={shown && <GroupBadge group={shown} />}
      subtitle={
        <>
          on{" "}
          <a class="mono" href={to.source(source)}>
            {source}
          </a>
        </>
      }
      actions={
        isOperator &&
        query.failure?.code !== ErrorCode.GROUP_NOT_FOUND && (
          <Actions source={source} name={name} info={shown} />
        )
      }
    >
      <Loaded query={query}>
        {(info) => (
          <>
            <Summary info={info} />
            {/* The cause comes first: in a group that is held up, unfinished events only wait for parked ones. */}
            {info.heldStreams === 0n && <Unfinished info={info} />}
            <Parked info={info} from={params.parked} />
            {info.heldStreams > 0n && <Unfinished info={info} />}
            <div class="columns">
              <Card>
                <Chart label="Lag in events" samples={historyOf(info).events} format={count} />
              </Card>
              <Card>
                <Chart label="Lag in time" samples={historyOf(info).seconds} format={span} />
              </Card>
            </div>
            <div class="columns">
              <Consumers info={info} />
              <Settings info={info} />
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** A group that cannot be described, as when its stored row is damaged, can still be deleted. */
function Actions({ source, name, info }: { source: string; name: string; info?: GroupInfo }) {
  return (
    <>
      {info && (
        <>
          <Button icon={info.paused ? Play : Pause} onClick={() => setPaused(info, !info.paused)}>
            {info.paused ? "Resume" : "Pause"}
          </Button>
          <Button icon={History} onClick={() => seekGroup(info)}>
            Seek
          </Button>
          <Button icon={Pencil} onClick={() => editGroup(info)}>
            Edit
          </Button>
        </>
      )}
      <Button danger icon={Trash2} onClick={() => deleteGroup({ source, name }, info?.parked)}>
        Delete
      </Button>
    </>
  );
}

function Summary({ info }: { info: GroupInfo }) {
  const condition = groupCondition(info);
  return (
    <>
      {needsAttention(condition) && <Notice tone={condition.tone}>{condition.why}</Notice>}
      <div class="stats card">
        <Stat
          label="Lag"
          value={info.lag ? count(info.lag.events) : NONE}
          note={trend(historyOf(info).events) ?? "unfinished events"}
        />
        <Stat
          label="Oldest"
          value={info.lag?.events ? span(secondsOf(info.lag.age)) : NONE}
          note="since it was written"
        />
        <Stat label="In flight" value={count(info.inFlight)} note={`${count(info.retrying)} to be retried`} />
        <Stat
          label="Parked"
          value={count(info.parked)}
          tone={info.parked ? "warn" : undefined}
          note={info.replaying ? "being replayed" : "set aside"}
        />
        <Stat label="Deliveries" value={count(info.deliveredPerSecond)} note="per second" />
      </div>
    </>
  );
}

function Consumers({ info }: { info: GroupInfo }) {
  const byName = info.consumers.toSorted((a, b) => a.name.localeCompare(b.name));
  const rows = byName.map((consumer, index) => ({ ...consumer, index }));
  return (
    <Card title="Consumers">
      <Table
        rows={rows}
        keyOf={({ index }) => String(index)}
        empty={
          <Empty icon={info.lag?.events ? undefined : CircleCheck} title="No consumer is connected">
            Start one with <code>leat group consume</code>, or with any client.
          </Empty>
        }
        columns={[
          { head: "Name", class: "fill", cell: ({ name }) => name || <span class="muted">Unnamed</span> },
          rows.some(({ user }) => user) && { head: "User", class: "name wide", cell: ({ user }) => user },
          {
            head: "In flight",
            class: "number",
            cell: (row) => `${count(row.inFlight)} of ${count(row.window)}`,
          },
          { head: "Delivered", class: "number wide", cell: (row) => count(row.delivered) },
          { head: "Per second", class: "number", cell: (row) => count(row.deliveredPerSecond) },
        ]}
      />
    </Card>
  );
}

function Settings({ info: { settings, source, checkpoint, lastOffset } }: { info: GroupInfo }) {
  if (!settings) return null;
  const filter = source?.filter;
  const [first, longest] = [secondsOf(settings.backoff?.first), secondsOf(settings.backoff?.longest)];
  const holds = settings.strategy === Strategy.ORDERED && settings.holdOnPark;
  return (
    <Card title="Settings">
      <Facts
        of={{
          Strategy: STRATEGIES.find(({ strategy }) => strategy === settings.strategy)?.label,
          [filter?.field === FilterField.STREAM ? "Streams" : "Types"]:
            filter &&
            [...filter.prefixes.map((prefix) => `${prefix}…`), filter.regex ?? []].flat().join(", "),
          "Ack timeout": span(secondsOf(settings.ackTimeout)),
          Retries: `${settings.maxRetries}, ${first ? `after ${span(first)} to ${span(longest)}` : "at once"}`,
          "A parked event": holds ? "Holds up its stream" : undefined,
          "Most consumers": settings.maxConsumers || undefined,
          Links: settings.resolveLinks ? "Resolved" : undefined,
          Checkpoint: `${checkpoint ?? "None"}${lastOffset === undefined ? "" : ` of ${lastOffset}`}`,
        }}
      />
    </Card>
  );
}
