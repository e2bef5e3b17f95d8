import assert from "node:assert/strict";
import { Strategy } from "../src/generated/leat/v1/groups_pb";
import { bothWays, withoutTls } from "./browser";
import { ACK, event, eventually } from "./harness";

const MARKUP = '<img src=x onerror="alert(1)">';

bothWays("the event that blocks a group is found with its reason, and skipped", async (tab) => {
  const { server } = tab;
  const group = { source: "$idx-ce-order", name: `billing/${MARKUP}` };
  const minute = { seconds: 60n };
  const settings = { strategy: Strategy.ORDERED, backoff: { first: minute, longest: minute } };
  await server.append(event("order-1", "Placed", { note: MARKUP }), event("order-1", "Paid"));
  await server.api.createGroup({ group, settings });
  const seen: string[] = [];
  server.consume(group, "worker-7", ({ event }) => {
    seen.push(event?.type ?? "");
    return event?.type === "Placed" ? { case: "retry", value: `declined ${MARKUP}` } : ACK;
  });

  await tab.click("Groups");
  await tab.click(group.name);
  const oldest = tab.page.getByRole("region", { name: "Oldest unfinished event" });
  for (const text of ["order-1@0", `declined ${MARKUP}`, '"note"']) await tab.sees(text, oldest);
  await tab.sees("worker-7");
  await tab.page.reload();
  await tab.click("Skip", oldest);
  await tab.answer();
  await eventually("the next event is delivered", async () => seen.length === 2);
  assert.deepEqual(seen, ["Placed", "Paid"]);
  await tab.sees("Keeping up");
});

bothWays("parked events show on the overview, and are replayed or discarded", async (tab) => {
  const { server } = tab;
  const group = { source: "order-1", name: "mail" };
  await server.append(event("order-1", "First"), event("order-1", "Second"));
  await server.api.createGroup({ group });
  const handled: string[] = [];
  let isMended = false;
  server.consume(group, "mailer", ({ event }) => {
    if (!isMended) return { case: "park", value: `no template for ${event?.type}` };
    handled.push(event?.type ?? "");
    return ACK;
  });

  await tab.sees("2 parked");
  for (const text of ["order-1@0", "no template for First"]) await tab.sees(text);
  await tab.click("mail");
  await tab.click("Discard", tab.row("no template for First"));
  await tab.answer();
  await tab.loses("no template for First");
  isMended = true;
  await tab.click("Replay all");
  await tab.loses("Parked events");
  await eventually("the replay arrives", async () => handled.length > 0);
  assert.deepEqual(handled, ["Second"]);
});

withoutTls("a group is created, edited, paused, moved and deleted", async (tab) => {
  const { server } = tab;
  const group = { source: "order-1", name: "audit" };
  const info = async () => (await server.api.getGroup({ group })).info;
  await server.append(event("order-1", "A"), event("order-1", "B"), event("order-1", "C"));

  await tab.open("groups");
  await tab.sees("No groups yet");
  await tab.click("New group");
  await tab.answer({ Name: "audit", Source: "order-1", Retries: "many" }, /not a whole number/);
  await tab.answer({ Retries: "3", Strategy: "Ordered" });
  await tab.sees("No consumers");

  await tab.click("Edit");
  await tab.answer({ "Ack timeout (s)": "2.5" });
  const { ackTimeout, maxRetries, strategy, holdOnPark } = (await info())?.settings ?? {};
  assert.deepEqual([ackTimeout?.seconds, ackTimeout?.nanos], [2n, 500_000_000]);
  assert.deepEqual([maxRetries, strategy, holdOnPark], [3, Strategy.ORDERED, true]);

  await tab.click("Seek");
  await tab.answer({ "Go to": "A revision or position", "Revision or position": "2" });
  await eventually("one event is left", async () => (await info())?.lag?.events === 1n);
  await tab.sees("order-1@2");
  await tab.click("Park");
  await tab.answer({ Reason: "for Monday" });
  await tab.sees("for Monday");

  await tab.click("Pause");
  await tab.sees("Nothing is delivered until it is resumed");
  await tab.click("Resume");
  await eventually("it is resumed", async () => (await info())?.paused === false);

  await tab.click("Delete");
  await tab.answer();
  await tab.sees("No groups yet");
});
