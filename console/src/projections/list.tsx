import { Plus, Sigma } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { count, NONE, secondsOf, span } from "../format";
import type { ProjectionInfo } from "../generated/leat/v1/projections_pb";
import { severity } from "../groups/condition";
import { useQuery } from "../query";
import { to } from "../routes";
import { Button } from "../ui/button";
import { Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";
import { isSystem, projectionCondition } from "./condition";
import { ProjectionBadge } from "./parts";

function worstFirst(a: ProjectionInfo, b: ProjectionInfo): number {
  const bySeverity = severity(projectionCondition(b)) - severity(projectionCondition(a));
  return Number(isSystem(a)) - Number(isSystem(b)) || bySeverity;
}

export function ProjectionsPage() {
  const { isOperator } = useCaller();
  const query = useQuery(({ signal }) => api.listProjections({}, { signal }), [], 2000);
  return (
    <Page
      title="Projections"
      subtitle="Scripts that fold events into states, and emit events."
      actions={
        isOperator && (
          <Button primary icon={Plus} href={to.projectionEditor()}>
            New projection
          </Button>
        )
      }
    >
      <Card>
        <Loaded query={query}>
          {({ projections }) => (
            <Table
              rows={projections.toSorted(worstFirst)}
              keyOf={({ name }) => name}
              empty={<Empty icon={Sigma} title="No projections that you may see" />}
              columns={[
                {
                  head: "Projection",
                  class: "name fill",
                  cell: ({ name }) => <a href={to.projection(name)}>{name}</a>,
                },
                { head: "Status", cell: (projection) => <ProjectionBadge projection={projection} /> },
                { head: "Lag", class: "number", cell: ({ lagEvents }) => count(lagEvents) },
                {
                  head: "Age",
                  class: "number wide",
                  cell: ({ lag }) => (secondsOf(lag) ? span(secondsOf(lag)) : NONE),
                },
                { head: "Partitions", class: "number wide", cell: ({ partitions }) => count(partitions) },
                { head: "Emitted", class: "number wide", cell: ({ emitted }) => count(emitted) },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
