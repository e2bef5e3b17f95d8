import assert from "node:assert/strict";
import { bothWays } from "./browser";
import { event } from "./harness";

const script = (price: string) => `fromCategory("order").foreachStream().when({
  $init: () => 0,
  Added(total, event) { log("<b>" + event.streamId); return total + ${price}; },
})`;

bothWays("a projection is tried, created, mended after a fault and deleted", async (tab) => {
  const { server } = tab;
  await server.append(event("order-1", "Added", { item: { price: 42 } }), event("order-2", "Added", {}));

  await tab.click("Projections");
  await tab.sees("$by_category");
  await tab.click("New projection");
  await tab.fill({ Name: "totals", Script: script("event.data.item.price") });
  await tab.click("Try on real events");
  await tab.sees("42", tab.row("order-1"));
  await tab.sees("<b>order-1");
  assert.equal((await server.api.listProjections({})).projections.length, 5);

  await tab.click("Create projection");
  await tab.sees("Faulted");
  await tab.sees(/\(line 3\), on event order-2@0/, tab.page.getByRole("alert"));
  await tab.click("Edit");
  await tab.fill({ Script: script("(event.data.item?.price ?? 77)") });
  await tab.click("Update projection");
  await tab.sees("77", tab.row("order-2"));

  await tab.click("Disable");
  await tab.click("Delete");
  await tab.answer();
  await tab.sees("Deleted totals");
});
