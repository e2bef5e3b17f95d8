// @ts-check

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { eventually } from "../node/harness.js";
import { joined, onANetwork, read, register, textsOf, Wallet } from "./apps.js";

/** @import { Conversation, Message } from "@xmtp/node-bindings" */

/** @param {number} count */
const numbered = (count) => Array.from({ length: count }, (_, number) => `message ${number}`);

onANetwork("an address leads to its inbox from registration until it is revoked", async (network) => {
  const [first, second] = [new Wallet(), new Wallet()];
  const [ann, bob] = [await network.install(first), await network.install()];
  assert.ok(ann.isRegistered());
  assert.equal(await bob.getInboxIdByIdentity(first.identifier), ann.inboxId());
  assert.equal(await bob.getInboxIdByIdentity(second.identifier), null);

  await ann.applySignatureRequest(
    await second.sign(await ann.addIdentifierSignatureRequest(second.identifier)),
  );
  assert.equal(await bob.getInboxIdByIdentity(second.identifier), ann.inboxId());
  await ann.applySignatureRequest(
    await first.sign(await ann.revokeIdentifierSignatureRequest(second.identifier)),
  );
  assert.deepEqual(await bob.canMessage([first.identifier, second.identifier]), {
    [first.identifier.identifier]: true,
    [second.identifier.identifier]: false,
  });
});

onANetwork("a group and a DM carry messages, and an added member reads from then on", async (network) => {
  const [ann, bob, cy] = [await network.install(), await network.install(), await network.install()];
  const dm = await ann.conversations().createDmByIdentity(bob.accountIdentifier);
  await dm.sendText("just us");
  await (await joined(bob, dm)).sendText("indeed");
  assert.deepEqual(await read(dm), ["just us", "indeed"]);

  const group = await ann.conversations().createGroup([bob.inboxId()]);
  await group.sendText("before");
  await group.addMembersByIdentity([cy.accountIdentifier]);
  const cys = await joined(cy, group);
  await cys.sendText("after");
  assert.deepEqual(await read(await joined(bob, group)), ["before", "after"]);
  assert.deepEqual(await read(cys), ["after"]);
  assert.equal((await cys.listMembers()).length, 3);
});

onANetwork("members whose commits race end in one epoch", async (network) => {
  const [ann, bob, cy] = [await network.install(), await network.install(), await network.install()];
  const group = await ann.conversations().createGroup([bob.inboxId(), cy.inboxId()]);
  const copies = [group, await joined(bob, group), await joined(cy, group)];
  for (let round = 0; round < 3; round++) {
    // The SDK tries a commit three times. A member who began an epoch behind could lose all three.
    await Promise.all(copies.map((copy) => copy.sync()));
    await Promise.all(copies.map((copy, member) => copy.updateGroupName(`${round} by ${member}`)));
  }
  for (const [member, copy] of copies.entries()) {
    await copy.sync();
    await copy.sendText(`message ${member}`);
  }
  for (const copy of copies) {
    assert.deepEqual(await read(copy), numbered(3));
  }
  const states = await Promise.all(
    copies.map(async (copy) => `${copy.groupName()} at ${(await copy.debugInfo()).epoch}`),
  );
  assert.match(states[0], /^2 by \d at \d\d$/);
  assert.equal(new Set(states).size, 1, states.join());
});

onANetwork("live streams bring new conversations, and messages across commits", async (network) => {
  const [ann, bob] = [await network.install(), await network.install()];
  /** @type {Conversation[]} */
  const conversations = [];
  /** @type {Message[]} */
  const messages = [];
  const streams = [
    await bob.conversations().stream(
      (error, item) => error ?? conversations.push(item),
      () => {},
    ),
    await bob.conversations().streamAllMessages(
      (error, item) => error ?? messages.push(item),
      () => {},
    ),
  ];
  await Promise.all(streams.map((stream) => stream.waitForReady()));

  const group = await ann.conversations().createGroup([bob.inboxId()]);
  await eventually(() => conversations.length > 0);
  for (const text of numbered(5)) {
    await group.sendText(text);
    await eventually(() => textsOf(messages).includes(text));
    await group.updateGroupName(text);
  }
  assert.deepEqual(
    conversations.map((conversation) => conversation.id()),
    [group.id()],
  );
  assert.deepEqual(textsOf(messages), numbered(5));
  await Promise.all(streams.map((stream) => stream.endAndWait()));
});

onANetwork("a second installation joins its inbox and gets that inbox's new groups", async (network) => {
  const wallet = new Wallet();
  const hasty = await network.open(wallet);
  const phone = await network.install(wallet);
  // It found no inbox, so it would create the same one again.
  await assert.rejects(register(hasty, wallet), /an inbox that exists/);
  const [laptop, bob] = [await network.install(wallet), await network.install()];
  assert.equal(laptop.inboxId(), phone.inboxId());
  assert.equal((await phone.inboxState(true)).installations.length, 2);

  const group = await bob.conversations().createGroup([phone.inboxId()]);
  await group.sendText("to both");
  await (await joined(laptop, group)).sendText("from the laptop");
  assert.deepEqual(await read(await joined(phone, group)), ["to both", "from the laptop"]);
});

onANetwork("a member who was offline for 150 messages and 15 commits gets every message", async (network) => {
  const [ann, bob] = [await network.install(), await network.install()];
  const group = await ann.conversations().createGroup([bob.inboxId()]);
  const bobs = await joined(bob, group);
  for (const [number, text] of numbered(150).entries()) {
    await group.sendText(text);
    if (number % 10 === 9) await group.updateGroupName(text);
  }
  assert.deepEqual(await read(bobs, 3), numbered(150));
  assert.equal(bobs.groupName(), "message 149");
});

onANetwork("a server that is killed midway loses and repeats nothing", async (network) => {
  const [ann, bob] = [await network.install(), await network.install()];
  const group = await ann.conversations().createGroup([bob.inboxId()]);
  const bobs = await joined(bob, group);
  let restarted = Promise.resolve();
  for (const [number, text] of numbered(20).entries()) {
    if (number === 8) restarted = network.server.kill().then(() => network.server.start());
    // The message stays queued in the app's database until it is seen to be published.
    await group.sendText(text, { optimistic: true });
    await eventually(
      () =>
        group.publishMessages().then(
          () => true,
          () => false,
        ),
      60_000,
    );
    if (number % 5 === 4) await group.updateGroupName(text);
  }
  await restarted;
  assert.deepEqual(await read(bobs), numbered(20));

  const cy = await network.install();
  await bobs.addMembersByIdentity([cy.accountIdentifier]);
  await (await joined(cy, group)).sendText("message 20");
  assert.deepEqual(await read(group), numbered(21));
});

const TOKEN = "a-token-of-the-tests";
const secrets = mkdtempSync(join(tmpdir(), "leat-xmtp-"));
writeFileSync(join(secrets, "token"), TOKEN);
after(() => rmSync(secrets, { recursive: true }));

onANetwork(
  "an app publishes only with the gateway's token",
  async (network) => {
    await assert.rejects(network.install(), /the server's token/);
    const ann = await network.install(new Wallet(), `Bearer ${TOKEN}`);
    const bob = await network.install(new Wallet(), `Bearer ${TOKEN}`);
    const dm = await ann.conversations().createDm(bob.inboxId());
    await dm.sendText("hello");
    assert.deepEqual(await read(await joined(bob, dm)), ["hello"]);
  },
  ["--xmtp-token-file", join(secrets, "token")],
);
