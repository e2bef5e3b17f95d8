// The groups, indexes and projections that need attention, worst first: who is behind, on which event, and why.

import { CircleCheck, Funnel, Sigma, Waypoints } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { count, plural, roughly, secondsOf, span } from "./format";
import type { GroupInfo } from "./generated/leat/v1/groups_pb";
import { type IndexInfo, IndexState } from "./generated/leat/v1/indexes_pb";
import type { ProjectionInfo } from "./generated/leat/v1/projections_pb";
import {
  type Condition,
  groupCondition,
  groupKey,
  isBehind,
  needsAttention,
  severity,
  waitingFor,
  worstFirst,
} from "./groups/condition";
import { getGroup, historyOf, trend } from "./groups/history";
import { pauseAfter, readParked } from "./groups/parked";
import { EventLink } from "./groups/unfinished";
import { indexCondition } from "./indexes/condition";
import { secondsSince } from "./log";
import { projectionCondition } from "./projections/condition";
import { useQuery } from "./query";
import { to } from "./routes";
import { Badge } from "./ui/layout";
import { Empty } from "./ui/states";

/** Each group that is shown costs a call of its own. */
const SHOWN_MAX = 8;

interface Work {
  groups: GroupInfo[];
  indexes: IndexInfo[];
  projections: ProjectionInfo[];
}

export function Attention({ groups, indexes, projections }: Work) {
  const items = [
    ...worstFirst(groups).map((group) => ({
      condition: groupCondition(group),
      item: <GroupItem key={groupKey(group)} info={group} />,
    })),
    ...indexes.map((index) => ({
      condition: indexCondition(index),
      item: <IndexItem key={index.name} index={index} />,
    })),
    ...projections.map((projection) => ({
      condition: projectionCondition(projection),
      item: <ProjectionItem key={`projection ${projection.name}`} projection={projection} />,
    })),
  ]
    .filter(({ condition }) => needsAttention(condition))
    .sort((a, b) => severity(b.condition) - severity(a.condition));
  if (items.length === 0) {
    return (
      <Empty icon={CircleCheck} title="Nothing needs attention">
        No group is behind or has parked events, and no index or projection has failed.
      </Empty>
    );
  }
  return (
    <>
      <ul class="attention">{items.slice(0, SHOWN_MAX).map(({ item }) => item)}</ul>
      {items.length > SHOWN_MAX && (
        <footer>
          <span class="muted grow">
            {count(items.length - SHOWN_MAX)} more are among the <a href={to.groups()}>groups</a>, the{" "}
            <a href={to.projections()}>projections</a> and the <a href={to.indexes()}>indexes</a>.
          </span>
        </footer>
      )}
    </>
  );
}

interface ItemProps {
  kind: "Group" | "Index" | "Projection";
  name: string;
  href: string;
  note: string;
  condition: Condition;
  figure?: ComponentChildren;
  /** The event at fault, if one is known. */
  children?: ComponentChildren;
  reason?: string;
}

function Item({ kind, name, href, note, condition, figure, children, reason }: ItemProps) {
  const Icon = { Group: Waypoints, Index: Funnel, Projection: Sigma }[kind];
  return (
    <li>
      <div class="who">
        <Icon size={16} role="img" aria-label={kind} />
        <a class="clip" href={href}>
          {name}
        </a>
        <span class="clip mono muted">{note}</span>
      </div>
      <div>
        <Badge tone={condition.tone}>{condition.label}</Badge>
      </div>
      <div class="why">
        <p class="clip">{children || condition.why}</p>
        {reason && (
          <p class="clip reason" title={reason}>
            {reason}
          </p>
        )}
      </div>
      <div class="number">{figure}</div>
    </li>
  );
}

function isAboutParked(info: GroupInfo): boolean {
  const isWaiting = isBehind(info) || (info.consumers.length === 0 && info.lag?.events);
  return info.heldStreams > 0n || (info.parked > 0n && !isWaiting);
}

/** The event at fault, and why: the oldest that is unfinished, unless the trouble is with parked ones. */
async function culprit(listed: GroupInfo, signal: AbortSignal) {
  if (listed.trouble !== undefined || listed.paused) return undefined;
  if (isAboutParked(listed)) {
    const { items, bytes } = await readParked(listed.group, 0n, 1, signal);
    const [parked] = items;
    if (!parked) return undefined;
    const holds = listed.heldStreams > 0n ? ", so its stream waits" : "";
    const state = `Parked${parked.parked ? ` ${roughly(secondsSince(parked.parked))} ago` : ""}${holds}`;
    const link = <EventLink event={parked} />;
    return { link, type: parked.entry?.event?.type, state, reason: parked.reason, bytes };
  }
  const [oldest] = (await getGroup(listed.group, signal)).oldest;
  if (!oldest) return undefined;
  const state = listed.consumers.length === 0 ? "Not delivered" : waitingFor(oldest);
  return { link: <EventLink event={oldest} />, type: oldest.type, state, reason: oldest.lastReason };
}

function GroupItem({ info }: { info: GroupInfo }) {
  const { group, lag } = info;
  const condition = groupCondition(info);
  const newest = useRef(info);
  newest.current = info;
  const { data } = useQuery(
    ({ signal }) => culprit(newest.current, signal),
    [isAboutParked(info), info.paused],
    (found) => pauseAfter(found?.bytes),
  );
  const figure = isBehind(info) && (
    <>
      <p>
        <strong>{span(secondsOf(lag?.age))}</strong> behind
      </p>
      <p class="muted">
        {[plural(lag?.events ?? 0, "event"), trend(historyOf(info).events)].filter(Boolean).join(", ")}
      </p>
    </>
  );
  return (
    <Item
      kind="Group"
      name={group?.name ?? ""}
      href={to.group(group)}
      note={group?.source ?? ""}
      condition={condition}
      figure={figure}
      reason={data?.reason}
    >
      {data && (
        <>
          {data.link} {data.type} <span class="muted">· {data.state}</span>
        </>
      )}
    </Item>
  );
}

function IndexItem({ index }: { index: IndexInfo }) {
  const { state, lastFailure, haltedAt } = index;
  const isHalted = state === IndexState.HALTED;
  // The failure that halts it may be one that this user cannot see.
  const isCause = isHalted ? lastFailure?.position === haltedAt : state !== IndexState.STOPPED;
  const failure = isCause ? lastFailure : undefined;
  return (
    <Item
      kind="Index"
      name={index.name}
      href={to.index(index.name)}
      note={`$idx-user-${index.name}`}
      condition={indexCondition(index)}
      figure={index.failures > 0n && <p class="muted">{plural(index.failures, "failure")}</p>}
      reason={failure?.message}
    >
      {failure && (
        <>
          <EventLink event={failure} />{" "}
          <span class="muted">· {isHalted ? "Halts the index and its readers" : "The latest failure"}</span>
        </>
      )}
    </Item>
  );
}

function ProjectionItem({ projection }: { projection: ProjectionInfo }) {
  const { name, fault, lagEvents } = projection;
  const condition = projectionCondition(projection);
  const isAtEvent = fault?.position !== undefined;
  return (
    <Item
      kind="Projection"
      name={name}
      href={to.projection(name)}
      note="projection"
      condition={condition}
      figure={<p class="muted">{plural(lagEvents, "event")} behind</p>}
      reason={isAtEvent ? condition.why : undefined}
    >
      {isAtEvent && (
        <a
          class="mono"
          href={to.event(fault.stream, fault.revision)}
        >{`${fault.stream}@${fault.revision}`}</a>
      )}
    </Item>
  );
}
