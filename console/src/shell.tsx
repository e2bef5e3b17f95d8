// What surrounds every page: the navigation, the server's state and the user's menu.

import { Keyboard, KeyRound, LogOut, Search, SunMoon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { logOut } from "./api";
import { useCaller } from "./caller";
import { showFinder } from "./finder";
import { showShortcuts, useShortcuts } from "./keyboard";
import { LogContext, useLogWatch } from "./log";
import { route, to } from "./routes";
import { SECTIONS } from "./sections";
import { useStore } from "./store";
import { Button } from "./ui/button";
import { act, Overlays } from "./ui/dialog";
import { Notice } from "./ui/states";
import { changeOwnPassword } from "./users";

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
          <Button icon={Search} title="Go to a name or an id" class="go-to" onClick={showFinder}>
            <span class="grow wide">Go to…</span>
            <kbd class="wide">Ctrl K</kbd>
          </Button>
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
        <main>
          {log.data?.importing && (
            <Notice tone="info">
              <strong>An import is filling this store.</strong> It can be read, but takes no changes until a
              run of <code>leat import</code> without <code>--follow</code> has finished.
            </Notice>
          )}
          {children}
        </main>
      </div>
      <Overlays />
    </LogContext.Provider>
  );
}
