import assert from "node:assert/strict";
import { bothWays, withoutTls } from "./browser";
import { event } from "./harness";

bothWays("an index is tried, created, looked up in and deleted", async (tab) => {
  const { server } = tab;
  const placed = (id: number, data: unknown) => event(`order-${id}`, "Placed", data);
  await server.append(placed(1, { to: { city: 'A;"B' } }), placed(2, { to: { city: "C" } }), placed(3, {}));
  await server.append(event("cart-1", "Opened"));

  await tab.click("Indexes");
  await tab.click("New index");
  await tab.fill({ Name: "cities", Filter: "r => (" });
  await tab.click("Try on recent events");
  await tab.sees(/filter/, tab.page.getByRole("alert"));
  await tab.click("Add a field");
  await tab.fill({
    Filter: "r => r.schema.name == 'Placed'",
    Field: "city",
    Selector: "r => r.value.to.city",
  });
  await tab.click("Try on recent events");
  await tab.sees("3 of 4 events included, 1 with failures");
  await tab.sees(/^C$/, tab.row("order-2@0"));
  await tab.sees("TypeError", tab.row("order-3@0"));
  assert.deepEqual((await server.api.listIndexes({})).indexes, []);

  await tab.click("Create index");
  await tab.sees("Is included", tab.row("order-3@0"));
  await tab.fill({ city: 'A;"B' });
  await tab.click("Look up");
  await tab.sees("order-1");
  await tab.sees(/^1 shown/);

  await server.api.createGroup({ group: { source: "$idx-user-cities:city=C", name: "couriers" } });
  await tab.click("cities");
  await tab.click("Stop");
  await tab.answer();
  await tab.click("Start");
  await tab.sees("Started cities");
  await tab.click("Delete");
  await tab.sees(/also deletes 1 group.*couriers/);
  await tab.answer();
  await tab.sees("No indexes yet");
});

withoutTls("an index that is halted shows on the overview with its event, which is skipped", async (tab) => {
  const { server } = tab;
  await server.append(event("order-1", "Huge"), event("order-2", "Placed"));
  const filter = "r => r.schema.name != 'Huge' || new ArrayBuffer(2 ** 30) != null";
  await server.api.createIndex({ name: "greedy", definition: { filter } });
  for (const text of ["Halted", "order-1@0", "Halts the index"]) await tab.sees(text);
  await tab.click("greedy");
  await tab.click("Skip the event");
  await tab.answer();
  await tab.click("Events");
  await tab.sees("order-2");
  await tab.sees(/^1 shown/);
});
