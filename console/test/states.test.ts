// States of the server that the console must explain.

import type { DescMessage, MessageInitShape } from "@bufbuild/protobuf";
import { create, toBinary } from "@bufbuild/protobuf";
import { ListGroupsResponseSchema } from "../src/generated/leat/v1/groups_pb";
import { ListNodesResponseSchema } from "../src/generated/leat/v1/operations_pb";
import { withoutTls } from "./browser";
import { event } from "./harness";
import type { Tab } from "./tab";

function frame(flags: number, content: Uint8Array): Buffer {
  const head = Buffer.from([flags, 0, 0, 0, 0]);
  head.writeUInt32BE(content.length, 1);
  return Buffer.concat([head, content]);
}

/** Answers a method in the server's place. */
async function answer<D extends DescMessage>(
  tab: Tab,
  method: string,
  schema: D,
  response: MessageInitShape<D>,
) {
  const message = frame(0, toBinary(schema, create(schema, response)));
  const body = Buffer.concat([message, frame(0x80, Buffer.from("grpc-status: 0\r\n"))]);
  await tab.page.route(`**/${method}`, (route) =>
    route.fulfill({ contentType: "application/grpc-web+proto", body }),
  );
}

// That a real partition gives these answers is tested in tests/src/cluster/partitions.rs.
withoutTls("a withdrawn node and its unreachable group show, with exact figures", async (tab) => {
  await answer(tab, "ListNodes", ListNodesResponseSchema, {
    nodes: [
      { id: "a", address: "a:2113", alive: true, answering: true },
      { id: "b", address: "b:2113", alive: true, withdrawn: true },
    ],
  });
  const lag = { events: 2n ** 64n - 1n, age: { seconds: 90n } };
  await answer(tab, "ListGroups", ListGroupsResponseSchema, {
    groups: [
      { group: { source: "s", name: "billing" }, lag, unreachable: true, trouble: "b:2113 timed out" },
    ],
  });
  await tab.page.reload();
  await tab.sees("Withdrawn", tab.row("b:2113"));
  for (const text of ["Degraded", "1 of 2 nodes", "Unreachable", "b:2113 timed out"]) await tab.sees(text);
  await tab.click("Groups");
  await tab.sees("18,446,744,073,709,551,615", tab.row("billing"));
});

withoutTls("a store under import says so, can be read, and refuses changes", async (tab) => {
  await tab.server.append(event("order-1", "Placed"));
  await tab.server.restartOnUnfinishedImport();
  await tab.open("streams/order-1");
  await tab.sees("An import is filling this store");
  await tab.sees("Placed");
  await tab.click("Append");
  await tab.answer({ Type: "Paid", Data: "{}" }, /takes no changes/);
});
