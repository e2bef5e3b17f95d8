// What surrounds every page: the navigation, the server's state, the user's menu and the keyboard's shortcuts.

import {
  Activity,
  Funnel,
  Keyboard,
  KeyRound,
  LogOut,
  Rows3,
  SunMoon,
  UsersRound,
  Waypoints,
} from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { logOut } from "./api";
import { useCaller } from "./caller";
import { LogContext, useLogWatch } from "./log";
import { go, route, to } from "./routes";
import { useStore } from "./store";
import { Button } from "./ui/button";
import { act, Overlays, showDialog } from "./ui/dialog";
import { Facts } from "./ui/layout";
import { changeOwnPassword } from "./users";

const SECTIONS = [
  { label: "Overview", key: "o", icon: Activity, href: to.overview(), paths: [""] },
  { label: "Groups", key: "g", icon: Waypoints, href: to.groups(), paths: ["groups"] },
  {
    label: "Streams",
    key: "s",
    icon: Rows3,
    href: to.names("streams"),
    paths: ["streams", "categories", "types", "correlations"],
  },
  { label: "Indexes", key: "i", icon: Funnel, href: to.indexes(), paths: ["indexes", "new-index"] },
  { label: "Users", key: "u", icon: UsersRound, href: to.users(), paths: ["users"] },
];

const THEME = "leat-theme";
document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";

/** Going back to the system's theme forgets the choice, so the console follows the system again. */
function switchTheme(): void {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  localStorage.setItem(THEME, style.colorScheme);
}

function showShortcuts(): void {
  const jumps = SECTIONS.map(({ label, key }) => [label, <kbd key={key}>g {key}</kbd>]);
  const others = { "Search on this page": <kbd>/</kbd>, "This list": <kbd>?</kbd> };
  showDialog("Keyboard shortcuts", <Facts of={{ ...Object.fromEntries(jumps), ...others }} />);
}

function useShortcuts(): void {
  useEffect(() => {
    let previous = "";
    const onKey = (event: KeyboardEvent) => {
      const isTyping =
        event.target instanceof Element && event.target.closest("input,textarea,select,dialog");
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      const section = previous === "g" ? SECTIONS.find(({ key }) => key === event.key) : undefined;
      previous = section ? "" : event.key;
      if (section) go(section.href);
      if (event.key === "?") showShortcuts();
      if (event.key === "/") {
        event.preventDefault();
        const search = document.querySelector<HTMLElement>("main input[type=search]");
        if (search) search.focus();
        else go(to.names("streams"));
      }
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}

export function Shell({ children }: { children: ComponentChildren }) {
  const { user, isAdmin } = useCaller();
  const [section = ""] = useStore(route).path;
  const log = useLogWatch();
  useShortcuts();
  return (
    <LogContext.Provider value={log}>
      <div class="shell">
        <header class="sidebar">
          <a class="brand" href={to.overview()}>
            <img src="console/icon.svg" alt="" width={24} height={24} />
            Leat
          </a>
          <nav aria-label="Sections">
            {SECTIONS.filter(({ label }) => label !== "Users" || isAdmin).map(({ icon: Icon, ...item }) => (
              <a key={item.key} href={item.href} aria-current={item.paths.includes(section) && "page"}>
                <Icon size={16} />
                {item.label}
              </a>
            ))}
          </nav>
          <div class="server" title={log.failure?.message}>
            <span class={`dot ${log.failure ? "bad" : log.data ? "good" : "quiet"}`} />
            <span class="clip">
              {log.failure ? "Not ready" : user ? `${user.name} at ${location.host}` : location.host}
            </span>
          </div>
          <div class="tools">
            <Button quiet icon={SunMoon} title="Switch between light and dark" onClick={switchTheme} />
            <Button quiet icon={Keyboard} title="Keyboard shortcuts" class="wide" onClick={showShortcuts} />
            {user && (
              <>
                <Button
                  quiet
                  icon={KeyRound}
                  title="Change password"
                  onClick={() => changeOwnPassword(user)}
                />
                <Button quiet icon={LogOut} title="Log out" onClick={() => act(logOut)} />
              </>
            )}
          </div>
        </header>
        <main>{children}</main>
      </div>
      <Overlays />
    </LogContext.Provider>
  );
}
