// A made-up shop on a bad afternoon: data and consumers that give every screen something to show.

import { randomUUID } from "node:crypto";
import { Strategy } from "../src/generated/leat/v1/groups_pb";
import { FieldType } from "../src/generated/leat/v1/indexes_pb";
import { ACK, event, type Server } from "./harness";

const FIRST_ORDER = 48_100;
const PLACES = [
  ["NL", "Utrecht"],
  ["DE", "Leipzig"],
  ["FR", "Nantes"],
  ["SE", "Malmö"],
  ["PT", "Porto"],
] as const;

function orderEvents(number: number) {
  const [country, city] = PLACES[number % PLACES.length] ?? [];
  const [order, customer] = [`order-${number}`, `customer-${1000 + ((number * 37) % 400)}`];
  const total = 12 + ((number * 7919) % 24_000) / 100;
  const metadata = { $correlationId: randomUUID(), source: "checkout" };
  const shipTo = number % 211 === 0 ? undefined : { country, city };
  const items = [{ sku: `TEA-${100 + (number % 60)}`, quantity: 1 + (number % 3) }];
  const currency = number === FIRST_ORDER + 640 ? "XTS" : "EUR";
  return [
    event(`cart-${number}`, "CartCheckedOut", { customer, items }, metadata),
    event(
      order,
      "OrderPlaced",
      { customer, total: Number(total.toFixed(2)), currency, items, shipTo },
      metadata,
    ),
    event(`payment-${number}`, "PaymentCaptured", { order, method: "card" }, metadata),
    event(order, "OrderShipped", { carrier: "post", parcel: `3S${number * 131}` }, metadata),
    event(customer, "PointsEarned", { order, points: Math.floor(total) }, metadata),
  ];
}

/** Returns the function that stops new orders. */
export async function openShop(server: Server): Promise<() => void> {
  const { api } = server;
  let next = FIRST_ORDER;
  const order = (count: number) =>
    server.append(...Array.from({ length: count }, () => orderEvents(next++)).flat());
  await order(700);

  const isPlaced = 'r => r.schema.name == "OrderPlaced"';
  const country = { name: "country", selector: "r => r.value.shipTo.country", type: FieldType.STRING };
  const customer = { name: "customer", selector: "r => r.value.customer", type: FieldType.STRING };
  await api.createIndex({
    name: "orders-by-country",
    definition: { filter: isPlaced, fields: [country, customer] },
  });
  await api.createIndex({
    name: "large-orders",
    definition: { filter: `${isPlaced} && r.value.total > 200` },
  });

  const join = async (
    source: string,
    name: string,
    consumers: number,
    judge: Parameters<Server["consume"]>[2],
  ) => {
    const backoff = { first: { seconds: 2n }, longest: { seconds: 30n } };
    const strategy = name === "invoicing" ? Strategy.ORDERED : Strategy.ROUND_ROBIN;
    await api.createGroup({ group: { source, name }, settings: { strategy, backoff } });
    for (let n = 1; n <= consumers; n++) server.consume({ source, name }, `${name}-${n}`, judge);
  };
  await join("$idx-ce-order", "invoicing", 3, ({ event }) =>
    Buffer.from(event?.data ?? []).includes("XTS")
      ? { case: "retry", value: "No exchange rate for currency XTS" }
      : ACK,
  );
  await join("$idx-et-OrderShipped", "shipping-emails", 2, ({ offset }) =>
    offset % 601n === 0n || offset % 499n === 0n
      ? { case: "park", value: "SMTP 550: mailbox unavailable" }
      : ACK,
  );
  await join("$idx-ce-payment", "warehouse-export", 0, () => ACK);
  await join("$idx-ce-customer", "loyalty", 2, () => ACK);
  await join("$idx-user-large-orders", "fraud-review", 1, () => ACK);

  // Orders come in waves. The last may meet a server that has stopped.
  const wave = () => 3 + Math.round(Math.sin(Date.now() / 4000) + Math.random());
  const timer = setInterval(() => order(wave()).catch(() => clearInterval(timer)), 400);
  return () => clearInterval(timer);
}
