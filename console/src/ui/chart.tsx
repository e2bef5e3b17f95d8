// A line over time, of samples that the console takes while it is open.

import { useState } from "preact/hooks";
import { span } from "../format";

const SHORTEST_MS = 30_000;
const LONGEST_MS = 600_000;
/** The line breaks where samples are further apart, as while the tab was hidden. */
const GAP_MS = 20_000;
const SPARKLINE_MS = 60_000;

export interface Sample {
  atMs: number;
  value: number;
}

export function withSample(samples: Sample[], value: number): Sample[] {
  const atMs = Date.now();
  return [...samples.filter((sample) => sample.atMs > atMs - LONGEST_MS), { atMs, value }];
}

/** A round number that is at least `value`, and whose half is whole. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10) * power;
}

/** The samples as points from 0 to 100 each way, in runs that have no gap. The newest is at the right edge. */
function plot(samples: Sample[], widthMs: number, top: number) {
  const endMs = samples.at(-1)?.atMs ?? 0;
  const x = ({ atMs }: Sample) => 100 - ((endMs - atMs) * 100) / widthMs;
  const y = ({ value }: Sample) => 100 - (value * 100) / top;
  const runs: Sample[][] = [];
  for (const sample of samples) {
    const run = runs.at(-1) ?? [];
    if (sample.atMs - (run.at(-1)?.atMs ?? 0) > GAP_MS) runs.push([sample]);
    else run.push(sample);
  }
  const shapes = runs.map((run) => {
    const line = run.map((sample) => `${x(sample).toFixed(2)},${y(sample).toFixed(2)}`).join(" ");
    const [first, last] = [run[0], run.at(-1)] as [Sample, Sample];
    return (
      <g key={first.atMs}>
        <polygon points={`${x(first)},100 ${line} ${x(last)},100`} />
        <polyline points={line} />
      </g>
    );
  });
  return { x, y, shapes };
}

/** The last minute, without scales. */
export function Sparkline({ samples }: { samples: Sample[] }) {
  const recent = samples.filter(({ atMs }) => atMs > Date.now() - SPARKLINE_MS);
  const widthMs = Math.max(1, (recent.at(-1)?.atMs ?? 0) - (recent[0]?.atMs ?? 0));
  // The floor keeps a lag of a few events from looking like a mountain.
  const { shapes } = plot(recent, widthMs, Math.max(100, ...recent.map(({ value }) => value)));
  return (
    <div class="plot sparkline">
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
        {shapes}
      </svg>
    </div>
  );
}

interface Props {
  label: string;
  samples: Sample[];
  format: (value: number) => string;
}

export function Chart({ label, samples, format }: Props) {
  // From 0 at the left edge to 100 at the right.
  const [pointer, setPointer] = useState<number>();
  const [first, last] = [samples[0], samples.at(-1)];
  const endMs = last?.atMs ?? 0;
  const widthMs = Math.max(SHORTEST_MS, endMs - (first?.atMs ?? 0));
  const top = roundUp(Math.max(0, ...samples.map(({ value }) => value)));
  const { x, y, shapes } = plot(samples, widthMs, top);
  const marked = (pointer !== undefined && samples.find((sample) => x(sample) >= pointer)) || last;
  return (
    <figure class="chart">
      <figcaption>
        <span class="muted grow">{label}</span>
        {marked && marked !== last && <span class="muted">{new Date(marked.atMs).toLocaleTimeString()}</span>}
        {marked && <strong>{format(marked.value)}</strong>}
      </figcaption>
      <div class="scale">
        <span>{format(top)}</span>
        <span>{format(top / 2)}</span>
        <span>0</span>
      </div>
      <div
        class="plot"
        onPointerMove={(event) => {
          const box = event.currentTarget.getBoundingClientRect();
          setPointer(((event.clientX - box.left) * 100) / box.width);
        }}
        onPointerLeave={() => setPointer(undefined)}
      >
        <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={`${label}, over time`}>
          <path class="grid" d="M0 0H100M0 50H100M0 100H100" />
          {shapes}
        </svg>
        {marked && <span class="mark" style={{ left: `${x(marked)}%`, top: `${y(marked)}%` }} />}
      </div>
      <div class="times">
        <span>{span(widthMs / 1000)} ago</span>
        <span>now</span>
      </div>
    </figure>
  );
}
