// What can be done to a stream. Whatever loses something says so first.

import { api, patientApi } from "../api";
import { plural } from "../format";
import type { StreamInfo } from "../generated/leat/v1/browse_pb";
import { ContentType } from "../generated/leat/v1/events_pb";
import type { GetStreamMetadataResponse } from "../generated/leat/v1/streams_pb";
import { escaped } from "../invisible";
import { jsonError } from "../json";
import { go, route, to } from "../routes";
import { ask, showFailure } from "../ui/dialog";
import { Check, Field, secondsText, type Values } from "../ui/form";

const atRevision = (value: bigint) => ({ state: { case: "revision", value } as const });
const NO_STREAM = { state: { case: "noStream", value: {} } as const };

/** The text goes to the server as it was typed, so that large numbers keep their digits. */
function jsonOf(values: Values, name: string): string {
  const text = values.text(name).trim();
  const error = text && jsonError(text);
  if (error) throw new Error(`The ${name} is not JSON: ${error}`);
  return text;
}

function randomUuid(): Uint8Array {
  const id = crypto.getRandomValues(new Uint8Array(16));
  // The version and the variant. `crypto.randomUUID` is missing from pages without TLS.
  return id.map((byte, index) =>
    index === 6 ? (byte & 0x0f) | 0x40 : index === 8 ? (byte & 0x3f) | 0x80 : byte,
  );
}

export function appendEvent(initial = ""): void {
  // A second try of the same event has the same id, so it is not stored twice if the first only lost its answer.
  const ids = new Map<string, Uint8Array>();
  ask({
    title: "Append an event",
    submit: "Append",
    body: (
      <>
        <div class="fields">
          <Field label="Stream" name="stream" initial={initial} placeholder="order-1" required />
          <Field label="Type" name="type" placeholder="OrderPlaced" required autofocus={initial !== ""} />
        </div>
        <Field label="Data" name="data" lines={7} placeholder='{"total": 42}' hint="JSON." required />
        <Field
          label="Metadata"
          name="metadata"
          lines={2}
          placeholder='{"$correlationId": "…"}'
          hint="JSON, or empty."
        />
        <Field
          label="Expected revision"
          name="expected"
          placeholder="Any"
          hint="The revision of the stream's last event."
        />
      </>
    ),
    run: async (values) => {
      const [stream, type] = [values.text("stream"), values.text("type")];
      const [data, metadata] = [jsonOf(values, "data"), jsonOf(values, "metadata")];
      const content = JSON.stringify([stream, type, data, metadata]);
      const id = ids.get(content) ?? randomUuid();
      ids.set(content, id);
      const encoder = new TextEncoder();
      const payloads = { data: encoder.encode(data), metadata: encoder.encode(metadata) };
      const expected = values.count("expected");
      const { appended } = await api.append({
        batch: {
          events: [{ stream, type, id, contentType: ContentType.JSON, ...payloads }],
          checks: expected === undefined ? [] : [{ stream, expected: atRevision(expected) }],
        },
      });
      go(to.source(stream, { live: route.value.params.live }));
      return `Appended ${stream}@${appended?.revisions[0]?.revision}.`;
    },
  });
}

export function editMetadata(stream: string): void {
  api.getStreamMetadata({ stream }).then((current) => askForMetadata(stream, current), showFailure);
}

function askForMetadata(stream: string, { metadata, revision }: GetStreamMetadataResponse): void {
  ask({
    title: `Metadata of ${stream}`,
    submit: "Save",
    body: (
      <>
        <p>Events that these limits leave out are hidden at once, and the next scavenge removes them.</p>
        <div class="fields">
          <Field
            label="Most events"
            name="maxCount"
            initial={metadata?.maxCount?.toString()}
            placeholder="No limit"
          />
          <Field
            label="Greatest age (s)"
            name="maxAge"
            initial={secondsText(metadata?.maxAge)}
            placeholder="No limit"
          />
          <Field
            label="From revision"
            name="truncateBefore"
            initial={String(metadata?.truncateBefore || "")}
            placeholder="0"
          />
        </div>
        <Field
          label="Other keys"
          name="metadata"
          lines={6}
          initial={metadata?.customJson}
          placeholder='{"$acl": {"$r": "billing"}}'
          hint="A JSON object, or empty."
        />
      </>
    ),
    run: async (values) => {
      await api.setStreamMetadata({
        stream,
        // Someone else's change since the form was opened is then a conflict, and is not overwritten.
        expected: revision === undefined ? NO_STREAM : atRevision(revision),
        metadata: {
          maxCount: values.count("maxCount"),
          maxAge: values.seconds("maxAge"),
          truncateBefore: values.count("truncateBefore"),
          customJson: jsonOf(values, "metadata"),
        },
      });
      return "Saved the metadata.";
    },
  });
}

export function deleteStream({ name, events, revision }: StreamInfo): void {
  ask({
    title: `Delete ${name}?`,
    submit: "Delete",
    danger: true,
    body: (
      <>
        <p>
          This hides its {plural(events, "event")} from every reader, and the next scavenge removes them. A
          later append starts the stream again.
        </p>
        <Check label="Tombstone it, so that the name can never be used again" name="tombstone" />
      </>
    ),
    run: async (values) => {
      const expected = revision === undefined ? undefined : atRevision(revision);
      await api.deleteStream({ stream: name, expected, tombstone: values.isChecked("tombstone") });
      return `Deleted ${name}.`;
    },
  });
}

export function eraseStream({ name, storedEvents }: StreamInfo): void {
  ask({
    title: `Erase ${name}?`,
    submit: "Erase",
    danger: true,
    body: (
      <>
        <p>
          This removes its {plural(storedEvents, "stored event")} and its metadata now: from the log, the
          indexes and the parked lists. The name can never be used again.{" "}
          <strong>It cannot be undone.</strong>
        </p>
        <Field label="Type the stream's name to confirm" name="name" required />
      </>
    ),
    run: async (values) => {
      // The name as it is drawn will do, since not every name can be typed.
      const drawn = escaped(name).replace(/\s+/g, " ").trim();
      if (![name, drawn].includes(values.text("name"))) throw new Error("That is not the stream's name.");
      let removed = 0n;
      for await (const response of patientApi.eraseStream({ stream: name })) removed = response.removed;
      return `Erased ${plural(removed, "event")} of ${name}.`;
    },
  });
}
