// Says in words how a group is doing, and why.

import { count, plural, secondsOf, span } from "../format";
import { type GroupInfo, type UnfinishedEvent, UnfinishedState } from "../generated/leat/v1/groups_pb";
import { secondsSince, secondsUntil } from "../log";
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

export function isBehind({ lag }: GroupInfo): boolean {
  return Boolean(lag?.events) && secondsOf(lag?.age) >= BEHIND_SECONDS;
}

export function groupCondition(group: GroupInfo): Condition {
  const age = secondsOf(group.lag?.age);
  const hasLag = (group.lag?.events ?? 0n) > 0n;
  const tone = age >= FAR_BEHIND_SECONDS ? "bad" : "warn";
  if (group.unreachable) {
    const why = `Its node does not answer, so these figures are from its last save. ${sentence(group.trouble ?? "")}`;
    return { tone: "bad", label: "Unreachable", why };
  }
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
  if (isBehind(group)) {
    const [oldest] = group.oldest;
    const why = oldest?.retryCount
      ? `It has failed ${plural(oldest.retryCount, "time")} on ${eventName(oldest)}, which was written ${span(age)} ago.`
      : `Its oldest unfinished event was written ${span(age)} ago.`;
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
  // Small lags and small differences are left out of the order, or groups would change places all the time.
  const age = (group: GroupInfo) => (isBehind(group) ? Math.log2(secondsOf(group.lag?.age)) : 0);
  const byAge = (a: GroupInfo, b: GroupInfo) => Math.round(4 * age(b)) - Math.round(4 * age(a));
  return groups.toSorted((a, b) => (rank.get(b) ?? 0) - (rank.get(a) ?? 0) || byAge(a, b));
}

export function groupKey({ group }: GroupInfo): string {
  return JSON.stringify([group?.source, group?.name]);
}

export interface NamedEvent {
  stream: string;
  revision: bigint;
  position?: bigint;
}

/** A caller who may not read the event is told only its position. */
export function eventName(event: NamedEvent): string {
  if (event.stream) return `${event.stream}@${event.revision}`;
  return event.position === undefined ? "an event" : `position ${event.position}`;
}

export function waitingFor(event: UnfinishedEvent): string {
  switch (event.state) {
    case UnfinishedState.IN_FLIGHT: {
      const held = event.since ? ` for ${span(Math.floor(secondsSince(event.since)))}` : "";
      return `With ${event.consumer || "an unnamed consumer"}${held}`;
    }
    case UnfinishedState.BACKING_OFF:
      return event.due ? `Next retry in ${span(Math.ceil(secondsUntil(event.due)))}` : "Waiting for a retry";
    case UnfinishedState.HELD:
      return "Behind a parked event of its stream";
    default:
      return "Waiting for its turn at a consumer";
  }
}
