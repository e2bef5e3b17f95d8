// The part of a form that holds a group's settings.

import { create } from "@bufbuild/protobuf";
import { useState } from "preact/hooks";
import { type GroupSettings, GroupSettingsSchema, Strategy } from "../generated/leat/v1/groups_pb";
import { Check, Field, secondsText, type Values } from "../ui/form";

const UINT32_MAX = 2 ** 32 - 1;

export const STRATEGIES = [
  {
    strategy: Strategy.ROUND_ROBIN,
    label: "Round robin",
    hint: "Each event goes to the next consumer with room.",
  },
  { strategy: Strategy.ORDERED, label: "Ordered", hint: "One event of a stream is in flight at a time." },
  { strategy: Strategy.PINNED, label: "Pinned", hint: "A stream's events go to one consumer, in order." },
  {
    strategy: Strategy.PINNED_BY_CORRELATION,
    label: "Pinned by correlation",
    hint: "The events of one $correlationId go to one consumer.",
  },
  {
    strategy: Strategy.DISPATCH_TO_SINGLE,
    label: "Dispatch to single",
    hint: "One consumer is filled before the next gets anything.",
  },
];

/** Without `settings`, the fields are empty and the server's defaults apply. */
export function SettingsFields({ settings }: { settings?: GroupSettings }) {
  const [chosen, setChosen] = useState(settings?.strategy ?? Strategy.ROUND_ROBIN);
  const given = (initial: string | number | undefined, fallback: string) =>
    settings ? { initial: String(initial), required: true } : { placeholder: fallback };
  const holds = settings?.strategy !== Strategy.ORDERED || settings.holdOnPark;
  return (
    <>
      <Field
        label="Strategy"
        name="strategy"
        initial={String(chosen)}
        options={STRATEGIES.map(({ strategy, label }) => [String(strategy), label])}
        hint={STRATEGIES.find(({ strategy }) => strategy === chosen)?.hint}
        onInput={(value) => setChosen(Number(value))}
      />
      <div class="fields">
        <Field
          label="Ack timeout (s)"
          name="ackTimeout"
          {...given(secondsText(settings?.ackTimeout), "30")}
        />
        <Field label="Retries" name="maxRetries" {...given(settings?.maxRetries, "10")} />
        <Field
          label="Most consumers"
          name="maxConsumers"
          hint="0 is no limit."
          {...given(settings?.maxConsumers, "0")}
        />
      </div>
      <div class="fields">
        <Field
          label="First backoff (s)"
          name="first"
          {...given(secondsText(settings?.backoff?.first), "0")}
        />
        <Field
          label="Longest backoff (s)"
          name="longest"
          {...given(secondsText(settings?.backoff?.longest), "0")}
        />
      </div>
      <Check label="Deliver the targets of links" name="resolveLinks" initial={settings?.resolveLinks} />
      {chosen === Strategy.ORDERED && (
        <Check label="A parked event holds up its stream" name="holdOnPark" initial={holds} />
      )}
    </>
  );
}

export function settingsOf(values: Values): GroupSettings {
  const strategy: Strategy = Number(values.text("strategy"));
  const smallCount = (name: string) => {
    const value = values.count(name);
    if (value !== undefined && value > UINT32_MAX)
      throw new Error(`${value} is over the limit of ${UINT32_MAX}.`);
    return value === undefined ? undefined : Number(value);
  };
  const [first, longest] = [values.seconds("first"), values.seconds("longest")];
  return create(GroupSettingsSchema, {
    strategy,
    ackTimeout: values.seconds("ackTimeout"),
    maxRetries: smallCount("maxRetries"),
    maxConsumers: smallCount("maxConsumers"),
    backoff: (first || longest) && { first, longest: longest ?? first },
    resolveLinks: values.isChecked("resolveLinks"),
    holdOnPark: strategy === Strategy.ORDERED ? values.isChecked("holdOnPark") : undefined,
  });
}
