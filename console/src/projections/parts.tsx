// What a projection's page and a dry run both show.

import type { ProjectionFault, ProjectionInfo, ProjectionState } from "../generated/leat/v1/projections_pb";
import { to } from "../routes";
import { Badge, Card, Facts } from "../ui/layout";
import { Empty, Notice } from "../ui/states";
import { Table } from "../ui/table";
import { faultText, projectionCondition } from "./condition";

const SHOWN_CHARS_MAX = 2000;

export function shortened(json: string): string {
  return json.length > SHOWN_CHARS_MAX ? `${json.slice(0, SHOWN_CHARS_MAX)}…` : json;
}

export function ProjectionBadge({ projection }: { projection: ProjectionInfo }) {
  const { tone, label } = projectionCondition(projection);
  return <Badge tone={tone}>{label}</Badge>;
}

export function FaultNotice({ fault }: { fault: ProjectionFault }) {
  const { position, stream, revision } = fault;
  return (
    <Notice tone="bad">
      {faultText(fault)}
      {position !== undefined && (
        <>
          , on event {/* Leaving the editor would lose its script. */}
          <a class="mono" href={to.event(stream, revision)} target="_blank" rel="noopener">
            {`${stream}@${revision}`}
          </a>
        </>
      )}
    </Notice>
  );
}

export function States({ states }: { states: ProjectionState[] }) {
  return (
    <Table
      rows={states}
      keyOf={({ partition }) => partition}
      empty={<Empty title="No states" />}
      columns={[
        { head: "Partition", class: "name mono", cell: ({ partition }) => partition || "(root)" },
        { head: "State", class: "fill wrap mono", cell: ({ state }) => shortened(state) },
        states.some(({ state, result }) => state !== result) && {
          head: "Result",
          class: "wrap mono wide",
          cell: ({ result }) => shortened(result ?? ""),
        },
      ]}
    />
  );
}

export function Log({ lines }: { lines: string[] }) {
  if (lines.length === 0) return null;
  return (
    <Card title="Log">
      <Facts of={{ "Last lines": <pre>{lines.join("\n")}</pre> }} />
    </Card>
  );
}
