// The groups and indexes that need attention, worst first: who is behind, on which event, and why.

import { CircleCheck, Funnel, Waypoints } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { api } from "./api";
import { count, plural, secondsOf, span } from "./format";
import type { GroupInfo } from "./generated/leat/v1/groups_pb";
import type { IndexInfo } from "./generated/leat/v1/indexes_pb";
import {
  type Condition,
  groupCondition,
  groupKey,
  needsAttention,
  severity,
  waitingFor,
  worstFirst,
} from "./groups/condition";
import { EventLink } from "./groups/unfinished";
import { indexCondition } from "./indexes/condition";
import { useQuery } from "./query";
import { to } from "./routes";
import { Badge } from "./ui/layout";
import { Empty } from "./ui/states";

/** Each group that is shown costs a call of its own. */
const SHOWN_MAX = 8;

export function Attention({ groups, indexes }: { groups: GroupInfo[]; indexes: IndexInfo[] }) {
  const items = [
    ...worstFirst(groups).map((group) => ({
      condition: groupCondition(group),
      item: <GroupItem key={groupKey(group)} info={group} />,
    })),
    ...indexes.map((index) => ({
      condition: indexCondition(index),
      item: <IndexItem key={index.name} index={index} />,
    })),
  ]
    .filter(({ condition }) => needsAttention(condition))
    .sort((a, b) => severity(b.condition) - severity(a.condition));
  if (items.length === 0) {
    return (
      <Empty icon={CircleCheck} title="Nothing needs attention">
        No group is behind or has parked events, and no index has failed.
      </Empty>
    );
  }
  return (
    <>
      <ul class="attention">{items.slice(0, SHOWN_MAX).map(({ item }) => item)}</ul>
      {items.length > SHOWN_MAX && (
        <footer>
          <span class="muted grow">
            {count(items.length - SHOWN_MAX)} more are among the <a href={to.groups()}>groups</a> and the{" "}
            <a href={to.indexes()}>indexes</a>.
          </span>
        </footer>
      )}
    </>
  );
}

interface ItemProps {
  kind: "Group" | "Index";
  name: string;
  href: string;
  note: string;
  condition: Condition;
  figure?: string;
  /** The event at fault, if one is known. */
  children?: ComponentChildren;
  reason?: string;
}

function Item({ kind, name, href, note, condition, figure, children, reason }: ItemProps) {
  const Icon = kind === "Group" ? Waypoints : Funnel;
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
        {reason && <p class="clip reason">{reason}</p>}
      </div>
      <div class="number muted">{figure}</div>
    </li>
  );
}

function GroupItem({ info }: { info: GroupInfo }) {
  const { group, lag } = info;
  const condition = groupCondition(info);
  const { data } = useQuery(({ signal }) => api.getGroup({ group }, { signal }), [], 3000);
  const oldest = condition.label === "Behind" ? data?.info?.oldest[0] : undefined;
  return (
    <Item
      kind="Group"
      name={group?.name ?? ""}
      href={to.group(group)}
      note={group?.source ?? ""}
      condition={condition}
      figure={lag?.events ? `${plural(lag.events, "event")} · ${span(secondsOf(lag.age))}` : undefined}
      reason={oldest?.lastReason}
    >
      {oldest && (
        <>
          <EventLink event={oldest} /> {oldest.type} <span class="muted">· {waitingFor(oldest)}</span>
        </>
      )}
    </Item>
  );
}

function IndexItem({ index }: { index: IndexInfo }) {
  const failure = index.lastFailure;
  return (
    <Item
      kind="Index"
      name={index.name}
      href={to.index(index.name)}
      note={`$idx-user-${index.name}`}
      condition={indexCondition(index)}
      reason={failure && `${failure.stream}@${failure.revision}: ${failure.message}`}
    />
  );
}
