// Reads pages of a source. A page is bounded in events and in bytes, however large the source and its events are.

import { create } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { api, patientApi, unless } from "../api";
import { parseCount, parseTime, parseUuid } from "../format";
import { type SearchProgress, SearchProgressSchema } from "../generated/leat/v1/browse_pb";
import { ErrorCode } from "../generated/leat/v1/errors_pb";
import type { Entry } from "../generated/leat/v1/events_pb";
import type { Task } from "../query";
import type { Route } from "../routes";

const PAGE_EVENTS = 50;
const PAGE_BYTES = 4 << 20;
/** A live view that gets more than this in a second starts again from the newest page. */
const LIVE_EVENTS_PER_SECOND = 500;

export function sizeOf(entry?: Entry): number {
  return (entry?.event?.data.length ?? 0) + (entry?.event?.metadata.length ?? 0);
}

export class PageBuilder<T> {
  readonly items: T[] = [];
  hasMore = false;
  bytes = 0;
  readonly #limit: number;
  readonly #entryOf: (item: T) => Entry | undefined;

  constructor(limit: number, entryOf: (item: T) => Entry | undefined) {
    this.#limit = limit;
    this.#entryOf = entryOf;
  }

  /** Takes as many as fit. */
  add(items: T[]): void {
    for (const item of items) {
      this.hasMore = this.items.length >= this.#limit || this.bytes >= PAGE_BYTES;
      if (this.hasMore) return;
      this.items.push(item);
      this.bytes += sizeOf(this.#entryOf(item));
    }
  }

  /** Adds the items of a call's responses, and cancels the call once the page is full. */
  async fill<R>(
    signal: AbortSignal,
    call: (signal: AbortSignal) => AsyncIterable<R>,
    itemsOf: (response: R) => T[],
    onResponse?: (response: R) => void,
  ): Promise<void> {
    await consume(signal, call, (response) => {
      this.add(itemsOf(response));
      onResponse?.(response);
      return !this.hasMore;
    });
  }
}

/** Hands on a call's responses for as long as `take` returns true. Leaving the loop alone would not end the call. */
async function consume<R>(
  signal: AbortSignal,
  call: (signal: AbortSignal) => AsyncIterable<R>,
  take: (response: R) => boolean,
): Promise<void> {
  const ended = new AbortController();
  try {
    for await (const response of call(AbortSignal.any([signal, ended.signal]))) {
      if (!take(response)) return;
    }
  } finally {
    ended.abort();
  }
}

const at = (offset: bigint) => ({ at: { case: "offset", value: offset } as const });

export async function readEntry(
  name: string,
  offset: bigint,
  signal: AbortSignal,
  resolveLinks = true,
): Promise<Entry | undefined> {
  const request = { source: { name }, start: at(offset), limit: 1n, resolveLinks };
  let found: Entry | undefined;
  for await (const { entries } of api.read(request, { signal })) {
    found ??= entries.find((entry) => entry.offset === offset);
  }
  return found;
}

export interface EventPage {
  /** Newest first. */
  entries: Entry[];
  hasOlder: boolean;
  hasNewer: boolean;
  /** While a search runs, and after it was stopped. */
  search?: { progress?: SearchProgress; isStopped?: boolean };
}

/**
 * The page that an address names. It ends at the offset `to`, starts at the offset `from` or at the time `at`, or else
 * is the newest. With `contains`, `correlation` or `id` it has only the events that match. `stop` ends a search early.
 */
export async function readPage(
  name: string,
  params: Route["params"],
  { signal, report }: Task<EventPage>,
  stop?: AbortSignal,
  limit = PAGE_EVENTS,
): Promise<EventPage> {
  const offset = params.from ?? params.to;
  const backwards = params.from === undefined && params.at === undefined;
  const read = {
    source: { name },
    start: offset === undefined ? undefined : at(parseCount(offset)),
    backwards,
    // One more than is shown tells whether another page follows.
    limit: BigInt(limit + 1),
    resolveLinks: true,
  };
  const conditions = {
    from: params.at ? timestampFromDate(parseTime(params.at)) : undefined,
    id: params.id ? parseUuid(params.id) : undefined,
    correlationId: params.correlation,
    contains: params.contains,
  };
  const builder = new PageBuilder<Entry>(limit, (entry) => entry);
  const page = (search?: EventPage["search"]): EventPage => {
    const { items, hasMore } = builder;
    return backwards
      ? { entries: [...items], hasOlder: hasMore, hasNewer: offset !== undefined, search }
      : { entries: items.toReversed(), hasOlder: offset !== "0", hasNewer: hasMore, search };
  };
  const entriesOf = ({ entries }: { entries: Entry[] }) => entries;

  if (Object.values(conditions).every((condition) => condition === undefined)) {
    const reading = builder.fill(signal, (signal) => patientApi.read(read, { signal }), entriesOf);
    await unless(ErrorCode.STREAM_NOT_FOUND, reading);
    return page();
  }
  let progress: SearchProgress | undefined;
  const searching = builder.fill(
    AbortSignal.any(stop ? [signal, stop] : [signal]),
    (signal) => patientApi.search({ ...read, ...conditions }, { signal }),
    entriesOf,
    (response) => {
      progress = response.progress ?? progress;
      report(page({ progress }));
    },
  );
  try {
    await unless(ErrorCode.STREAM_NOT_FOUND, searching);
    return page();
  } catch (thrown) {
    if (!stop?.aborted) throw thrown;
    return page({ progress, isStopped: true });
  }
}

/** Searches both ways from the offset `near`, so that what was written around it is found first. */
export async function searchAround(
  name: string,
  { near, ...conditions }: Route["params"],
  { signal, report }: Task<EventPage>,
  stop: AbortSignal,
  limit?: number,
): Promise<EventPage> {
  const unread: EventPage = { entries: [], hasOlder: false, hasNewer: false, search: {} };
  const pages = { from: unread, to: unread };
  const examined = { from: 0n, to: 0n };
  const merged = (): EventPage => {
    const { from: later, to: earlier } = pages;
    const share = ({ search }: EventPage) => (search ? (search.progress?.fraction ?? 0) : 1);
    const progress = create(SearchProgressSchema, {
      examined: examined.from + examined.to,
      fraction: (share(later) + share(earlier)) / 2,
    });
    return {
      entries: [...later.entries, ...earlier.entries.filter(({ offset }) => String(offset) !== near)],
      hasOlder: earlier.hasOlder,
      hasNewer: later.hasNewer,
      search: (later.search || earlier.search) && { progress, isStopped: stop.aborted },
    };
  };
  const failed = new AbortController();
  const search = async (side: "from" | "to") => {
    const show = (page: EventPage) => {
      pages[side] = page;
      examined[side] = page.search?.progress?.examined ?? examined[side];
      if (!failed.signal.aborted) report(merged());
    };
    const task = { signal: AbortSignal.any([signal, failed.signal]), report: show };
    show(await readPage(name, { ...conditions, [side]: near }, task, stop, limit));
  };
  await Promise.all([search("from"), search("to")]).finally(() => failed.abort());
  return merged();
}

/**
 * Reports the newest page, and again with each new event. It ends when the tab is hidden or events come faster than
 * anyone can read them, and is then to be called again.
 */
export async function followPage(name: string, task: Task<EventPage>): Promise<EventPage> {
  let page = await readPage(name, {}, task);
  task.report(page);
  const request = { source: { name }, start: at((page.entries[0]?.offset ?? -1n) + 1n), resolveLinks: true };
  let second = { startMs: Date.now(), events: 0, bytes: 0 };
  await consume(
    task.signal,
    (signal) => patientApi.followSource(request, { signal }),
    ({ entries }) => {
      if (entries.length > 0) {
        const newest = new PageBuilder<Entry>(PAGE_EVENTS, (entry) => entry);
        newest.add([...entries.toReversed(), ...page.entries]);
        page = { entries: newest.items, hasOlder: page.hasOlder || newest.hasMore, hasNewer: false };
        task.report(page);
      }
      if (Date.now() - second.startMs > 1000) second = { startMs: Date.now(), events: 0, bytes: 0 };
      second.events += entries.length;
      second.bytes += entries.reduce((sum, entry) => sum + sizeOf(entry), 0);
      return !document.hidden && second.events <= LIVE_EVENTS_PER_SECOND && second.bytes <= PAGE_BYTES;
    },
  );
  return page;
}
