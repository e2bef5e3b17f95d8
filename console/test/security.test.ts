import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { withoutTls, withTls } from "./browser";
import { event } from "./harness";

withTls("a user sees what the API allows, until the password changes", async (tab) => {
  const { server, page } = tab;
  await server.append(event("open-1", "Public"), event("vault-1", "Secret"));
  await server.api.setStreamMetadata({ stream: "vault-1", metadata: { customJson: '{"$acl": {"$r": []}}' } });
  for (const source of ["open-1", "vault-1"]) {
    await server.api.createGroup({ group: { source, name: `on-${source}` } });
  }
  await tab.click("Users");
  await tab.click("New user");
  await tab.answer({ "User name": "ann", "New password": "first", "Repeat it": "typo" }, /differ/);
  await tab.answer({ "Repeat it": "first", Groups: "billing" });
  await tab.sees("billing", tab.row("ann"));

  await tab.click("Log out");
  await tab.sees("Log in to Leat");
  assert.deepEqual(await page.context().cookies(), []);
  await tab.open("streams");
  await tab.logIn("ann", "wrong");
  await tab.sees("password is wrong");
  await tab.logIn("ann", "first");
  await tab.sees("open-1");
  assert.equal(await page.getByText("vault-1").count(), 0);
  assert.equal(await tab.control("Users").count(), 0);
  assert.equal(
    await page.evaluate(() => document.cookie + localStorage.length + sessionStorage.length),
    "00",
  );

  await tab.open("streams/vault-1");
  await tab.sees("may not read 'vault-1'");
  await tab.open("users");
  await tab.sees("may not manage users");
  await tab.open("groups/open-1/on-open-1");
  await tab.sees("open-1@0");
  assert.equal(await tab.control("Skip").count(), 0);

  await tab.click("Change password");
  await tab.answer({ "Current password": "first", "New password": "second", "Repeat it": "second" });
  await tab.logIn("ann", "second");
  await tab.sees("open-1@0");
  await server.api.setPassword({ name: "ann", password: "third" });
  await tab.sees("Log in to Leat");
});

withoutTls("another origin's page can link to the console, but neither frame it nor call it", async (tab) => {
  const { server } = tab;
  const other = createServer((_, response) => {
    response.setHeader("content-type", "text/html");
    response.end(`<a href="${server.url}#/groups">console</a><iframe src="${server.url}"></iframe>`);
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  other.unref();
  const page = await tab.page.context().newPage();
  await page.goto(`http://127.0.0.1:${(other.address() as AddressInfo).port}/`);
  assert.notEqual(page.frames()[1]?.url(), server.url);

  // Such a request needs no preflight. Its answer is hidden from the page, but it would take effect.
  const url = `${server.url}leat.v1.LeatService/StartScavenge`;
  const [response] = await Promise.all([
    page.waitForResponse(url),
    page.evaluate((url) => void navigator.sendBeacon(url, "{}"), url),
  ]);
  assert.equal(response.status(), 403);

  await page.getByText("console").click();
  await page.getByText("No groups yet").waitFor();
});
