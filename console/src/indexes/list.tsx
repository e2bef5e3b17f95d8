import { Funnel, Plus } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { count } from "../format";
import { type IndexInfo, IndexState } from "../generated/leat/v1/indexes_pb";
import { severity } from "../groups/condition";
import { useQuery } from "../query";
import { to } from "../routes";
import { Button } from "../ui/button";
import { Badge, Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { indexCondition, shareBuilt } from "./condition";

export function IndexesPage() {
  const { isOperator } = useCaller();
  const query = useQuery(({ signal }) => api.listIndexes({}, { signal }), [], 2000);
  return (
    <Page
      title="Indexes"
      subtitle="Selections of the log that your scripts define."
      actions={
        isOperator && (
          <Button primary icon={Plus} href={to.newIndex()}>
            New index
          </Button>
        )
      }
    >
      <Card>
        <Loaded query={query}>
          {({ indexes }) => (
            <Table
              rows={indexes.toSorted((a, b) => severity(indexCondition(b)) - severity(indexCondition(a)))}
              keyOf={({ name }) => name}
              empty={
                <Empty icon={Funnel} title="No indexes yet">
                  An index picks events with a line of JavaScript, and finds them by their fields.{" "}
                  <a href={to.names("categories")}>Categories</a> and{" "}
                  <a href={to.names("types")}>event types</a> need none.
                </Empty>
              }
              columns={[
                { head: "Index", class: "name", cell: ({ name }) => <a href={to.index(name)}>{name}</a> },
                {
                  head: "Fields",
                  class: "fill mono muted wide",
                  cell: ({ definition }) => definition?.fields.map(({ name }) => name).join(", "),
                },
                { head: "State", cell: (index) => <IndexBadge index={index} /> },
                { head: "Built", class: "wide", cell: (index) => <Built index={index} /> },
                { head: "Entries", class: "number", cell: ({ entries }) => count(entries) },
                { head: "Failures", class: "number wide", cell: ({ failures }) => count(failures) },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

export function IndexBadge({ index }: { index: IndexInfo }) {
  const { tone, label } = indexCondition(index);
  return <Badge tone={tone}>{label}</Badge>;
}

export function Built({ index }: { index: IndexInfo }) {
  // A live index is always a moment behind a busy log.
  const isCurrent = index.state === IndexState.LIVE && shareBuilt(index) >= 0.99;
  const share = isCurrent ? 1 : shareBuilt(index);
  return (
    <span class="built">
      <progress value={share} aria-label="Built" />
      {Math.floor(share * 100)}%
    </span>
  );
}
