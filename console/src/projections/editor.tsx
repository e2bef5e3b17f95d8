// Writes a projection's script, and shows what it would do with real events before it is stored.

import { FlaskConical } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { api, patientApi } from "../api";
import { plural } from "../format";
import type { ProjectionInfo } from "../generated/leat/v1/projections_pb";
import { useQuery } from "../query";
import { go, type Route, to } from "../routes";
import { Button } from "../ui/button";
import { Check, Field, Form, Values } from "../ui/form";
import { Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { FaultNotice, Log, States, shortened } from "./parts";

const EXAMPLE = `fromCategory("order").foreachStream().when({
  $init: () => ({ count: 0 }),
  $any(state, event) { state.count += 1; },
});`;

interface Trial {
  query: string;
}

/** With the parameter `name`, it updates that projection. */
export function ProjectionEditorPage({ params: { name } }: Pick<Route, "params">) {
  const existing = useQuery(
    async ({ signal }) => ({ info: name ? (await api.getProjection({ name }, { signal })).info : undefined }),
    [name],
  );
  const [trial, setTrial] = useState<Trial>();
  return (
    <Page
      title={name ? `Edit ${name}` : "New projection"}
      trail={[["Projections", to.projections()]]}
      subtitle={`It will have your rights${name ? ", and go on from its present position and states" : ""}.`}
    >
      <div class="columns editor">
        <Card title="Definition">
          <Loaded query={existing}>{({ info }) => <Editor existing={info} onTry={setTrial} />}</Loaded>
        </Card>
        <div class="stack">{trial && <Results trial={trial} />}</div>
      </div>
    </Page>
  );
}

function Editor({ existing, onTry }: { existing?: ProjectionInfo; onTry: (trial: Trial) => void }) {
  const container = useRef<HTMLDivElement>(null);
  const tryIt = () => {
    const values = new Values(container.current?.querySelector("form") as HTMLFormElement);
    onTry({ query: values.text("query") });
  };
  const save = async (values: Values) => {
    const name = existing?.name ?? values.text("name");
    const definition = { name, query: values.text("query"), emit: values.isChecked("emit") };
    await (existing ? api.updateProjection(definition) : api.createProjection(definition));
    go(to.projection(name));
  };
  const tryButton = (
    <Button icon={FlaskConical} onClick={tryIt}>
      Try on real events
    </Button>
  );
  return (
    <div ref={container}>
      <Form submit={existing ? "Update projection" : "Create projection"} run={save} buttons={tryButton}>
        {!existing && <Field label="Name" name="name" required placeholder="order-totals" />}
        <Field
          label="Script"
          name="query"
          lines={16}
          initial={existing?.query}
          placeholder={EXAMPLE}
          required
        />
        <Check label="It may emit events and links" name="emit" initial={existing?.emit} />
      </Form>
    </div>
  );
}

function Results({ trial }: { trial: Trial }) {
  const query = useQuery(({ signal }) => patientApi.tryProjection(trial, { signal }), [trial]);
  return (
    <Loaded query={query}>
      {({ handled, complete, position, states, emitted, log, fault }) => (
        <>
          {fault && <FaultNotice fault={fault} />}
          <Card
            title="Trial"
            note={`${plural(handled, "event")} handled, up to ${complete ? "the end of the log" : `position ${position}`}`}
          >
            <States states={states} />
          </Card>
          <Card title="It would write">
            <Table
              rows={emitted.map((output, key) => ({ ...output, key }))}
              keyOf={({ key }) => String(key)}
              empty={<Empty title="Nothing" />}
              columns={[
                { head: "Stream", class: "name mono", cell: ({ stream }) => stream },
                { head: "Type", class: "name wide", cell: ({ type }) => type },
                { head: "Data", class: "fill wrap mono", cell: ({ data }) => shortened(data) },
              ]}
            />
          </Card>
          <Log lines={log} />
        </>
      )}
    </Loaded>
  );
}
