// Projections through the Node.js client.

import assert from "node:assert/strict";
import { ABORTED, FAULTED, jsonEvent, NotFoundError, RUNNING } from "@kurrent/kurrentdb-client";
import { eventually, onBothStores } from "./harness.js";

const COUNT = "fromStream('cart').when({ $init: () => 0, Added: (count) => count + 1 })";

onBothStores("a projection's status has settled when a command returns", async ({ client }) => {
  const status = async (name) => (await client.getProjectionStatus(name)).projectionStatus;
  await client.createProjection("count", COUNT);
  assert.equal(await status("count"), RUNNING);
  await client.appendToStream("cart", jsonEvent({ type: "Added", data: {} }));
  await eventually(async () => (await client.getProjectionResult("count")) === 1);

  await client.abortProjection("count");
  assert.equal(await status("count"), ABORTED);
  await client.updateProjection("count", "(");
  assert.equal(await status("count"), FAULTED);
  await assert.rejects(status("other"), NotFoundError);
});
