// The address of every view. They are in the URL's fragment, so the server has one page and sees no names.

import type { GroupName } from "./generated/leat/v1/groups_pb";
import { Store } from "./store";

export type Params = Record<string, string | bigint | undefined>;

export interface Route {
  path: string[];
  params: Record<string, string | undefined>;
}

function address(path: (string | bigint)[], params: Params = {}): string {
  const segments = path.map((segment) => encodeURIComponent(String(segment)).replaceAll("%24", "$"));
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `#/${segments.join("/")}${query && `?${query}`}`;
}

export const to = {
  overview: () => address([]),
  groups: (params?: Params) => address(["groups"], params),
  group: (group?: Pick<GroupName, "source" | "name">, params?: Params) =>
    address(["groups", group?.source ?? "", group?.name ?? ""], params),
  names: (kind: string, params?: Params) => address([kind], params),
  source: (name: string, params?: Params) => address(["streams", name], params),
  event: (source: string, offset: bigint) => address(["streams", source, offset]),
  correlation: (id: string, source: string, near?: bigint) =>
    address(["correlations", id], { in: source, near }),
  indexes: () => address(["indexes"]),
  index: (name: string, params?: Params) => address(["indexes", name], params),
  newIndex: (params?: Params) => address(["new-index"], params),
  projections: () => address(["projections"]),
  projection: (name: string, params?: Params) => address(["projections", name], params),
  projectionEditor: (params?: Params) => address(["projection-editor"], params),
  users: () => address(["users"]),
};

function current(): Route {
  const [, path = "", query] = location.hash.match(/^#\/?([^?]*)\??(.*)$/) ?? [];
  const params = Object.fromEntries(new URLSearchParams(query));
  try {
    return { path: path.split("/").filter(Boolean).map(decodeURIComponent), params };
  } catch {
    return { path: ["malformed"], params };
  }
}

export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

export function go(address: string): void {
  location.hash = address;
}

/** Goes there without a new entry in the browser's history, as while typing. */
export function replace(address: string): void {
  location.replace(address);
}
