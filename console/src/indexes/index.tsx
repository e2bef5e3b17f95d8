import { CircleCheck, Copy, Pause, Play, Rows3, SkipForward, Trash2 } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { count, plural } from "../format";
import { FieldType, type IndexInfo, IndexState } from "../generated/leat/v1/indexes_pb";
import { useQuery } from "../query";
import { go, to } from "../routes";
import { Button } from "../ui/button";
import { act, ask, showFailure } from "../ui/dialog";
import { Field, Form, type Values } from "../ui/form";
import { Card, Facts, Page, Stat } from "../ui/layout";
import { Empty, Loaded, Notice } from "../ui/states";
import { Table } from "../ui/table";
import { FIELD_TYPES, indexCondition } from "./condition";
import { Built, IndexBadge } from "./list";

const sourceOf = (name: string) => `$idx-user-${name}`;

export function IndexPage({ name }: { name: string }) {
  const query = useQuery(
    async ({ signal }) => (await api.getIndex({ name }, { signal })).info as IndexInfo,
    [name],
    1000,
  );
  const shown = query.failure ? undefined : query.data;
  return (
    <Page
      title={name}
      trail={[["Indexes", to.indexes()]]}
      badge={shown && <IndexBadge index={shown} />}
      subtitle={<span class="mono">{sourceOf(name)}</span>}
      actions={shown && <Actions index={shown} />}
    >
      <Loaded query={query}>
        {(index) => (
          <>
            <Summary index={index} />
            <div class="columns">
              <Definition index={index} />
              <Lookup index={index} />
            </div>
            <Failures index={index} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Actions({ index: { name, state } }: { index: IndexInfo }) {
  const isStopped = state === IndexState.STOPPED;
  const stop = () =>
    ask({
      title: `Stop ${name}?`,
      submit: "Stop",
      body: (
        <p>Its readers get an error and its groups wait, until it is started again. It keeps its entries.</p>
      ),
      run: () => api.stopIndex({ name }).then(() => `Stopped ${name}.`),
    });
  const start = () => act(() => api.startIndex({ name }), `Started ${name}.`);
  return (
    <>
      <Button icon={Rows3} href={to.source(sourceOf(name))}>
        Events
      </Button>
      {useCaller().isOperator && (
        <>
          <Button icon={isStopped ? Play : Pause} onClick={isStopped ? start : stop}>
            {isStopped ? "Start" : "Stop"}
          </Button>
          <Button icon={Copy} href={to.newIndex({ like: name })}>
            Duplicate
          </Button>
          <Button danger icon={Trash2} onClick={() => deleteIndex(name).catch(showFailure)}>
            Delete
          </Button>
        </>
      )}
    </>
  );
}

async function deleteIndex(name: string): Promise<void> {
  const { groups } = await api.listGroups({});
  const own = groups.filter(({ group }) => group?.source.split(":")[0] === sourceOf(name));
  ask({
    title: `Delete ${name}?`,
    submit: "Delete",
    danger: true,
    body: (
      <>
        <p>This removes the index and its entries. The events stay in their streams.</p>
        {own.length > 0 && (
          <Notice tone="warn">
            It also deletes {plural(own.length, "group")}, with their progress and their parked events:{" "}
            {own.map(({ group }) => group?.name).join(", ")}.
          </Notice>
        )}
      </>
    ),
    run: async () => {
      await api.deleteIndex({ name });
      go(to.indexes());
      return `Deleted ${name}.`;
    },
  });
}

function Summary({ index }: { index: IndexInfo }) {
  const { isOperator } = useCaller();
  const { tone, why } = indexCondition(index);
  const { name, haltedAt: position } = index;
  const skip = () =>
    ask({
      title: `Skip the event at position ${position}?`,
      submit: "Skip",
      danger: true,
      body: (
        <p>The index leaves it out for good, and goes on. Its readers and its groups never get the event.</p>
      ),
      run: () => api.skipIndexEvent({ name, position }).then(() => "Skipped the event."),
    });
  const action = index.state === IndexState.HALTED && isOperator && (
    <Button icon={SkipForward} onClick={skip}>
      Skip the event
    </Button>
  );
  return (
    <>
      {tone !== "good" && (
        <Notice tone={tone} action={action}>
          {why}
        </Notice>
      )}
      <div class="stats card">
        <Stat
          label="Built"
          value={<Built index={index} />}
          note={`${count(index.eventsExamined)} of ${plural(index.eventsTotal, "event")}`}
        />
        <Stat label="Entries" value={count(index.entries)} note="events ever included" />
        <Stat
          label="Failures"
          value={count(index.failures)}
          tone={index.failures ? "warn" : undefined}
          note="of its scripts"
        />
      </div>
    </>
  );
}

function Definition({ index: { definition } }: { index: IndexInfo }) {
  const fields = (definition?.fields ?? []).map(({ name, type, selector }) => [
    `${name} (${FIELD_TYPES.get(type)})`,
    <pre key={name}>{selector}</pre>,
  ]);
  const filter = definition?.filter ? <pre>{definition.filter}</pre> : "Events for which a field has a value";
  return (
    <Card title="Definition">
      <Facts of={{ Filter: filter, ...Object.fromEntries(fields) }} />
    </Card>
  );
}

function Lookup({ index: { name, definition } }: { index: IndexInfo }) {
  const fields = definition?.fields ?? [];
  if (fields.length === 0) return null;
  const lookUp = (values: Values) => {
    const terms = fields.flatMap((field) => {
      const value = values.text(field.name);
      const needsQuotes = field.type === FieldType.STRING && /[";]/.test(value);
      return value ? `${field.name}=${needsQuotes ? `"${value.replace(/["\\]/g, "\\$&")}"` : value}` : [];
    });
    if (terms.length === 0) throw new Error("Give a value for at least one field.");
    go(to.source(`${sourceOf(name)}:${terms.join(";")}`));
    return undefined;
  };
  return (
    <Card title="Look up" note="Events that have all of these values">
      <Form submit="Look up" run={lookUp}>
        <div class="fields">
          {fields.map((field) => (
            <Field key={field.name} label={field.name} name={field.name} placeholder="Any" />
          ))}
        </div>
      </Form>
    </Card>
  );
}

function Failures({ index }: { index: IndexInfo }) {
  return (
    <Card title="Latest failures">
      <Table
        rows={index.recentFailures}
        keyOf={({ position, field }) => `${position} ${field}`}
        empty={
          <Empty
            icon={CircleCheck}
            title={index.failures ? "None that you may see" : "No script has failed"}
          />
        }
        columns={[
          {
            head: "Event",
            class: "name mono",
            cell: ({ stream, revision }) => (
              <a href={to.event(stream, revision)}>{`${stream}@${revision}`}</a>
            ),
          },
          { head: "Script", class: "name wide", cell: ({ field }) => field || "Filter" },
          {
            head: "Message",
            class: "fill wrap",
            cell: ({ message }) => <span class="reason">{message}</span>,
          },
          {
            head: "The event",
            class: "muted wide",
            cell: ({ position, included }) =>
              position === index.haltedAt ? "Halts the index" : included ? "Is included" : "Is left out",
          },
        ]}
      />
    </Card>
  );
}
