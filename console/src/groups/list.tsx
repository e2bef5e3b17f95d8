import { Plus, Waypoints } from "lucide-preact";
import { useCaller } from "../caller";
import { count, NONE, secondsOf, span } from "../format";
import type { GroupInfo } from "../generated/leat/v1/groups_pb";
import { useQuery } from "../query";
import { type Route, replace, to } from "../routes";
import { Button } from "../ui/button";
import { Sparkline } from "../ui/chart";
import { SearchBox } from "../ui/form";
import { Badge, Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { createGroup } from "./actions";
import { groupCondition, groupKey, worstFirst } from "./condition";
import { historyOf, listGroups } from "./history";

export function GroupsPage({ params: { search = "" } }: Pick<Route, "params">) {
  const { isOperator } = useCaller();
  const query = useQuery(({ signal }) => listGroups(signal), [], 2000);
  const matches = ({ group }: GroupInfo) =>
    `${group?.name}\n${group?.source}`.toLowerCase().includes(search.toLowerCase());
  return (
    <Page
      title="Groups"
      subtitle="Consumers that share the events of a source. The worst come first."
      actions={
        isOperator && (
          <Button primary icon={Plus} onClick={() => createGroup()}>
            New group
          </Button>
        )
      }
    >
      <Card>
        <header>
          <SearchBox
            label="Filter by name or source"
            value={search}
            onSearch={(search) => replace(to.groups({ search }))}
          />
        </header>
        <Loaded query={query}>
          {(groups) =>
            groups.some(matches) ? (
              <GroupTable groups={groups.filter(matches)} />
            ) : (
              <Empty icon={Waypoints} title={search ? "No group matches" : "No groups yet"}>
                A group hands each event of a stream or an index to one of its consumers, and retries it until
                it is handled.
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </Page>
  );
}

export function GroupBadge({ group }: { group: GroupInfo }) {
  const { tone, label, why } = groupCondition(group);
  return (
    <Badge tone={tone} title={why}>
      {label}
    </Badge>
  );
}

function GroupTable({ groups }: { groups: GroupInfo[] }) {
  const figure = (value: bigint | number) => (value ? count(value) : <span class="faint">0</span>);
  // Only a group's node knows these.
  const live = (of: (group: GroupInfo) => bigint | number) => (group: GroupInfo) =>
    group.unreachable ? NONE : figure(of(group));
  return (
    <Table
      rows={worstFirst(groups)}
      keyOf={groupKey}
      columns={[
        { head: "Group", class: "name", cell: ({ group }) => <a href={to.group(group)}>{group?.name}</a> },
        { head: "Source", class: "fill mono muted wide", cell: ({ group }) => group?.source },
        { head: "State", cell: (group) => <GroupBadge group={group} /> },
        { head: "Trend", class: "wide", cell: (group) => <Sparkline samples={historyOf(group).events} /> },
        { head: "Lag", class: "number", cell: ({ lag }) => (lag ? figure(lag.events) : NONE) },
        {
          head: "Oldest",
          class: "number wide",
          cell: ({ lag }) => (lag?.events ? span(secondsOf(lag.age)) : <span class="faint">{NONE}</span>),
        },
        { head: "In flight", class: "number wide", cell: live((group) => group.inFlight) },
        { head: "Parked", class: "number wide", cell: (group) => figure(group.parked) },
        { head: "Consumers", class: "number wide", cell: live((group) => group.consumers.length) },
        { head: "Per second", class: "number wide", cell: live((group) => group.deliveredPerSecond) },
      ]}
    />
  );
}
