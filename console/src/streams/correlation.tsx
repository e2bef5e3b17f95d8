// The events that share one correlation id, in the order in which they were written.

import { timestampMs } from "@bufbuild/protobuf/wkt";
import { Search } from "lucide-preact";
import { plural, span } from "../format";
import type { Entry } from "../generated/leat/v1/events_pb";
import { type Route, replace, to } from "../routes";
import { SearchBox } from "../ui/form";
import { Card, Page } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { EventTable, SearchProgress, useEventPage } from "./events";

const EVENTS_MAX = 100;

export function CorrelationPage({ id, params }: { id: string; params: Route["params"] }) {
  const source = params.in ?? "$idx-all";
  // Without an event to start from, the search goes backwards, since the chain that someone asks about is usually recent.
  const [query, stop] = useEventPage({ source, params: { correlation: id, near: params.near } }, EVENTS_MAX);
  const entries = query.data?.entries.toReversed() ?? [];
  const timeOf = (entry?: Entry) => (entry?.event?.created ? timestampMs(entry.event.created) / 1000 : 0);
  const sinceFirst = (entry?: Entry) => span(timeOf(entry) - timeOf(entries[0]));
  const streams = new Set(entries.map(({ event }) => event?.stream)).size;
  return (
    <Page
      title={id}
      trail={[["Streams", to.names("streams")]]}
      subtitle={
        entries.length > 0
          ? `This correlation has ${plural(entries.length, "event")} in ${plural(streams, "stream")}, over ${sinceFirst(entries.at(-1))}.`
          : "The events of this correlation."
      }
    >
      <Card>
        <header>
          <span class="muted">Found in</span>
          <SearchBox
            label="A stream or an index"
            value={source}
            onSearch={(source) => source && replace(to.correlation(id, source))}
          />
        </header>
        <Loaded query={query}>
          {(page) => (
            <>
              <SearchProgress page={page} stop={stop} />
              <EventTable
                source={source}
                entries={entries}
                extra={{ head: "After", class: "number wide", cell: (entry) => `+${sinceFirst(entry)}` }}
              />
              {entries.length === 0 && !page.search && (
                <Empty icon={Search} title="No event has this correlation id" />
              )}
              {(page.hasOlder || page.hasNewer) && (
                <footer>
                  <a href={to.source(source, { correlation: id })}>There are more. Page through all</a>
                </footer>
              )}
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
