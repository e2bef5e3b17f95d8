import { ChevronLeft, ChevronRight, Link2, Rows3 } from "lucide-preact";
import { api } from "../api";
import { useCaller } from "../caller";
import { parseCount, utcTime, uuid } from "../format";
import { ContentType, type Entry, type Event } from "../generated/leat/v1/events_pb";
import { useQuery } from "../query";
import { to } from "../routes";
import { Button } from "../ui/button";
import { Ago, Card, Facts, Page } from "../ui/layout";
import { CopyButton, Payload, textOf } from "../ui/payload";
import { Empty, Loaded } from "../ui/states";
import { readEntry } from "./reading";

const PARSED_BYTES_MAX = 1 << 20;

export function EventPage({ source, offset }: { source: string; offset: string }) {
  const query = useQuery(
    async ({ signal }) => ({ entry: await readEntry(source, parseCount(offset), signal) }),
    [source, offset],
  );
  const event = query.data?.entry?.event;
  return (
    <Page
      title={event?.type ?? `${source}@${offset}`}
      trail={[
        ["Streams", to.names("streams")],
        [source, to.source(source)],
      ]}
      actions={
        <>
          <CopyButton title="Copy the link to this event" text={() => location.href} />
          {event && <Neighbours event={event} />}
          <Button icon={Rows3} href={to.source(source, { to: offset })}>
            Show with earlier events
          </Button>
        </>
      }
    >
      <Loaded query={query}>
        {({ entry }) => (
          <Card>
            {entry?.event ? (
              <>
                <EventFacts source={source} event={entry.event} entry={entry} />
                <EventPayloads event={entry.event} />
              </>
            ) : (
              <Empty icon={Link2} title="There is no such event">
                It was never written, or it has been deleted or has expired.
              </Empty>
            )}
          </Card>
        )}
      </Loaded>
    </Page>
  );
}

/** The events before and after it in its own stream. */
function Neighbours({ event: { stream, revision } }: { event: Event }) {
  const { data } = useQuery(({ signal }) => api.getStream({ stream }, { signal }), [stream]);
  const { first, last } = data?.info ?? {};
  return (
    <>
      <Button
        icon={ChevronLeft}
        title="The previous event of its stream"
        shortcut="["
        href={to.event(stream, revision - 1n)}
        disabled={!first || revision <= first.revision}
      />
      <Button
        icon={ChevronRight}
        title="The next event of its stream"
        shortcut="]"
        href={to.event(stream, revision + 1n)}
        disabled={!last || revision >= last.revision}
      />
    </>
  );
}

function correlationOf({ metadata }: Event): string | undefined {
  try {
    const id: unknown = JSON.parse(textOf(metadata, PARSED_BYTES_MAX) ?? "").$correlationId;
    return typeof id === "string" && id ? id : undefined;
  } catch {
    return undefined;
  }
}

function EventFacts({
  source,
  event,
  entry: { link, offset },
}: {
  source: string;
  event: Event;
  entry: Entry;
}) {
  const { isAdmin } = useCaller();
  const correlation = correlationOf(event);
  const mono = (value: bigint | string) => <span class="mono">{String(value)}</span>;
  return (
    <div class="columns">
      <Facts
        of={{
          Stream: <a href={to.source(event.stream)}>{mono(event.stream)}</a>,
          Revision: mono(event.revision),
          Position: mono(event.position),
          "Linked from": link && mono(`${link.stream}@${link.revision}`),
          "Content type": event.contentType === ContentType.JSON ? "JSON" : "Binary",
        }}
      />
      <Facts
        of={{
          Written: <Ago at={event.created} />,
          "In UTC": event.created && mono(utcTime(event.created)),
          Id: mono(uuid(event.id)),
          Correlation: correlation && (
            // Others may not read the whole log unless it is granted, so they start from what they can read.
            <a
              href={to.correlation(
                correlation,
                isAdmin ? "$idx-all" : source,
                isAdmin ? event.position : offset,
              )}
            >
              {mono(correlation)}
            </a>
          ),
        }}
      />
    </div>
  );
}

export function EventPayloads({ event }: { event: Event }) {
  const file = `event-${event.position}`;
  return (
    <div class="payloads">
      <Payload label="Data" data={event.data} file={file} />
      <Payload label="Metadata" data={event.metadata} file={`${file}-metadata`} />
    </div>
  );
}
