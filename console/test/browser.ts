// Declares tests that drive the console in Chromium.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { ADMIN_PASSWORD, launchBrowser, Server } from "./harness";
import { Tab } from "./tab";

const browser = await launchBrowser();
after(() => browser.close());

/** The test also fails if the page throws, breaks its own policy, opens an alert or calls another origin. */
function declare(name: string, hasTls: boolean, body: (tab: Tab) => Promise<void>): void {
  test(`${name} (${hasTls ? "with" : "without"} TLS)`, { timeout: 180_000 }, async (t) => {
    const server = new Server(hasTls);
    const context = await browser.newContext({ ignoreHTTPSErrors: true, timezoneId: "Asia/Kolkata" });
    t.after(() => context.close().finally(() => server.close()));
    await server.start();
    const page = await context.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("console", (message) => /Policy|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().includes(server.url) || faults.push(request.url()));
    const tab = new Tab(server, page);
    try {
      await tab.open("");
      if (hasTls) await tab.logIn("admin", ADMIN_PASSWORD);
      await tab.sees("Ready");
      await body(tab);
    } catch (thrown) {
      t.diagnostic(`${page.url()}\n${await page.locator("body").innerText()}\n${faults.join("\n")}`);
      throw thrown;
    }
    assert.deepEqual(faults, []);
  });
}

export function withoutTls(name: string, body: (tab: Tab) => Promise<void>): void {
  declare(name, false, body);
}

/** The tab starts logged in as the admin. */
export function withTls(name: string, body: (tab: Tab) => Promise<void>): void {
  declare(name, true, body);
}

export function bothWays(name: string, body: (tab: Tab) => Promise<void>): void {
  withoutTls(name, body);
  withTls(name, body);
}
