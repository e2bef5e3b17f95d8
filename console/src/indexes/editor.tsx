// Defines an index, and shows what it would do with recent events before it is created.

import { create } from "@bufbuild/protobuf";
import { FlaskConical, Plus, X } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { api, patientApi } from "../api";
import { count, plural } from "../format";
import {
  FieldType,
  type IndexDefinition,
  IndexDefinitionSchema,
  type IndexField,
  type TriedEvent,
} from "../generated/leat/v1/indexes_pb";
import { useQuery } from "../query";
import { go, type Route, to } from "../routes";
import { EventPayloads } from "../streams/event";
import { readEntry } from "../streams/reading";
import { Button } from "../ui/button";
import { Field, Form, Values } from "../ui/form";
import { Badge, Card, Facts, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { FIELD_TYPES } from "./condition";

interface Trial {
  definition: IndexDefinition;
  source: string;
}

/** With the parameter `like`, it starts from the definition of that index. */
export function IndexEditorPage({ params: { like } }: Pick<Route, "params">) {
  const initial = useQuery(
    async ({ signal }) => {
      const found = like ? await api.getIndex({ name: like }, { signal }) : undefined;
      return found?.info?.definition ?? create(IndexDefinitionSchema);
    },
    [like],
  );
  const [trial, setTrial] = useState<Trial>();
  return (
    <Page
      title="New index"
      trail={[["Indexes", to.indexes()]]}
      subtitle="A definition cannot be changed later, so try it first, with the button or with Ctrl+Enter."
    >
      <div class="columns editor">
        <Card title="Definition">
          <Loaded query={initial}>{(definition) => <Editor initial={definition} onTry={setTrial} />}</Loaded>
        </Card>
        <div class="stack">
          {trial && <Results trial={trial} />}
          <Help />
        </div>
      </div>
    </Page>
  );
}

function Editor({ initial, onTry }: { initial: IndexDefinition; onTry: (trial: Trial) => void }) {
  const [fields, setFields] = useState<{ key: number; initial?: IndexField }[]>(
    initial.fields.map((field, key) => ({ key, initial: field })),
  );
  const container = useRef<HTMLDivElement>(null);
  const definitionOf = (values: Values) =>
    create(IndexDefinitionSchema, {
      filter: values.text("filter").trim(),
      fields: fields.map(({ key }) => ({
        name: values.text(`name-${key}`),
        type: Number(values.text(`type-${key}`)),
        selector: values.text(`selector-${key}`).trim(),
      })),
    });
  const tryIt = () => {
    const values = new Values(container.current?.querySelector("form") as HTMLFormElement);
    onTry({ definition: definitionOf(values), source: values.text("source") });
  };
  const tryOnControlEnter = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    tryIt();
  };
  const createIt = async (values: Values) => {
    await api.createIndex({ name: values.text("name"), definition: definitionOf(values) });
    go(to.index(values.text("name")));
  };
  const tryButton = (
    <Button icon={FlaskConical} onClick={tryIt}>
      Try on recent events
    </Button>
  );
  return (
    <div ref={container} onKeyDownCapture={tryOnControlEnter}>
      <Form submit="Create index" run={createIt} buttons={tryButton}>
        <Field
          label="Name"
          name="name"
          required
          placeholder="orders-by-country"
          hint="Lowercase letters, digits, _ and -."
        />
        <Field
          label="Filter"
          name="filter"
          lines={3}
          initial={initial.filter}
          placeholder='r => r.schema.name == "OrderPlaced"'
          hint="Returns whether the event belongs. If empty, those do for which a field has a value."
        />
        {fields.map(({ key, initial }) => (
          <fieldset key={key}>
            <div class="fields">
              <Field
                label="Field"
                name={`name-${key}`}
                initial={initial?.name}
                placeholder="country"
                required
              />
              <Field
                label="Type"
                name={`type-${key}`}
                initial={String(initial?.type ?? FieldType.STRING)}
                options={Array.from(FIELD_TYPES, ([type, label]) => [String(type), label])}
              />
            </div>
            <Field
              label="Selector"
              name={`selector-${key}`}
              lines={1}
              initial={initial?.selector}
              placeholder="r => r.value.country"
              required
            />
            <Button
              quiet
              icon={X}
              title="Remove the field"
              class="close"
              onClick={() => setFields(fields.filter((field) => field.key !== key))}
            />
          </fieldset>
        ))}
        <div>
          <Button icon={Plus} onClick={() => setFields([...fields, { key: (fields.at(-1)?.key ?? -1) + 1 }])}>
            Add a field
          </Button>
        </div>
        <Field
          label="Try it on"
          name="source"
          placeholder="$idx-all"
          hint="A stream or an index that you may read. The index itself covers the whole log."
        />
      </Form>
    </div>
  );
}

function Help() {
  return (
    <Card title="What a script gets" note="Each is a JavaScript function of one record">
      <Facts
        of={{
          Data: <code>r.value</code>,
          Metadata: <code>r.properties</code>,
          Type: <code>r.schema.name</code>,
          Stream: <code>r.position.stream</code>,
          Revision: <code>r.position.streamRevision</code>,
          Time: <code>r.timestamp</code>,
          Id: <code>r.id</code>,
        }}
      />
    </Card>
  );
}

function Outcome({ event }: { event: TriedEvent }) {
  if (event.halts) return <Badge tone="bad">Halts</Badge>;
  if (event.failures.length > 0) return <Badge tone="warn">{event.included ? "Included" : "Failed"}</Badge>;
  return event.included ? <Badge tone="good">Included</Badge> : <Badge tone="quiet">Left out</Badge>;
}

function Record({ event: { stream, revision } }: { event: TriedEvent }) {
  const query = useQuery(
    async ({ signal }) => ({ event: (await readEntry(stream, revision, signal))?.event }),
    [stream, revision],
  );
  return (
    <Loaded query={query}>
      {({ event }) => (event ? <EventPayloads event={event} /> : <Empty title="The event is gone" />)}
    </Loaded>
  );
}

function Results({ trial }: { trial: Trial }) {
  const query = useQuery(({ signal }) => patientApi.tryIndex(trial, { signal }), [trial]);
  const events = query.data?.events ?? [];
  // On a phone the results are below the form.
  useEffect(() => {
    document.querySelector("[aria-label=Trial]")?.scrollIntoView({ block: "nearest" });
  }, [trial]);
  const failed = events.filter(({ failures }) => failures.length > 0).length;
  const included = events.filter(({ included }) => included).length;
  const interest = (event: TriedEvent) => 2 * Number(event.failures.length > 0) + Number(event.included);
  const valueColumns = trial.definition.fields.map(({ name }) => ({
    head: name,
    class: "name mono",
    cell: ({ included, values, digested }: TriedEvent) => {
      if (!included) return null;
      if (digested.includes(name)) return <span class="muted">a long string</span>;
      return Object.hasOwn(values, name) ? values[name] : <span class="faint">null</span>;
    },
  }));
  const failuresOf = ({ failures }: TriedEvent) =>
    failures.map(({ field, message }) => (
      <div key={field} class="reason">
        {message}
      </div>
    ));
  return (
    <Card
      title="Trial"
      note={
        query.data &&
        `${count(included)} of ${plural(events.length, "event")} included, ${count(failed)} with failures`
      }
    >
      <Loaded query={query}>
        {() => (
          <Table
            rows={events.toSorted((a, b) => interest(b) - interest(a))}
            keyOf={({ position }) => position}
            detail={(event) => <Record event={event} />}
            empty={<Empty title="There are no events to try it on" />}
            columns={[
              {
                head: "Event",
                class: "name mono",
                cell: ({ stream, revision }) => (
                  // Leaving this page would lose the definition.
                  <a
                    href={to.event(stream, revision)}
                    target="_blank"
                    rel="noopener"
                  >{`${stream}@${revision}`}</a>
                ),
              },
              valueColumns.length < 2 && { head: "Type", class: "name wide", cell: ({ type }) => type },
              { head: "Outcome", cell: (event) => <Outcome event={event} /> },
              ...valueColumns,
              { head: failed > 0 ? "Failure" : "", class: "fill wrap", cell: failuresOf },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
