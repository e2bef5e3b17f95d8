// What can be done to a group. Whatever loses something says so first.

import { create } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { useState } from "preact/hooks";
import { api } from "../api";
import { parseTime, plural } from "../format";
import { FilterField, type Start, StartSchema } from "../generated/leat/v1/events_pb";
import type { GroupInfo, ParkedEvent, UnfinishedEvent } from "../generated/leat/v1/groups_pb";
import { go, to } from "../routes";
import { act, ask } from "../ui/dialog";
import { Field, type Values } from "../ui/form";
import { eventName } from "./condition";
import { SettingsFields, settingsOf } from "./settings";

function StartFields({ label, withTime }: { label: string; withTime?: boolean }) {
  const options: [string, string][] = [
    ["beginning", "The beginning"],
    ["end", "The end"],
    ["offset", "A revision or position"],
  ];
  if (withTime) options.unshift(["time", "A time"]);
  const [kind, setKind] = useState(withTime ? "time" : "beginning");
  return (
    <div class="fields">
      <Field label={label} name="start" initial={kind} options={options} onInput={setKind} />
      {kind === "offset" && <Field label="Revision or position" name="offset" required />}
      {kind === "time" && <Field label="Local time" name="time" type="datetime-local" required />}
    </div>
  );
}

function startOf(values: Values): Start {
  if (values.text("start") === "end") return create(StartSchema, { at: { case: "end", value: {} } });
  return create(StartSchema, { at: { case: "offset", value: values.count("offset") ?? 0n } });
}

function SourceFields({ initial }: { initial: string }) {
  const [source, setSource] = useState(initial);
  return (
    <>
      <div class="fields">
        <Field label="Name" name="name" required />
        <Field
          label="Source"
          name="source"
          initial={initial}
          required
          placeholder="$idx-ce-order"
          hint="A stream, an index or $all."
          onInput={setSource}
        />
      </div>
      {source === "$all" && (
        <div class="fields">
          <Field
            label="Filter on"
            name="field"
            initial={String(FilterField.STREAM)}
            options={[
              [String(FilterField.STREAM), "Stream"],
              [String(FilterField.EVENT_TYPE), "Event type"],
            ]}
          />
          <Field label="Prefixes" name="prefixes" placeholder="order-, cart-" />
          <Field label="Regex" name="regex" />
        </div>
      )}
    </>
  );
}

export function createGroup(source = ""): void {
  ask({
    title: "New group",
    submit: "Create",
    body: (
      <>
        <SourceFields initial={source} />
        <StartFields label="Start at" />
        <SettingsFields />
      </>
    ),
    run: async (values) => {
      const group = { source: values.text("source"), name: values.text("name") };
      const [prefixes, regex] = [values.list("prefixes"), values.text("regex") || undefined];
      const filter =
        prefixes.length || regex ? { field: Number(values.text("field")), prefixes, regex } : undefined;
      await api.createGroup({ group, filter, start: startOf(values), settings: settingsOf(values) });
      go(to.group(group));
      return `Created ${group.name}.`;
    },
  });
}

export function editGroup({ group, settings }: GroupInfo): void {
  ask({
    title: `Edit ${group?.name}`,
    submit: "Save",
    body: (
      <>
        <p>Saving disconnects the consumers, which can join again at once.</p>
        <SettingsFields settings={settings} />
      </>
    ),
    run: async (values) => {
      await api.updateGroup({ group, settings: settingsOf(values) });
      return "Saved the settings.";
    },
  });
}

export function setPaused({ group }: GroupInfo, paused: boolean): void {
  const change = paused ? api.pauseGroup : api.resumeGroup;
  act(() => change({ group }), `${paused ? "Paused" : "Resumed"} ${group?.name}.`);
}

export function seekGroup({ group, lag }: GroupInfo): void {
  ask({
    title: `Seek ${group?.name}`,
    submit: "Seek",
    danger: true,
    body: (
      <>
        <p>
          The group forgets its progress
          {lag?.events ? `, with ${plural(lag.events, "unfinished event")},` : ""} and disconnects its
          consumers. Every event from the new start on is delivered, handled or not, and none before it.
          Parked events stay parked.
        </p>
        <StartFields label="Go to" withTime />
      </>
    ),
    run: async (values) => {
      const time = values.text("time");
      await api.seekGroup({
        group,
        to: time
          ? { case: "time", value: timestampFromDate(parseTime(time)) }
          : { case: "start", value: startOf(values) },
      });
      return `Moved ${group?.name}.`;
    },
  });
}

export function deleteGroup(group: { source: string; name: string }, parked?: bigint): void {
  ask({
    title: `Delete ${group.name}?`,
    submit: "Delete",
    danger: true,
    body: (
      <p>
        This removes its progress{parked ? ` and its list of ${plural(parked, "parked event")}` : ""}, and
        disconnects its consumers. The events stay in their streams.
      </p>
    ),
    run: async () => {
      await api.deleteGroup({ group });
      go(to.groups());
      return `Deleted ${group.name}.`;
    },
  });
}

export function skipEvent({ group }: GroupInfo, event: UnfinishedEvent): void {
  ask({
    title: `Skip ${eventName(event)}?`,
    submit: "Skip",
    danger: true,
    body: (
      <p>
        The group counts it as handled and never delivers it again. To keep it for later, park it instead.
      </p>
    ),
    run: async () => {
      await api.skipGroupEvent({ group, position: event.position });
      return `Skipped ${eventName(event)}.`;
    },
  });
}

export function parkEvent({ group, settings }: GroupInfo, event: UnfinishedEvent): void {
  ask({
    title: `Park ${eventName(event)}?`,
    submit: "Park",
    body: (
      <>
        <p>
          The group sets it aside until it is replayed or discarded.
          {settings?.holdOnPark && " Until then, the later events of its stream wait."}
        </p>
        <Field label="Reason" name="reason" placeholder="Optional" />
      </>
    ),
    run: async (values) => {
      await api.parkGroupEvent({ group, position: event.position, reason: values.text("reason") });
      return `Parked ${eventName(event)}.`;
    },
  });
}

/** One parked event, or all of them, and the words for that. */
function select(info: GroupInfo, only?: ParkedEvent) {
  const selection = only
    ? ({ case: "only", value: only.number } as const)
    : ({ case: "all", value: {} } as const);
  const what = only ? `${only.stream}@${only.revision}` : plural(info.parked, "parked event");
  return { request: { group: info.group, selection: { selection } }, what };
}

export function replayParked(info: GroupInfo, only?: ParkedEvent): void {
  const { request, what } = select(info, only);
  act(() => api.replayParked(request), `Replaying ${what}.`);
}

export function discardParked(info: GroupInfo, only?: ParkedEvent): void {
  const { request, what } = select(info, only);
  ask({
    title: `Discard ${what}?`,
    submit: "Discard",
    danger: true,
    body: only ? (
      <p>The group gives it up, so it can no longer be replayed. It stays in its stream.</p>
    ) : (
      <p>The group gives up all that is parked when you confirm. The events stay in their streams.</p>
    ),
    run: async () => {
      await api.discardParked(request);
      return `Discarded ${what}.`;
    },
  });
}
