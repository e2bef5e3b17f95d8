// Streams, reads and catch-up subscriptions, as the Node.js client sees them.

import assert from "node:assert/strict";
import { once } from "node:events";
import * as kurrent from "@kurrent/kurrentdb-client";
import { eventually, onBothStores, take } from "./harness.js";

const { BACKWARDS, END, NO_STREAM, START, STREAM_STATE } = kurrent;

const event = (type = "Happened") => kurrent.jsonEvent({ type, data: { n: 1 } });
const index = (name) => kurrent.streamNameFilter({ prefixes: [name] });
const labels = async (source, count) =>
  (await take(source, count)).map(({ event }) => `${event.revision}@${event.streamId}`);

onBothStores("an event reads back as it was sent", async ({ client }) => {
  const sent = kurrent.jsonEvent({ type: "Placed", data: { total: 7 }, metadata: { by: "me" } });
  const { position, nextExpectedRevision } = await client.appendToStream("заказ-1", sent);

  const [{ event: read }] = await take(client.readStream("заказ-1"));
  assert.deepEqual(
    [read.id, read.type, read.data, read.metadata],
    [sent.id, "Placed", sent.data, sent.metadata],
  );
  assert.deepEqual([read.position, read.revision], [position, nextExpectedRevision]);
  assert.ok(Math.abs(Date.now() - read.created) < 60_000);
  await assert.rejects(take(client.readStream("missing")), kurrent.StreamNotFoundError);
});

onBothStores("an append whose deadline has passed stores nothing", async ({ client }) => {
  await client.appendToStream("order-1", event());
  await assert.rejects(
    client.appendToStream("order-1", event(), { deadline: -10_000 }),
    kurrent.DeadlineExceededError,
  );
  assert.deepEqual(await labels(client.readStream("order-1")), ["0@order-1"]);
});

onBothStores("appends that share one call succeed and fail apart", async ({ client }) => {
  const first = event();
  const written = await client.appendToStream("order-1", first, { streamState: NO_STREAM });
  await client.tombstoneStream("gone");

  const [retry, conflict, deleted, reserved, huge, fine] = await Promise.allSettled([
    client.appendToStream("order-1", first, { streamState: NO_STREAM }),
    client.appendToStream("order-1", event(), { streamState: 5n }),
    client.appendToStream("gone", event()),
    client.appendToStream("$ce-order", event()),
    client.appendToStream("scan-1", kurrent.binaryEvent({ type: "Scanned", data: new Uint8Array(16 << 20) })),
    client.appendToStream("order-2", event()),
  ]);
  assert.deepEqual(retry.value, written);
  assert.ok(conflict.reason instanceof kurrent.WrongExpectedVersionError);
  assert.deepEqual([conflict.reason.expectedState, conflict.reason.actualState], [5n, 0n]);
  assert.ok(deleted.reason instanceof kurrent.StreamDeletedError);
  assert.match(reserved.reason.message, /cannot be changed/);
  assert.match(huge.reason.message, /limit is 16777216/);
  assert.equal(fine.value.nextExpectedRevision, 0n);
});

onBothStores("an append in many parts is stored whole", async ({ client }) => {
  const events = Array.from({ length: 500 }, () => event());
  const { nextExpectedRevision } = await client.appendToStream("order-1", events, { batchAppendSize: 1_000 });
  assert.equal(nextExpectedRevision, 499n);
  const ids = (await take(client.readStream("order-1"))).map(({ event }) => event.id);
  assert.deepEqual(
    ids,
    events.map(({ id }) => id),
  );
});

onBothStores("filters and indexes choose events", async ({ client }) => {
  await client.appendToStream("order-1", event("Placed"));
  await client.appendToStream("cart-1", event("Filled"));
  await client.setStreamMetadata("cart-1", { maxCount: 5 });

  const filtered = (filter) => labels(client.readAll({ filter }));
  assert.deepEqual(await filtered(kurrent.excludeSystemEvents()), ["0@order-1", "0@cart-1"]);
  assert.deepEqual(await filtered(kurrent.eventTypeFilter({ regex: "^Fill" })), ["0@cart-1"]);
  assert.deepEqual(await filtered(index("$idx-ce-order")), ["0@order-1"]);
  assert.deepEqual(await labels(client.readAll({ direction: BACKWARDS, fromPosition: END, maxCount: 1 })), [
    "0@$$cart-1",
  ]);
});

onBothStores("a subscription goes from history to live", async ({ client }) => {
  await client.appendToStream("order-1", event());
  const subscriptions = [
    client.subscribeToAll({ fromPosition: START }),
    client.subscribeToAll({ fromPosition: START, filter: index("$idx-ce-order") }),
    client.subscribeToStream("order-1"),
    client.subscribeToStream("$ce-order", { resolveLinkTos: true }),
  ];
  const caughtUp = subscriptions.map((subscription) => once(subscription, "caughtUp"));
  const received = subscriptions.map((subscription) => labels(subscription, 2));
  await Promise.all(caughtUp);
  await client.appendToStream("order-1", event());

  for (const events of await Promise.all(received)) {
    assert.deepEqual(events, ["0@order-1", "1@order-1"]);
  }
});

onBothStores("the client carries on after a kill", async ({ server, client }) => {
  const { position } = await client.appendToStream("order-1", event());
  await server.restart();

  const retried = event();
  await eventually(() => client.appendToStream("order-1", retried).catch(() => false));
  assert.deepEqual(await labels(client.subscribeToAll({ fromPosition: position }), 1), ["1@order-1"]);
});

onBothStores("metadata and deletion hide events", async ({ client }) => {
  await client.appendToStream("order-1", [event(), event()]);
  await client.setStreamMetadata("order-1", { truncateBefore: 1 });
  assert.deepEqual((await client.getStreamMetadata("order-1")).metadata, { truncateBefore: 1 });
  assert.deepEqual(await labels(client.readStream("order-1")), ["1@order-1"]);

  await assert.rejects(
    client.deleteStream("order-1", { expectedRevision: 0n }),
    kurrent.WrongExpectedVersionError,
  );
  await client.deleteStream("order-1");
  await assert.rejects(take(client.readStream("order-1")), kurrent.StreamNotFoundError);
  await client.tombstoneStream("order-1");
  await assert.rejects(take(client.readStream("order-1")), kurrent.StreamDeletedError);
});

onBothStores("appends across streams are atomic", async ({ client }) => {
  const request = (streamName, expectedState) => ({ streamName, expectedState, events: [event()] });
  await client.multiStreamAppend([request("a", NO_STREAM), request("b", NO_STREAM)]);
  await assert.rejects(client.multiStreamAppend([request("a", 0n), request("b", 7n)]), {
    streamName: "b",
    actualState: 0n,
  });

  const records = [{ streamName: "c", record: event() }];
  const check = (expectedState) => [{ type: STREAM_STATE, streamName: "a", expectedState }];
  await assert.rejects(client.appendRecords(records, check(3n)), {
    violations: [{ checkIndex: 0, streamName: "a", expectedState: 3n, actualState: 0n }],
  });
  await client.appendRecords(records, check(0n));
  assert.deepEqual(await labels(client.readAll()), ["0@a", "0@b", "0@c"]);
});
