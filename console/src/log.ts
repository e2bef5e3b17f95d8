// Watches the end of the log, which gives every page the server's health, its clock and the append rate.

import { type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";
import { createContext } from "preact";
import { useRef } from "preact/hooks";
import { api } from "./api";
import { type Query, useQuery } from "./query";
import { type Sample, withSample } from "./ui/chart";

export interface LogState {
  position: bigint;
  events: bigint;
  nowMs: number;
  importing: boolean;
  /** Events per second, since the console was opened. */
  rates: Sample[];
}

export const LogContext = createContext<Query<LogState>>({});

/** How far the database's clock is ahead of the browser's. */
let clockOffsetMs = 0;

/** By the database's clock, which is the one that times events. */
export function secondsSince(time: Timestamp): number {
  return Math.max(0, Date.now() + clockOffsetMs - timestampMs(time)) / 1000;
}

export function secondsUntil(time: Timestamp): number {
  return Math.max(0, timestampMs(time) - Date.now() - clockOffsetMs) / 1000;
}

export function useLogWatch(): Query<LogState> {
  const last = useRef<LogState | undefined>(undefined);
  return useQuery(
    async ({ signal }) => {
      const { position, events, now, importing } = await api.getLog({}, { signal, timeoutMs: 10_000 });
      const nowMs = now ? timestampMs(now) : Date.now();
      clockOffsetMs = nowMs - Date.now();
      const before = last.current;
      let rates = before?.rates ?? [];
      if (before && nowMs > before.nowMs && events >= before.events) {
        rates = withSample(rates, (Number(events - before.events) * 1000) / (nowMs - before.nowMs));
      }
      last.current = { position, events, nowMs, importing, rates };
      return last.current;
    },
    [],
    1000,
  );
}
