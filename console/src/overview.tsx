import { Plus } from "lucide-preact";
import { useContext } from "preact/hooks";
import { api } from "./api";
import { Attention } from "./attention";
import { useCaller } from "./caller";
import { count, NONE, plural } from "./format";
import type { NodeInfo } from "./generated/leat/v1/operations_pb";
import { groupCondition, needsAttention } from "./groups/condition";
import { listGroups } from "./groups/history";
import { indexCondition } from "./indexes/condition";
import { LogContext } from "./log";
import { useQuery } from "./query";
import { appendEvent } from "./streams/actions";
import { Button } from "./ui/button";
import { Chart } from "./ui/chart";
import { Badge, Card, Page, Stat } from "./ui/layout";
import { CopyButton } from "./ui/payload";
import { Loaded, Notice, sentence } from "./ui/states";
import { Table } from "./ui/table";

const rate = (value: number) => count(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

export function OverviewPage() {
  const log = useContext(LogContext);
  const nodes = useQuery(({ signal }) => api.listNodes({}, { signal }), [], 3000);
  const work = useQuery(
    async ({ signal }) => {
      const [groups, { indexes }, { projections }] = await Promise.all([
        listGroups(signal),
        api.listIndexes({}, { signal }),
        api.listProjections({}, { signal }),
      ]);
      return { groups, indexes, projections };
    },
    [],
    3000,
  );
  // The log is no guide, since users and settings are events too.
  const first = useQuery(
    ({ signal }) => api.listStreams({ limit: 1, includeDeleted: true }, { signal }),
    [],
    3000,
  );
  const isEmpty = first.data?.streams.length === 0 && !first.data.next && !log.data?.importing;
  const { groups, indexes } = work.data ?? {};
  const troubled = (conditions?: Parameters<typeof needsAttention>[0][]) => {
    const some = conditions?.filter(needsAttention).length;
    if (!conditions?.length) return conditions && "none yet";
    return some ? `${count(some)} ${some === 1 ? "needs" : "need"} attention` : "all well";
  };
  const serving = nodes.data?.nodes.filter(({ alive, withdrawn }) => alive && !withdrawn).length;
  const isWhole = serving === nodes.data?.nodes.length;
  const newestRate = log.failure ? undefined : log.data?.rates.at(-1);
  return (
    <Page title="Overview" subtitle="Who is behind, on which event, and why.">
      {log.failure && <Notice tone="bad">{sentence(log.failure.message)}</Notice>}
      <div class="stats card">
        <Stat
          label="Health"
          value={log.failure ? "Not ready" : !log.data ? NONE : isWhole ? "Ready" : "Degraded"}
          tone={log.failure ? "bad" : log.data && (isWhole ? "good" : "warn")}
          note={
            !log.failure && nodes.data && `${serving} of ${plural(nodes.data.nodes.length, "node")} serving`
          }
        />
        <Stat label="Appends" value={newestRate ? rate(newestRate.value) : NONE} note="events per second" />
        <Stat label="Log" value={log.data ? count(log.data.events) : NONE} note="events ever written" />
        <Stat
          label="Groups"
          value={groups ? count(groups.length) : NONE}
          note={troubled(groups?.map(groupCondition))}
        />
        <Stat
          label="Indexes"
          value={indexes ? count(indexes.length) : NONE}
          note={troubled(indexes?.map(indexCondition))}
        />
      </div>
      {isEmpty && <FirstEvent />}
      {!(isEmpty && groups?.length === 0 && indexes?.length === 0) && (
        <Card title="Needs attention" note="Worst first">
          <Loaded query={work}>{(data) => <Attention {...data} />}</Loaded>
        </Card>
      )}
      <div class="columns">
        <Card>
          <Chart label="Events appended per second" samples={log.data?.rates ?? []} format={rate} />
        </Card>
        <Card title="Nodes">
          <Loaded query={nodes}>{(data) => <Nodes nodes={data.nodes} />}</Loaded>
        </Card>
      </div>
    </Page>
  );
}

function NodeBadge({ node }: { node: NodeInfo }) {
  if (!node.alive) return <Badge tone="bad">Silent</Badge>;
  return node.withdrawn ? <Badge tone="bad">Withdrawn</Badge> : <Badge tone="good">Alive</Badge>;
}

function roles({ roles, alive, withdrawn }: NodeInfo): string {
  if (alive && withdrawn) return "None: it is cut off from other nodes";
  const kinds = Object.entries(Object.groupBy(roles, ({ kind }) => kind));
  return (
    kinds.map(([kind, own = []]) => (own.length > 1 ? plural(own.length, kind) : kind)).join(", ") || "None"
  );
}

function Nodes({ nodes }: { nodes: NodeInfo[] }) {
  return (
    <Table
      rows={nodes}
      keyOf={({ id }) => id}
      columns={[
        {
          head: "Address",
          class: "name",
          cell: ({ address, answering }) => (
            <>
              <span class="mono">{address}</span> {answering && <span class="muted wide">this one</span>}
            </>
          ),
        },
        {
          head: "State",
          cell: (node) => <NodeBadge node={node} />,
        },
        { head: "Roles", class: "fill wrap", cell: roles },
      ]}
    />
  );
}

function FirstEvent() {
  const { user } = useCaller();
  const server = `${location.protocol}//${location.host}`;
  const examples = {
    "From a terminal": `leat append --url ${server}${user ? " --user USER" : ""} \\\n  --stream order-1 --type OrderPlaced --data '{"total": 42}'`,
    "From a KurrentDB client": user
      ? `kurrentdb://USER:PASSWORD@${location.host}`
      : `kurrentdb://${location.host}?tls=false`,
  };
  const append = (
    <Button primary icon={Plus} onClick={() => appendEvent()}>
      Append an event
    </Button>
  );
  return (
    <Card title="Append your first event" note="There are no streams yet" actions={append}>
      <div class="payloads">
        {Object.entries(examples).map(([label, text]) => (
          <section key={label} class="payload">
            <header>
              <h3 class="grow">{label}</h3>
              <CopyButton title="Copy" text={() => text} />
            </header>
            <pre>{text}</pre>
          </section>
        ))}
      </div>
    </Card>
  );
}
