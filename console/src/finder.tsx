// Goes to anything by its name, or by an id pasted from a log line.

import { Funnel, type LucideIcon, Rows3, ScrollText, Search, Waypoints } from "lucide-preact";
import { useState } from "preact/hooks";
import { api } from "./api";
import { plural } from "./format";
import { useQuery } from "./query";
import { go, to } from "./routes";
import { sourceOfName } from "./streams/names";
import { closeDialog, showDialog } from "./ui/dialog";
import { Notice, sentence } from "./ui/states";

const EACH_KIND_MAX = 4;
const UUID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i;

interface Place {
  icon: LucideIcon;
  name: string;
  note: string;
  href: string;
}

export function showFinder(): void {
  showDialog("Go to", <Finder />);
}

async function groupsAndIndexes(options: { signal: AbortSignal }): Promise<Place[]> {
  const [{ groups }, { indexes }] = await Promise.all([
    api.listGroups({}, options),
    api.listIndexes({}, options),
  ]);
  return [
    ...groups.map(({ group }) => ({
      icon: Waypoints,
      name: group?.name ?? "",
      note: `Group on ${group?.source}`,
      href: to.group(group),
    })),
    ...indexes.map(({ name }) => ({ icon: Funnel, name, note: "Index", href: to.index(name) })),
  ];
}

async function namesStartingWith(prefix: string, options: { signal: AbortSignal }): Promise<Place[]> {
  if (!prefix) return [];
  const request = { prefix, limit: EACH_KIND_MAX };
  const [{ categories }, { types }, { streams }] = await Promise.all([
    api.listCategories(request, options),
    api.listEventTypes(request, options),
    api.listStreams(request, options),
  ]);
  const place = (kind: string, { name, events }: { name: string; events: bigint }, source: string) => ({
    icon: Rows3,
    name,
    note: `${kind}, ${plural(events, "event")}`,
    href: to.source(source),
  });
  return [
    ...categories.map((found) => place("Category", found, sourceOfName("categories", found.name))),
    ...types.map((found) => place("Event type", found, sourceOfName("types", found.name))),
    ...streams.map((found) => place("Stream", found, found.name)),
  ];
}

/** What the text could be, whether or not anything has that name. */
function guesses(name: string): Place[] {
  const [, stream, revision] = name.match(/^(.+)@(\d+)$/s) ?? [];
  const guess = (note: string, href: string, icon = Search) => ({ icon, name, note, href });
  return [
    stream && revision ? [guess("Event", to.event(stream, BigInt(revision)), ScrollText)] : [],
    name.startsWith("$") ? [guess("Source", to.source(name), Rows3)] : [],
    UUID.test(name) ? [guess("Find the event with this id", to.source("$idx-all", { id: name }))] : [],
    guess("Find events with this correlation id", to.correlation(name, "$idx-all")),
    guess("Find events with this text", to.source("$idx-all", { contains: name })),
  ].flat();
}

function Finder() {
  const [typed, setTyped] = useState("");
  const [chosen, setChosen] = useState(0);
  const text = typed.trim();
  const known = useQuery(groupsAndIndexes, []);
  const named = useQuery((options) => namesStartingWith(text, options), [text]);
  const matching = (known.data ?? []).filter(({ name }) => name.toLowerCase().includes(text.toLowerCase()));
  const failure = known.failure ?? named.failure;
  // Guesses wait for the names, so that Enter does not take one while a better answer is on its way.
  const isSettled = failure || (known.data && named.data);
  const closeness = ({ name }: Place) => Number(name === text) + Number(name.startsWith(text));
  const closestFirst = (some: Place[]) => some.toSorted((a, b) => closeness(b) - closeness(a));
  const found = closestFirst([...closestFirst(matching).slice(0, 2 * EACH_KIND_MAX), ...(named.data ?? [])]);
  const places = text && isSettled ? [...found, ...guesses(text)] : found;
  const open = (place?: Place) => {
    if (!place) return;
    closeDialog();
    go(place.href);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowDown: 1, ArrowUp: places.length - 1 }[event.key];
    if (step === undefined && event.key !== "Enter") return;
    event.preventDefault();
    if (step === undefined) open(places[chosen]);
    else setChosen((chosen + step) % Math.max(places.length, 1));
  };
  return (
    <div class="finder">
      <label class="search">
        <Search size={15} />
        <input
          type="text"
          role="combobox"
          aria-label="Name or id"
          aria-expanded
          aria-controls="places"
          aria-activedescendant={`place-${chosen}`}
          placeholder="A group, index, stream, type, stream@revision or id"
          spellcheck={false}
          autocapitalize="off"
          autocomplete="off"
          value={typed}
          onKeyDown={onKeyDown}
          onInput={(event) => {
            setTyped(event.currentTarget.value);
            setChosen(0);
          }}
        />
      </label>
      {failure && <Notice tone="bad">{sentence(failure.message)}</Notice>}
      <div id="places" role="listbox" aria-label="Places">
        {places.map(({ icon: Icon, name, note, href }, index) => (
          <a
            key={href + note}
            id={`place-${index}`}
            role="option"
            aria-selected={index === chosen}
            tabIndex={-1}
            href={href}
            onClick={closeDialog}
            ref={(element) => void (index === chosen && element?.scrollIntoView({ block: "nearest" }))}
          >
            <Icon size={15} />
            <span class="clip grow">{name}</span>
            <span class="clip muted">{note}</span>
          </a>
        ))}
      </div>
    </div>
  );
}
