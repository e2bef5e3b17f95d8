// Starts the real server and a real browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { setTimeout } from "node:timers/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { type Browser, chromium } from "playwright-core";
import { ContentType, type Entry } from "../src/generated/leat/v1/events_pb";
import { LeatService } from "../src/generated/leat/v1/service_pb";
import type { SettleSchema } from "../src/generated/leat/v1/subscribe_pb";

export const ADMIN_PASSWORD = "Sécret-42";
const ANNOUNCEMENT = "The console is at ";

export type Verdict = MessageInitShape<typeof SettleSchema>["verdict"];
export const ACK: Verdict = { case: "ack", value: {} };

function setting(name: string): string {
  const value = process.env[name];
  assert.ok(value, `${name} is not set: run this with \`cargo xtask console\``);
  return value;
}

export function launchBrowser(): Promise<Browser> {
  return chromium.launch({ executablePath: setting("LEAT_TEST_CHROMIUM"), args: ["--disable-gpu"] });
}

export async function eventually(what: string, condition: () => Promise<unknown>): Promise<void> {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`);
    await setTimeout(50);
  }
}

/** `data` is sent as it is if it is text or bytes, and otherwise as JSON. */
export function event(stream: string, type: string, data: unknown = {}, metadata?: unknown) {
  const encode = (value: unknown) => Buffer.from(typeof value === "string" ? value : JSON.stringify(value));
  const content =
    data instanceof Uint8Array
      ? { contentType: ContentType.BINARY, data }
      : { contentType: ContentType.JSON, data: encode(data) };
  return { stream, type, ...content, metadata: metadata === undefined ? undefined : encode(metadata) };
}

/** A `leat serve` process on a free loopback port, with an empty SQLite store. */
export class Server {
  url = "";
  /** An admin's, if the server has logins. */
  api!: Client<typeof LeatService>;
  readonly #folder = mkdtempSync(join(tmpdir(), "leat-console-"));
  readonly #hasTls: boolean;
  #store = "sqlite://leat.db";
  #kill?: () => Promise<void>;

  constructor(hasTls = false) {
    this.#hasTls = hasTls;
    if (!hasTls) return;
    const names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=leat ${names} -out tls.crt -keyout tls.key`;
    execFileSync("openssl", request.split(" "), { cwd: this.#folder, stdio: "pipe" });
  }

  /** After `kill`, it starts again on the same port and store. */
  async start(): Promise<this> {
    const login = this.#hasTls ? { LEAT_ADMIN_PASSWORD: ADMIN_PASSWORD } : {};
    const tls = this.#hasTls ? ["--tls-cert=tls.crt", "--tls-key=tls.key"] : [];
    const listen = `--listen=${this.url ? new URL(this.url).host : "127.0.0.1:0"}`;
    const child = this.#run(["serve", `--db=${this.#store}`, listen, ...tls], login);
    const ended = once(child, "exit");
    this.url = "";
    for await (const line of createInterface(child.stdout)) {
      if (line.startsWith(ANNOUNCEMENT)) this.url = line.slice(ANNOUNCEMENT.length);
      if (this.url) break;
    }
    assert.ok(this.url, "the server ended before it listened");

    const ca = this.#hasTls ? readFileSync(join(this.#folder, "tls.crt")) : undefined;
    const sessionManager = new Http2SessionManager(this.url, {}, { ca });
    const asAdmin: Interceptor = (next) => (request) => {
      request.header.set(
        "authorization",
        `Basic ${Buffer.from(`admin:${ADMIN_PASSWORD}`).toString("base64")}`,
      );
      return next(request);
    };
    const transport = createGrpcTransport({ baseUrl: this.url, sessionManager, interceptors: [asAdmin] });
    this.api = createClient(LeatService, transport);
    this.#kill = async () => {
      sessionManager.abort();
      child.kill("SIGKILL");
      await ended;
    };
    return this;
  }

  #run(words: string[], settings: NodeJS.ProcessEnv = {}) {
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("LEAT_"));
    return spawn(setting("LEAT_TEST_BINARY"), words, {
      cwd: this.#folder,
      env: { ...Object.fromEntries(inherited), ...settings, LEAT_LOG: "error" },
      stdio: ["ignore", "pipe", "inherit"],
    });
  }

  /** Copies the store into a new one, leaves that import unfinished, and serves the copy. */
  async restartOnUnfinishedImport(): Promise<void> {
    await this.kill();
    const source = this.#store;
    this.#store = "sqlite://copy.db";
    const child = this.#run(["import", source, `--db=${this.#store}`, "--follow", "--json"]);
    const ended = once(child, "exit");
    for await (const line of createInterface(child.stdout)) {
      if (JSON.parse(line).caught_up) break;
    }
    child.kill("SIGKILL");
    await ended;
    await this.start();
  }

  async append(...events: ReturnType<typeof event>[]): Promise<void> {
    await this.api.append({ batch: { events } });
  }

  /** Runs a consumer until the server ends. It keeps an event for which `judge` gives no verdict. */
  consume(
    group: { source: string; name: string },
    consumerName: string,
    judge: (entry: Entry) => Verdict | undefined,
  ): void {
    const requests = new PassThrough({ objectMode: true });
    const send = (kind: string, value: unknown) => requests.write({ request: { case: kind, value } });
    send("mutate", { id: 1n, adds: [{ kind: { case: "consume", value: { group, consumerName } } }] });
    const run = async () => {
      for await (const { response } of this.api.subscribe(requests)) {
        if (response.case === "ping") send("pong", { nonce: response.value.nonce });
        for (const entry of response.case === "events" ? response.value.entries : []) {
          const verdict = judge(entry);
          if (verdict) send("settle", { ids: [(entry.link ?? entry.event)?.id], verdict });
        }
      }
    };
    // Its call breaks when the server is killed.
    run().catch(() => requests.destroy());
  }

  async kill(): Promise<void> {
    await this.#kill?.();
  }

  async close(): Promise<void> {
    await this.kill();
    rmSync(this.#folder, { recursive: true });
  }
}
