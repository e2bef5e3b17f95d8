// The lag of groups over time, as this tab has seen it on any page.

import { api } from "../api";
import { count, secondsOf, span } from "../format";
import type { GroupInfo, GroupName } from "../generated/leat/v1/groups_pb";
import { type Sample, withSample } from "../ui/chart";
import { groupKey } from "./condition";

const GROUPS_MAX = 200;
/** A trend is taken over at most the longer of these, and not before the shorter has passed. */
const TREND_MS = { shortest: 8_000, longest: 30_000 };

interface History {
  events: Sample[];
  seconds: Sample[];
}

/** The group that was sampled longest ago comes first. */
const histories = new Map<string, History>();

export function historyOf(info: GroupInfo): History {
  return histories.get(groupKey(info)) ?? { events: [], seconds: [] };
}

function record(info: GroupInfo): void {
  if (!info.lag || info.unreachable) return;
  const { events, seconds } = historyOf(info);
  histories.delete(groupKey(info));
  histories.set(groupKey(info), {
    events: withSample(events, Number(info.lag.events)),
    seconds: withSample(seconds, secondsOf(info.lag.age)),
  });
  const [oldest] = histories.keys();
  if (oldest && histories.size > GROUPS_MAX) histories.delete(oldest);
}

export async function getGroup(
  group: Pick<GroupName, "source" | "name"> | undefined,
  signal: AbortSignal,
): Promise<GroupInfo> {
  const info = (await api.getGroup({ group }, { signal })).info as GroupInfo;
  record(info);
  return info;
}

export async function listGroups(signal: AbortSignal, source?: string): Promise<GroupInfo[]> {
  const { groups } = await api.listGroups({ source }, { signal });
  const furthestBehind = groups.toSorted((a, b) => secondsOf(b.lag?.age) - secondsOf(a.lag?.age));
  // Half of the room, so that groups which change places do not push each other out.
  furthestBehind.slice(0, GROUPS_MAX / 2).forEach(record);
  return groups;
}

/** Where the lag is heading, in words. */
export function trend(events: Sample[]): string | undefined {
  const last = events.at(-1);
  const recent = events.filter(({ atMs }) => last && last.atMs - atMs <= TREND_MS.longest);
  const [first] = recent;
  if (!first || !last?.value || last.atMs - first.atMs < TREND_MS.shortest) return undefined;
  const rate = ((last.value - first.value) * 1000) / (last.atMs - first.atMs);
  if (Math.abs(rate) < 1) return undefined;
  if (rate > 0) return `growing by ${count(Math.round(rate))}/s`;
  // A lag that has dropped and then stayed is not on its way to zero.
  const isFalling = last.value < (recent.at(-3) ?? first).value;
  return isFalling ? `gone in about ${span(Math.ceil(last.value / -rate))}` : undefined;
}
