// Loads data for a component, and keeps it fresh.

import { useEffect, useMemo, useState } from "preact/hooks";
import { type Failure, failureOf } from "./api";
import { Store, useStore } from "./store";

export interface Query<T> {
  /** The newest result. It stays when a later try fails. */
  data?: T;
  failure?: Failure;
}

export interface Task<T> {
  signal: AbortSignal;
  /** Shows a result while the work goes on. */
  report: (partial: T) => void;
}

const changes = new Store(0);

/** Makes every query on the page load again. */
export function refresh(): void {
  changes.set(changes.value + 1);
}

export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Resolves once the tab can be seen. A hidden tab should cost the server nothing. */
async function visible(): Promise<void> {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Runs `load` whenever `inputs` change, and again `pauseMs` after each time that it ends, if that is given. The pause
 * can depend on the newest result.
 */
export function useQuery<T>(
  load: (options: { signal: AbortSignal }, report: Task<T>["report"]) => Promise<T>,
  inputs: unknown[],
  pauseMs?: number | ((data?: T) => number),
): Query<T> {
  const version = useStore(changes);
  // A result belongs to its inputs, so it is never shown under others.
  const query = useMemo<{ current: Query<T> }>(() => ({ current: {} }), [...inputs]);
  const [, update] = useState({});
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const show = (next: Query<T>) => {
      if (signal.aborted) return;
      query.current = next;
      update({});
    };
    const run = async () => {
      while (!signal.aborted) {
        try {
          show({ data: await load({ signal }, (data) => show({ data })) });
        } catch (thrown) {
          show({ data: query.current.data, failure: failureOf(thrown) });
        }
        if (pauseMs === undefined) return;
        await sleep(typeof pauseMs === "number" ? pauseMs : pauseMs(query.current.data));
        await visible();
      }
    };
    run();
    return () => controller.abort();
  }, [query, version]);
  return query.current;
}
