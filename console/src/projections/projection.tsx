import { Pause, Pencil, Play, RotateCcw, Trash2 } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { bytes, count, secondsOf, span } from "../format";
import { type ProjectionInfo, ProjectionStatus } from "../generated/leat/v1/projections_pb";
import { useQuery } from "../query";
import { go, type Route, replace, to } from "../routes";
import { Button } from "../ui/button";
import { act, ask } from "../ui/dialog";
import { Check, SearchBox } from "../ui/form";
import { Card, Facts, Page, Stat } from "../ui/layout";
import { Loaded, Notice } from "../ui/states";
import { isSystem } from "./condition";
import { FaultNotice, Log, ProjectionBadge, States } from "./parts";

export function ProjectionPage({ name, params }: { name: string } & Pick<Route, "params">) {
  const query = useQuery(
    async ({ signal }) => (await api.getProjection({ name }, { signal })).info as ProjectionInfo,
    [name],
    1000,
  );
  const shown = query.failure ? undefined : query.data;
  const { isOperator } = useCaller();
  return (
    <Page
      title={name}
      trail={[["Projections", to.projections()]]}
      badge={shown && <ProjectionBadge projection={shown} />}
      subtitle={shown?.author && `It has the rights of ${shown.author}.`}
      actions={shown && isOperator && <Actions projection={shown} />}
    >
      <Loaded query={query}>
        {(projection) => (
          <>
            {projection.fault && <FaultNotice fault={projection.fault} />}
            <Summary projection={projection} />
            {projection.query === undefined && (
              <Notice tone="info">
                Its script and its states are for its author, and for readers of $projections-{name}-result.
              </Notice>
            )}
            {projection.query !== undefined && !isSystem(projection) && (
              <>
                <Partitions name={name} params={params} />
                <Script text={projection.query} />
                <Log lines={projection.log} />
              </>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Actions({ projection }: { projection: ProjectionInfo }) {
  const { name, status } = projection;
  const isRunning = status === ProjectionStatus.RUNNING;
  const toggle = () =>
    isRunning
      ? act(() => api.disableProjection({ name }), `Disabled ${name}.`)
      : act(() => api.enableProjection({ name }), `Enabled ${name}.`);
  const reset = () =>
    ask({
      title: `Reset ${name}?`,
      submit: "Reset",
      danger: true,
      body: (
        <p>
          This removes its states and hides its output. It starts from the beginning, and emits everything
          again.
        </p>
      ),
      run: () => api.resetProjection({ name }).then(() => `Reset ${name}.`),
    });
  const remove = () =>
    ask({
      title: `Delete ${name}?`,
      submit: "Delete",
      danger: true,
      body: (
        <>
          <p>This removes the projection and its states.</p>
          <Check label="Also hide the events that it has emitted" name="emitted" />
        </>
      ),
      run: async (values) => {
        await api.deleteProjection({ name, emittedStreams: values.isChecked("emitted") });
        go(to.projections());
        return `Deleted ${name}.`;
      },
    });
  return (
    <>
      <Button icon={isRunning ? Pause : Play} onClick={toggle}>
        {isRunning ? "Disable" : "Enable"}
      </Button>
      {projection.query !== undefined && !isSystem(projection) && (
        <Button icon={Pencil} href={to.projectionEditor({ name })}>
          Edit
        </Button>
      )}
      <Button icon={RotateCcw} onClick={reset}>
        Reset
      </Button>
      {!isRunning && !isSystem(projection) && (
        <Button danger icon={Trash2} onClick={remove}>
          Delete
        </Button>
      )}
    </>
  );
}

function Summary({ projection }: { projection: ProjectionInfo }) {
  const age = secondsOf(projection.lag);
  return (
    <div class="stats card">
      <Stat
        label="Lag"
        value={count(projection.lagEvents)}
        note={age ? `events, the oldest from ${span(age)} ago` : "events to look at"}
      />
      <Stat label="Handled" value={count(projection.handled)} note="events since it was started" />
      <Stat
        label="Emitted"
        value={count(projection.emitted)}
        note={projection.emit ? "events" : "it may not emit"}
      />
      <Stat
        label="Partitions"
        value={count(projection.partitions)}
        note={`of up to ${bytes(Number(projection.largestStateBytes))}`}
      />
    </div>
  );
}

function Partitions({ name, params: { partition, after } }: { name: string } & Pick<Route, "params">) {
  const query = useQuery(
    async ({ signal }) => {
      const { state } = await api.getProjectionState({ name, partition }, { signal });
      if (partition) return state ? [state] : [];
      const { states } = await api.listProjectionStates({ name, after }, { signal });
      // The shared state is in no page.
      return state && !after && states[0]?.partition !== "" ? [state, ...states] : states;
    },
    [name, partition, after],
    2000,
  );
  const last = partition ? undefined : query.data?.at(-1)?.partition;
  const actions = (
    <>
      <SearchBox
        label="Partition"
        value={partition ?? ""}
        onSearch={(partition) => replace(to.projection(name, { partition }))}
      />
      {after && <Button href={to.projection(name)}>First</Button>}
      {last && <Button href={to.projection(name, { after: last })}>Next</Button>}
    </>
  );
  return (
    <Card title="States" actions={actions}>
      <Loaded query={query}>{(states) => <States states={states} />}</Loaded>
    </Card>
  );
}

function Script({ text }: { text: string }) {
  const numbered = text.split(/\r?\n/).map((line, index) => `${String(index + 1).padStart(3)}  ${line}`);
  return (
    <Card title="Script">
      <Facts of={{ JavaScript: <pre>{numbered.join("\n")}</pre> }} />
    </Card>
  );
}
