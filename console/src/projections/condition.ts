// Says in words how a projection is doing, and why.

import { plural, secondsOf, span } from "../format";
import {
  type ProjectionFault,
  type ProjectionInfo,
  ProjectionStatus,
} from "../generated/leat/v1/projections_pb";
import type { Condition } from "../groups/condition";

/** Its position is saved only now and then, so a small lag says nothing. */
const BEHIND_SECONDS = 10;

export const isSystem = ({ name }: ProjectionInfo) => name.startsWith("$");

export function faultText({ message, line }: ProjectionFault): string {
  return line === undefined ? message : `${message} (line ${line})`;
}

export function projectionCondition({ status, fault, lag, lagEvents }: ProjectionInfo): Condition {
  if (status === ProjectionStatus.DELETING) {
    return { tone: "quiet", label: "Deleting", why: "Its states are being removed." };
  }
  if (fault) return { tone: "bad", label: "Faulted", why: faultText(fault) };
  if (status === ProjectionStatus.STOPPED) {
    return { tone: "quiet", label: "Stopped", why: "It does nothing until it is enabled." };
  }
  if (status === ProjectionStatus.COMPLETED) {
    return { tone: "good", label: "Completed", why: "It has reached its end." };
  }
  if (secondsOf(lag) > BEHIND_SECONDS) {
    const why = `It has ${plural(lagEvents, "event")} to look at, of which the oldest is ${span(secondsOf(lag))} old.`;
    return { tone: "warn", label: "Behind", why };
  }
  return { tone: "good", label: "Running", why: "It follows the log." };
}
