import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { bothWays, withoutTls } from "./browser";
import { event } from "./harness";

bothWays("a first event is appended, followed live, and erased", async (tab) => {
  const stream = "a/../<b>?#% é";
  await tab.sees("Append your first event");
  await tab.click("Append an event");
  await tab.answer({ Stream: stream, Type: "Opened", Data: "{oops" }, /not JSON/);
  await tab.answer({ Data: '{"id": 9007199254740993}' });
  await tab.click("Opened");
  await tab.page.reload();
  await tab.sees('"id": 9007199254740993');

  await tab.click(stream);
  await tab.click("Follow live");
  await tab.sees("Stop following");
  for (const type of ["Second", "Third"]) {
    await tab.server.append(event(stream, type));
    await tab.sees(type);
  }

  await tab.click("Erase");
  await tab.answer({ "Type the stream's name to confirm": "a" }, /not the stream's name/);
  await tab.answer({ "Type the stream's name to confirm": stream });
  await tab.sees("Erased 3 events");
  await tab.sees("This stream is deleted for good");
});

withoutTls("events are found by name, page, time, text and correlation", async (tab) => {
  const { server, page } = tab;
  const numbered = (n: number) => event("meter-1", "Read", { n: `#${n}#` }, { $correlationId: `c${n}` });
  await server.append(...Array.from({ length: 120 }, (_, n) => numbered(n)));
  await server.append(event("invoice-1", "Billed", {}, { $correlationId: "c7" }));

  await page.keyboard.type("gs");
  await tab.sees("invoice-1");
  await page.keyboard.type("/met");
  await tab.loses("invoice-1");
  await tab.click("Event types");
  await tab.sees("120", tab.row("Read"));
  await tab.click("Categories");
  await tab.click("meter");

  await tab.sees("#119#");
  for (const [button, newest, oldest] of [
    ["Older", 69, 20],
    ["Older", 19, 0],
    ["Newer", 69, 20],
    ["Newest", 119, 70],
    ["Oldest", 49, 0],
  ] as const) {
    await tab.click(button);
    await tab.sees(`#${newest}#`, page.locator("tbody tr").first());
    await tab.sees(`#${oldest}#`, page.locator("tbody tr").last());
  }

  await tab.click("Jump to time");
  await tab.answer({ "Local time": "2999-01-01T05:30" });
  await tab.sees("No events here");
  assert.match(page.url(), /at=2999-01-01T00/);
  await tab.click("Jump to time");
  await tab.answer({ "Local time": "2001-01-01T00:00" });
  await tab.sees("#0#");

  await page.getByLabel("Search events").fill("#7#");
  await page.keyboard.press("Enter");
  await tab.sees(/^1 shown/);
  await tab.click("Read");
  await tab.click("c7");
  await tab.sees("2 events in 2 streams");
  await tab.sees("Billed", page.locator("tbody tr").last());
  await tab.click("Billed");
  await tab.click("c7");
  await tab.sees("2 events in 2 streams");
  await tab.sees("#7#", page.locator("tbody tr").first());
});

withoutTls("metadata is edited, and a stream deleted", async (tab) => {
  const { api } = tab.server;
  await tab.server.append(event("cart-1", "Old"), event("cart-1", "New"));
  await tab.open("streams/cart-1");
  await tab.sees("Old");
  await tab.click("Metadata");
  await tab.answer({ "Most events": "1", "Other keys": '{"owner": 18446744073709551615}' });
  await tab.loses(/^Old$/);
  assert.match(
    (await api.getStreamMetadata({ stream: "cart-1" })).metadata?.customJson ?? "",
    /18446744073709551615/,
  );

  await tab.click("Metadata");
  await tab.sees("Metadata of cart-1");
  await api.setStreamMetadata({ stream: "cart-1", metadata: { maxCount: 5n } });
  await tab.answer({ "Most events": "2" }, /revision/);
  await tab.page.keyboard.press("Escape");

  await tab.click("Delete");
  await tab.answer();
  await tab.sees("No events here");
});

withoutTls("only the start of a huge payload is drawn, and all of it downloads", async (tab) => {
  const { server, page } = tab;
  const binary = new Uint8Array((16 << 20) - 100).map((_, index) => index);
  await server.append(event("blob-1", "Bytes", binary));
  await server.append(event("blob-1", "Numbers", `[${"1,".repeat((8 << 20) - 100)}1]`));
  await tab.open("streams/blob-1");
  await tab.sees(/^1 shown/);
  await tab.click("Numbers");
  await tab.sees("JSON · 16.0 MiB · showing the first 32.0 KiB");
  assert.ok((await page.getByRole("main").innerText()).length < 100_000);

  await tab.open("streams/blob-1/0");
  await tab.sees("00 01 02 03");
  const [download] = await Promise.all([page.waitForEvent("download"), tab.click("Download data")]);
  assert.ok((await readFile(await download.path())).equals(binary));
});

withoutTls("on a phone every page fits, and an outage shows and passes", async (tab) => {
  const { server, page } = tab;
  const stream = `long-${"n".repeat(300)}`;
  await server.append(event(stream, "T".repeat(300), { text: "x".repeat(3000) }));
  await server.api.createGroup({ group: { source: stream, name: "g".repeat(200) } });
  await page.setViewportSize({ width: 375, height: 700 });
  for (const path of [
    "groups",
    `groups/${stream}/${"g".repeat(200)}`,
    `streams/${stream}/0`,
    "streams",
    "",
  ]) {
    await tab.open(path);
    await tab.sees(/ggg|nnn/);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, path);
  }
  await server.kill();
  await tab.sees("Not ready");
  await tab.sees("This is out of date");
  await server.start();
  await tab.loses("This is out of date");
  await tab.sees(/^Ready$/);
});

withoutTls("a name with invisible characters shows them, and is acted on as it is", async (tab) => {
  const stream = "a\u202eb\nc";
  await tab.server.append(event(stream, "First"));
  await tab.open("streams");
  await tab.click("a\\u202eb c");
  await tab.sees("First");
  await tab.click("Append");
  await tab.answer({ Type: "Second", Data: "{}" });
  assert.equal((await tab.server.api.getStream({ stream })).info?.events, 2n);
  await tab.click("Erase");
  await tab.answer({ "Type the stream's name to confirm": "a\\u202eb c" });
  await tab.sees("Erased 2 events");
});
