// Says in words how a group is doing, and why.

import { count, plural, secondsOf, span } from "../format";
import { type GroupInfo, type UnfinishedEvent, UnfinishedState } from "../generated/leat/v1/groups_pb";
import { secondsSince } from "../log";
import type { Tone } from "../ui/layout";
import { sentence } from "../ui/states";

/** A group whose oldest unfinished event is this old is behind. */
const BEHIND_SECONDS = 10;
const FAR_BEHIND_SECONDS = 300;

export interface Condition {
  tone: Tone;
  label: string;
  why: string;
}

export function needsAttention({ tone }: Condition): boolean {
  return tone === "bad" || tone === "warn";
}

/** For sorting: the higher, the worse. */
export function severity({ tone }: Condition): number {
  return ["quiet", "good", "info", "warn", "bad"].indexOf(tone);
}

export function groupCondition(group: GroupInfo): Condition {
  const age = secondsOf(group.lag?.age);
  const hasLag = (group.lag?.events ?? 0n) > 0n;
  const isBehind = hasLag && age >= BEHIND_SECONDS;
  const tone = age >= FAR_BEHIND_SECONDS ? "bad" : "warn";
  if (group.trouble !== undefined) return { tone: "bad", label: "Failing", why: sentence(group.trouble) };
  if (group.paused)
    return { tone: "warn", label: "Paused", why: "Nothing is delivered until it is resumed." };
  if (group.heldStreams > 0n) {
    const why = `Parked events hold up ${plural(group.heldStreams, "stream")}. Replay or discard them.`;
    return { tone: "bad", label: "Held up", why };
  }
  if (hasLag && group.consumers.length === 0) {
    return { tone, label: "No consumers", why: "Events are waiting, and no consumer is connected." };
  }
  if (isBehind) {
    const why = `Its oldest unfinished event was written ${span(age)} ago.`;
    return {
      tone,
      label: "Behind",
      why: group.stall === undefined ? why : `${why} ${sentence(group.stall)}`,
    };
  }
  if (group.parked > 0n) {
    const why = `${plural(group.parked, "event")} could not be handled.`;
    return { tone: "warn", label: `${count(group.parked)} parked`, why };
  }
  if (!group.lag) return { tone: "warn", label: "Unknown", why: "Its source cannot be read at present." };
  if (group.consumers.length === 0) return { tone: "quiet", label: "Idle", why: "No consumer is connected." };
  return { tone: "good", label: "Keeping up", why: "Events are handled as they come." };
}

export function worstFirst(groups: GroupInfo[]): GroupInfo[] {
  const rank = new Map(groups.map((group) => [group, severity(groupCondition(group))]));
  // Small lags are left out of the order, or healthy groups would change places all the time.
  const age = ({ lag }: GroupInfo) => (secondsOf(lag?.age) >= BEHIND_SECONDS ? secondsOf(lag?.age) : 0);
  return groups.toSorted((a, b) => (rank.get(b) ?? 0) - (rank.get(a) ?? 0) || age(b) - age(a));
}

export function groupKey({ group }: GroupInfo): string {
  return JSON.stringify([group?.source, group?.name]);
}

/** A caller who may not read the event is told only its position. */
export function eventName(event: UnfinishedEvent): string {
  return event.stream ? `${event.stream}@${event.revision}` : `position ${event.position}`;
}

export function waitingFor(event: UnfinishedEvent): string {
  switch (event.state) {
    case UnfinishedState.IN_FLIGHT: {
      const held = event.since ? ` for ${span(Math.floor(secondsSince(event.since)))}` : "";
      return `With ${event.consumer || "an unnamed consumer"}${held}`;
    }
    case UnfinishedState.BACKING_OFF:
      return "Waiting for its next retry";
    case UnfinishedState.HELD:
      return "Behind a parked event of its stream";
    default:
      return "Waiting for a consumer";
  }
}
