// Consumer groups through the Node.js client.

import assert from "node:assert/strict";
import { once } from "node:events";
import {
  jsonEvent,
  persistentSubscriptionToAllSettingsFromDefaults,
  persistentSubscriptionToStreamSettingsFromDefaults,
  streamNameFilter,
} from "@kurrent/kurrentdb-client";
import services from "@kurrent/kurrentdb-client/generated/kurrentdb/protocols/v1/persistentsubscriptions_grpc_pb.js";
import messages from "@kurrent/kurrentdb-client/generated/kurrentdb/protocols/v1/persistentsubscriptions_pb.js";
import shared from "@kurrent/kurrentdb-client/generated/kurrentdb/protocols/v1/shared_pb.js";
import { eventually, onBothStores } from "./harness.js";

const ORDERS = "$idx-ce-order";

async function append(client, ...streams) {
  for (const stream of streams) {
    await client.appendToStream(stream, jsonEvent({ type: "Happened", data: {} }));
  }
}

/** Joins the group, and gives functions that take the next event's label and that leave. */
async function join(client, stream, bufferSize) {
  const subscription = stream
    ? client.subscribeToPersistentSubscriptionToStream(stream, "workers", { bufferSize })
    : client.subscribeToPersistentSubscriptionToAll("workers", { bufferSize });
  await once(subscription, "confirmation");
  const events = subscription[Symbol.asyncIterator]();
  const take = async ({ ack = true } = {}) => {
    const { value } = await events.next();
    if (ack) await subscription.ack(value);
    return `${value.event.revision}@${value.event.streamId}`;
  };
  return { take, leave: () => subscription.unsubscribe() };
}

async function isSaved(client, stream) {
  if (stream) {
    const { stats } = await client.getPersistentSubscriptionToStreamInfo(stream, "workers");
    return stats.lastCheckpointedEventRevision === stats.lastKnownEventRevision;
  }
  const { stats } = await client.getPersistentSubscriptionToAllInfo("workers");
  return stats.lastCheckpointedEventPosition?.commit === stats.lastKnownEventPosition.commit;
}

const ways = {
  prefix: streamNameFilter({ prefixes: [ORDERS] }),
  regex: streamNameFilter({ regex: `^${ORDERS}$` }),
  "stream name": undefined,
};

for (const [way, filter] of Object.entries(ways)) {
  onBothStores(`a group on an index named by ${way} survives a kill`, async ({ server, client }) => {
    await append(client, "order-1", "cart-1", "order-2");
    const stream = filter ? undefined : ORDERS;
    if (stream) {
      const settings = persistentSubscriptionToStreamSettingsFromDefaults({ startFrom: "start" });
      await client.createPersistentSubscriptionToStream(stream, "workers", settings);
    } else {
      const settings = persistentSubscriptionToAllSettingsFromDefaults({ startFrom: "start" });
      await client.createPersistentSubscriptionToAll("workers", settings, { filter });
    }
    const [first, second] = [await join(client, stream, 1), await join(client, stream, 1)];
    assert.deepEqual([await second.take(), await first.take()], ["0@order-2", "0@order-1"]);
    await eventually(() => isSaved(client, stream));
    await append(client, "order-1", "cart-1", "order-2");
    assert.deepEqual([await first.take(), await second.take()].sort(), ["1@order-1", "1@order-2"]);
    await eventually(() => isSaved(client, stream));
    await Promise.all([first.leave(), second.leave()]);

    await append(client, "order-1", "cart-1");
    await server.restart();
    const again = server.client();
    const consumer = await join(again, stream, 10);
    await append(again, "order-2");
    assert.deepEqual([await consumer.take(), await consumer.take()], ["2@order-1", "2@order-2"]);
    await consumer.leave();
  });
}

/** The client cannot name this strategy, so this goes through its generated stub. */
function createOrdered(client, stream) {
  const { CreateReq } = messages;
  const settings = new CreateReq.Settings().setConsumerStrategy("Ordered");
  settings.setMessageTimeoutMs(30_000).setReadBatchSize(20).setHistoryBufferSize(500);
  const options = new CreateReq.Options().setGroupName("workers").setSettings(settings);
  options.setStreamIdentifier(new shared.StreamIdentifier().setStreamName(Buffer.from(stream)));
  const create = (stub) =>
    new Promise((resolve, reject) => {
      stub.create(new CreateReq().setOptions(options), (error) => (error ? reject(error) : resolve()));
    });
  return client.execute(services.PersistentSubscriptionsClient, "createOrdered", create);
}

onBothStores("an Ordered group survives an update built from its info", async ({ client }) => {
  await append(client, "order-1", "order-1", "order-2");
  await createOrdered(client, ORDERS);
  const { settings } = await client.getPersistentSubscriptionToStreamInfo(ORDERS, "workers");
  const update = (change) =>
    client.updatePersistentSubscriptionToStream(ORDERS, "workers", { ...settings, ...change });
  await update({ maxRetryCount: 3 });
  await assert.rejects(update({ consumerStrategyName: "RoundRobin" }), /Ordered/);

  const info = await client.getPersistentSubscriptionToStreamInfo(ORDERS, "workers");
  assert.deepEqual(info.settings, { ...settings, consumerStrategyName: "Pinned", maxRetryCount: 3 });
  const { take, leave } = await join(client, ORDERS, 10);
  assert.deepEqual([await take({ ack: false }), await take({ ack: false })], ["0@order-1", "0@order-2"]);
  await leave();
});
