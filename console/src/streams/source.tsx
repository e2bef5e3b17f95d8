// One stream, or anything else that can be read like one: the log, a category, a type or an index.

import { Eraser, Plus, Settings2, Trash2, Waypoints } from "lucide-preact";
import { api, unless } from "../api";
import { useCaller } from "../caller";
import { count, plural } from "../format";
import { type StreamInfo, StreamStatus } from "../generated/leat/v1/browse_pb";
import { ErrorCode } from "../generated/leat/v1/errors_pb";
import { createGroup } from "../groups/actions";
import { worstFirst } from "../groups/condition";
import { listGroups } from "../groups/history";
import { GroupBadge } from "../groups/list";
import { useQuery } from "../query";
import { type Route, to } from "../routes";
import { Button } from "../ui/button";
import { Ago, Badge, Card, Page } from "../ui/layout";
import { Empty } from "../ui/states";
import { appendEvent, deleteStream, editMetadata, eraseStream } from "./actions";
import { Events } from "./events";

const GROUPS_SHOWN_MAX = 4;
/** Sources that are not streams, by their names, each with what it holds. */
const VIEWS: [RegExp, string][] = [
  [/^\$all$/, "The whole log, with Leat's own events"],
  [/^\$idx-all$/, "Every event, without Leat's own"],
  [/^\$idx-deleted$/, "The deletions of streams"],
  [/^\$(?:idx-)?ce-(.*)$/s, "The events of the category $1"],
  [/^\$(?:idx-)?et-(.*)$/s, "The events of the type $1"],
  [/^\$idx-user-([^:]*):(.*)$/s, "The events of the index $1 with $2"],
  [/^\$idx-(?:user-)?(.*)$/s, "The events of the index $1"],
];

interface Props {
  name: string;
  params: Route["params"];
}

export function SourcePage({ name, params }: Props) {
  const { isOperator } = useCaller();
  const view = VIEWS.find(([pattern]) => pattern.test(name));
  if (!view) return <StreamPage name={name} params={params} />;
  const [, index] = name.match(/^\$idx-user-([^:]+)/) ?? [];
  const trail: [string, string][] = index
    ? [
        ["Indexes", to.indexes()],
        [index, to.index(index)],
      ]
    : [["Streams", to.names("streams")]];
  return (
    <Page
      title={name}
      trail={trail}
      subtitle={name.replace(...view)}
      actions={isOperator && <NewGroupButton source={name} />}
    >
      <Groups source={name} />
      <Events source={name} params={params} />
    </Page>
  );
}

export function StreamBadge({ info }: { info?: StreamInfo }) {
  if (info?.status === StreamStatus.DELETED) return <Badge tone="warn">Deleted</Badge>;
  return info?.status === StreamStatus.TOMBSTONED && <Badge tone="bad">Tombstoned</Badge>;
}

function StreamPage({ name, params }: Props) {
  const { isOperator } = useCaller();
  // A failure shows below, where the events cannot be read either.
  const { data } = useQuery(
    async ({ signal }) => {
      const found = await unless(ErrorCode.STREAM_NOT_FOUND, api.getStream({ stream: name }, { signal }));
      return { info: found?.info };
    },
    [name],
    3000,
  );
  const info = data?.info;
  const isTombstoned = info?.status === StreamStatus.TOMBSTONED;
  const summary = info?.last ? (
    <>
      {plural(info.events, "event")}, the last <Ago at={info.last.created} />
    </>
  ) : info ? (
    "It shows no events."
  ) : (
    data && "This stream does not exist yet. Its first event makes it."
  );
  return (
    <Page
      title={name}
      trail={[["Streams", to.names("streams")]]}
      badge={<StreamBadge info={info} />}
      subtitle={summary ?? "\u00a0"}
      actions={
        <>
          {!isTombstoned && (
            <>
              <Button primary icon={Plus} onClick={() => appendEvent(name)}>
                Append
              </Button>
              <Button icon={Settings2} onClick={() => editMetadata(name)}>
                Metadata
              </Button>
              {isOperator && <NewGroupButton source={name} />}
              {info && (
                <Button danger icon={Trash2} onClick={() => deleteStream(info)}>
                  Delete
                </Button>
              )}
            </>
          )}
          {info && isOperator && (
            <Button danger icon={Eraser} onClick={() => eraseStream(info)}>
              Erase
            </Button>
          )}
        </>
      }
    >
      <Groups source={name} />
      {isTombstoned ? (
        <Card>
          <Empty icon={Trash2} title="This stream is deleted for good">
            Its name cannot be used again.
          </Empty>
        </Card>
      ) : (
        <Events source={name} params={params} />
      )}
    </Page>
  );
}

function NewGroupButton({ source }: { source: string }) {
  return (
    <Button icon={Waypoints} onClick={() => createGroup(source)}>
      New group
    </Button>
  );
}

function Groups({ source }: { source: string }) {
  const { data = [] } = useQuery(({ signal }) => listGroups(signal, source), [source], 3000);
  if (data.length === 0) return null;
  return (
    <nav class="row readers" aria-label="Groups on this source">
      <span class="muted">Read by</span>
      {worstFirst(data)
        .slice(0, GROUPS_SHOWN_MAX)
        .map((info) => (
          <a key={info.group?.name} href={to.group(info.group)}>
            <span class="clip">{info.group?.name}</span> <GroupBadge group={info} />
          </a>
        ))}
      {data.length > GROUPS_SHOWN_MAX && (
        <a href={to.groups({ search: source })}>{count(data.length - GROUPS_SHOWN_MAX)} more</a>
      )}
    </nav>
  );
}
