// The keyboard's shortcuts. None of them changes anything on the server.

import { useEffect } from "preact/hooks";
import { showFinder } from "./finder";
import { go } from "./routes";
import { SECTIONS } from "./sections";
import { showDialog } from "./ui/dialog";
import { Facts } from "./ui/layout";

const ROWS = "main tbody tr:not(.detail), main .attention li";

export function showShortcuts(): void {
  const keys = [
    ["Go to a name or an id", "Ctrl K"],
    ...SECTIONS.map(({ label, key }) => [label, `g ${key}`]),
    ["Search on this page", "/"],
    ["Next row, previous row", "j k"],
    ["Show the row's data", "x"],
    ["Previous page, next page", "[ ]"],
    ["This list", "?"],
  ];
  const facts = keys.map(([label, key]) => [label, <kbd key={key}>{key}</kbd>]);
  showDialog("Keyboard shortcuts", <Facts of={Object.fromEntries(facts)} />);
}

function focusedRow(): Element | null | undefined {
  return document.activeElement?.closest(ROWS);
}

function moveFocus(step: 1 | -1): void {
  const links = Array.from(document.querySelectorAll(ROWS), (row) => row.querySelector("a"))
    .filter((link) => link !== null)
    .filter((link) => link.checkVisibility());
  const current = links.findIndex((link) => focusedRow()?.contains(link));
  links[Math.max(0, current + step)]?.focus();
}

function search(): void {
  const box = document.querySelector<HTMLElement>("main input[type=search]");
  if (box) box.focus();
  else showFinder();
}

const press = (key: string) => () =>
  document.querySelector<HTMLElement>(`main [aria-keyshortcuts="${key}"]`)?.click();

const ACTIONS = new Map<string, () => void>([
  ["?", showShortcuts],
  ["/", search],
  ["j", () => moveFocus(1)],
  ["k", () => moveFocus(-1)],
  ["x", () => focusedRow()?.querySelector<HTMLElement>(".opener button")?.click()],
  ["[", press("[")],
  ["]", press("]")],
]);

export function useShortcuts(): void {
  useEffect(() => {
    let previous = "";
    const actionFor = ({ key, target, ctrlKey, metaKey, altKey }: KeyboardEvent) => {
      if (document.querySelector("dialog")) return undefined;
      if (ctrlKey || metaKey) return key === "k" ? showFinder : undefined;
      if (target instanceof HTMLElement && target.closest("input,textarea,select")) {
        return key === "Escape" ? () => target.blur() : undefined;
      }
      if (altKey) return undefined;
      const section = previous === "g" ? SECTIONS.find((section) => section.key === key) : undefined;
      previous = section ? "" : key;
      return section ? () => go(section.href) : ACTIONS.get(key);
    };
    const onKey = (event: KeyboardEvent) => {
      const action = actionFor(event);
      if (action) event.preventDefault();
      action?.();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}
