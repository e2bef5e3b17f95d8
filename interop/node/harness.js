// Starts the real server for a test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { KurrentDBClient } from "@kurrent/kurrentdb-client";
import pg from "pg";

const LISTENING = "Leat is listening on ";

/** Declares a test once for each store. `body` gets `{ server, client }`, both new. */
export function onBothStores(name, body, flags = []) {
  for (const [kind, createStore] of Object.entries({ sqlite, postgres })) {
    test(`${name} (${kind})`, { timeout: 120_000 }, async (t) => {
      const store = await createStore();
      const server = new Server(store.url, flags);
      t.after(async () => {
        await server.close();
        await store.remove();
      });
      await server.start();
      await body({ server, client: server.client() });
    });
  }
}

/** Waits until `condition` resolves to something true. */
export async function eventually(condition, milliseconds = 30_000) {
  const deadline = Date.now() + milliseconds;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `the condition did not hold within ${milliseconds} ms`);
    await setTimeout(20);
  }
}

/** The first `count` items of a read or subscription, or all of them. */
export async function take(source, count = Infinity) {
  const items = [];
  for await (const item of source) {
    if (items.push(item) === count) break;
  }
  return items;
}

/** A `leat serve` process on a free loopback port, which it keeps across restarts. */
class Server {
  address = "127.0.0.1:0";
  #db;
  #flags;
  #process;
  #ended;
  #clients = [];

  constructor(db, flags) {
    this.#db = db;
    this.#flags = flags;
  }

  /** Another client, which is disposed of when the test ends. */
  client(url = `kurrentdb://${this.address}?tls=false`) {
    const client = KurrentDBClient.connectionString(url);
    this.#clients.push(client);
    return client;
  }

  async start() {
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("LEAT_")));
    const command = ["serve", "--db", this.#db, "--listen", this.address, ...this.#flags];
    this.#process = spawn(setting("LEAT_TEST_BINARY"), command, {
      env,
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#ended = once(this.#process, "exit");
    for await (const line of createInterface(this.#process.stdout)) {
      if (line.startsWith(LISTENING)) {
        this.address = line.slice(LISTENING.length);
        return;
      }
    }
    throw new Error("the server ended before it listened");
  }

  /** Ends it with SIGKILL. */
  async kill() {
    this.#process?.kill("SIGKILL");
    await this.#ended;
  }

  async restart() {
    await this.kill();
    await this.start();
  }

  async close() {
    await Promise.allSettled(this.#clients.map((client) => client.dispose()));
    await this.kill();
  }
}

async function sqlite() {
  const directory = await mkdtemp(join(tmpdir(), "leat-"));
  return { url: `sqlite://${directory}/leat.db`, remove: () => rm(directory, { recursive: true }) };
}

async function postgres() {
  const name = `leat_test_${randomUUID().replaceAll("-", "")}`;
  await administer(`CREATE DATABASE ${name} TEMPLATE template0`);
  const url = new URL(setting("LEAT_TEST_POSTGRES_URL"));
  url.pathname = name;
  return { url: url.href, remove: () => administer(`DROP DATABASE ${name} WITH (FORCE)`) };
}

async function administer(sql) {
  const connection = new pg.Client(setting("LEAT_TEST_POSTGRES_URL"));
  await connection.connect();
  await connection.query(sql).finally(() => connection.end());
}

function setting(name) {
  assert.ok(process.env[name], `${name} is not set: run these tests with \`cargo xtask interop\``);
  return process.env[name];
}
