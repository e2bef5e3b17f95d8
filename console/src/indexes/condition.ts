// Says in words how an index is doing, and why.

import { plural } from "../format";
import { FieldType, type IndexInfo, IndexState } from "../generated/leat/v1/indexes_pb";
import type { Condition } from "../groups/condition";

export const FIELD_TYPES = new Map([
  [FieldType.STRING, "string"],
  [FieldType.INT32, "int32"],
  [FieldType.INT64, "int64"],
  [FieldType.DOUBLE, "double"],
]);

/** The share of the log that it has looked at, from 0 to 1. */
export function shareBuilt({ eventsExamined, eventsTotal }: IndexInfo): number {
  return eventsTotal === 0n ? 1 : Number((eventsExamined * 1000n) / eventsTotal) / 1000;
}

export function indexCondition(index: IndexInfo): Condition {
  if (index.state === IndexState.HALTED) {
    const why = `Its scripts passed a limit on the event at position ${index.haltedAt}. Its readers wait there.`;
    return { tone: "bad", label: "Halted", why };
  }
  if (index.state === IndexState.STOPPED) {
    return {
      tone: "warn",
      label: "Stopped",
      why: "It cannot be read, and its groups wait, until it is started.",
    };
  }
  if (index.state === IndexState.BUILDING) {
    const why = `It has ${plural(index.eventsTotal - index.eventsExamined, "event")} to go. Reads wait for it.`;
    return { tone: "info", label: "Building", why };
  }
  if (index.failures > 0n) {
    const why = `Its scripts have failed ${plural(index.failures, "time")}, so it may lack events or values.`;
    return { tone: "warn", label: "Has failures", why };
  }
  return { tone: "good", label: "Live", why: "It follows the log." };
}
