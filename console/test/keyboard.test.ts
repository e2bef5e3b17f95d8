import assert from "node:assert/strict";
import { withoutTls } from "./browser";
import { event } from "./harness";

withoutTls("the keyboard alone finds a stream, pages through it, and opens events", async (tab) => {
  const { server, page } = tab;
  await server.append(...Array.from({ length: 60 }, (_, n) => event("meter-1", "Read", { n: `#${n}#` })));
  await server.api.createGroup({ group: { source: "meter-1", name: "meter-1-audit" } });
  const goTo = async (text: string, first: string) => {
    await page.keyboard.press("Control+k");
    await page.getByRole("combobox", { name: "Name or id" }).waitFor();
    await page.keyboard.insertText(text);
    await tab.sees(first, page.getByRole("option", { selected: true }));
    await page.keyboard.press("Enter");
  };

  await goTo("meter-1", "Stream, 60 events");
  await tab.sees("#59#");
  await page.keyboard.press("]");
  await tab.loses("#59#");
  await tab.sees("#9#");
  await page.keyboard.type("jjjkx");
  await tab.sees('"n": "#8#"');
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "The next event of its stream" }).waitFor();
  await page.keyboard.press("]");
  await tab.sees('"n": "#9#"');

  await goTo("meter-1@42", "Event");
  await tab.sees('"n": "#42#"');
  await goTo(await page.getByText(/^[0-9a-f-]{36}$/).innerText(), "Find the event with this id");
  await tab.sees(/^1 shown/);
  await tab.sees("#42#");

  await goTo("AUDIT", "Group on meter-1");
  await tab.control("Skip").press("Enter");
  await tab.sees("Skip meter-1@0?");
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await page.locator(":focus").innerText(), "Skip");
});
