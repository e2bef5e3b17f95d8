// @ts-check
// XMTP apps on the real bindings, and the server that they use as their whole network.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { secp256k1 } from "@noble/curves/secp256k1.js";
import { keccak_256 } from "@noble/hashes/sha3.js";
import * as xmtp from "@xmtp/node-bindings";
import { onBothStores } from "../node/harness.js";

/** @typedef {{ address: string, kill(): Promise<void>, start(): Promise<void> }} Server */

/** An Ethereum account. */
export class Wallet {
  #key = secp256k1.utils.randomSecretKey();

  /** @returns {xmtp.Identifier} */
  get identifier() {
    const hash = keccak_256(secp256k1.getPublicKey(this.#key, false).subarray(1));
    const identifier = `0x${Buffer.from(hash.subarray(12)).toString("hex")}`;
    return { identifier, identifierKind: xmtp.IdentifierKind.Ethereum };
  }

  /** @param {xmtp.SignatureRequestHandle} request */
  async sign(request) {
    const text = await request.signatureText();
    const digest = keccak_256(Buffer.from(`\x19Ethereum Signed Message:\n${Buffer.byteLength(text)}${text}`));
    const [recovery, ...rest] = secp256k1.sign(digest, this.#key, { prehash: false, format: "recovered" });
    await request.addEcdsaSignature(Uint8Array.of(...rest, recovery + 27));
    return request;
  }
}

/**
 * @param {xmtp.Client} client
 * @param {Wallet} wallet
 */
export async function register(client, wallet) {
  const request = await client.createInboxSignatureRequest();
  assert.ok(request);
  await client.registerIdentity(await wallet.sign(request));
  return client;
}

/** The installations of one test. */
class Network {
  #directory;
  /** @type {xmtp.Client[]} */
  #clients = [];

  /**
   * @param {Server} server
   * @param {string} directory
   */
  constructor(server, directory) {
    this.server = server;
    this.#directory = directory;
  }

  /**
   * Registers a new installation of the wallet's inbox, and the inbox too if it is the first.
   * @param {Wallet} wallet
   * @param {string} [authorization]
   */
  async install(wallet = new Wallet(), authorization) {
    return register(await this.open(wallet, authorization), wallet);
  }

  /**
   * A new installation that has looked for its inbox, and is not registered yet.
   * @param {Wallet} wallet
   * @param {string} [authorization]
   */
  async open(wallet, authorization) {
    const backend = new xmtp.BackendBuilder(xmtp.XmtpEnv.Local).setGatewayHost(
      `http://${this.server.address}`,
    );
    if (authorization) {
      const handle = new xmtp.AuthHandle();
      await handle.set({ value: authorization, expiresAtSeconds: 2 ** 40 });
      backend.authHandle(handle);
    }
    const built = await backend.build();
    const { identifier } = wallet;
    const client = await xmtp.createClientWithBackend(
      built,
      { dbPath: join(this.#directory, `${randomUUID()}.db3`) },
      (await xmtp.getInboxIdByIdentity(built, identifier)) ?? xmtp.generateInboxId(identifier),
      identifier,
      xmtp.SyncWorkerMode.Disabled,
      undefined,
      { level: xmtp.LogLevel.Off },
    );
    this.#clients.push(client);
    return client;
  }

  async close() {
    await Promise.allSettled(this.#clients.map((client) => client.close()));
    await rm(this.#directory, { recursive: true });
  }
}

/**
 * Declares a test once for each store, with a new gateway.
 * @param {string} name
 * @param {(network: Network) => Promise<void>} body
 * @param {string[]} flags
 */
export function onANetwork(name, body, flags = []) {
  /** @param {{ server: Server }} rig */
  const run = async ({ server }) => {
    const network = new Network(server, await mkdtemp(join(tmpdir(), "leat-xmtp-")));
    await body(network).finally(() => network.close());
  };
  onBothStores(name, run, ["--xmtp-originator", "100", "--xmtp-gateway", ...flags]);
}

/**
 * The client's own copy of a conversation that it was welcomed to.
 * @param {xmtp.Client} client
 * @param {xmtp.Conversation} conversation
 */
export async function joined(client, conversation) {
  await client.conversations().sync();
  return client.conversations().getConversationById(conversation.id());
}

/**
 * The texts among these messages.
 * @param {xmtp.Message[]} messages
 */
export function textsOf(messages) {
  const texts = messages.filter((message) => message.content.type?.typeId === "text");
  return texts.map((message) => Buffer.from(message.content.content).toString());
}

/**
 * The texts that a member has after `syncs` syncs. One sync fetches at most 100 envelopes.
 * @param {xmtp.Conversation} conversation
 */
export async function read(conversation, syncs = 1) {
  for (let done = 0; done < syncs; done++) {
    await conversation.sync();
  }
  return textsOf(await conversation.listMessages());
}
