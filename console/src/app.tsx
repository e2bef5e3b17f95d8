// Asks who is calling, and shows the login or the page that the address names.

import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { api, needsLogin } from "./api";
import { CallerContext } from "./caller";
import { GroupPage } from "./groups/group";
import { GroupsPage } from "./groups/list";
import { IndexEditorPage } from "./indexes/editor";
import { IndexPage } from "./indexes/index";
import { IndexesPage } from "./indexes/list";
import { LoginPage } from "./login";
import { OverviewPage } from "./overview";
import { ProjectionEditorPage } from "./projections/editor";
import { ProjectionsPage } from "./projections/list";
import { ProjectionPage } from "./projections/projection";
import { useQuery } from "./query";
import { type Route, route, to } from "./routes";
import { Shell } from "./shell";
import { useStore } from "./store";
import { CorrelationPage } from "./streams/correlation";
import { EventPage } from "./streams/event";
import { NamesPage } from "./streams/names";
import { SourcePage } from "./streams/source";
import { Page } from "./ui/layout";
import { Empty, Loaded, Notice } from "./ui/states";
import { UsersPage } from "./users";

export function App() {
  return useStore(needsLogin) ? <LoginPage /> : <Console />;
}

function Console() {
  const caller = useQuery(({ signal }) => api.getCaller({}, { signal }), [], 10_000);
  const current = useStore(route);
  if (!caller.data) {
    return (
      <main class="alone">
        <Loaded query={caller}>{() => null}</Loaded>
      </main>
    );
  }
  return (
    <CallerContext.Provider value={caller.data.user}>
      <Shell>
        <Boundary key={JSON.stringify(current.path)}>{pageAt(current)}</Boundary>
      </Shell>
    </CallerContext.Provider>
  );
}

/** Keeps a page that cannot be drawn from taking the navigation with it. */
function Boundary({ children }: { children: ComponentChildren }) {
  const [thrown] = useErrorBoundary();
  return thrown ? <Notice tone="bad">This page cannot be shown: {String(thrown)}</Notice> : children;
}

function pageAt({ path, params }: Route): ComponentChildren {
  const [section, first, second] = path;
  if (section === undefined) return <OverviewPage />;
  if (section === "groups") {
    if (first && second) return <GroupPage source={first} name={second} params={params} />;
    return <GroupsPage params={params} />;
  }
  if (section === "streams" && first) {
    return second ? (
      <EventPage source={first} offset={second} />
    ) : (
      <SourcePage name={first} params={params} />
    );
  }
  if (section === "streams" || section === "categories" || section === "types") {
    return <NamesPage kind={section} params={params} />;
  }
  if (section === "correlations" && first) return <CorrelationPage id={first} params={params} />;
  if (section === "indexes") return first ? <IndexPage name={first} /> : <IndexesPage />;
  if (section === "new-index") return <IndexEditorPage params={params} />;
  if (section === "projections")
    return first ? <ProjectionPage name={first} params={params} /> : <ProjectionsPage />;
  if (section === "projection-editor") return <ProjectionEditorPage params={params} />;
  if (section === "users") return <UsersPage />;
  return (
    <Page title="Not found">
      <Empty title="The console has no page at this address">
        <a href={to.overview()}>Go to the overview</a>
      </Empty>
    </Page>
  );
}
