// Takes a picture of every screen, in light, in dark and on a phone, into the folder given as the argument.

import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { ADMIN_PASSWORD, launchBrowser, Server } from "./harness";
import { openShop } from "./shop";
import { Tab } from "./tab";

const LOOKS = {
  light: { colorScheme: "light", viewport: { width: 1280, height: 800 } },
  dark: { colorScheme: "dark", viewport: { width: 1280, height: 800 } },
  phone: { colorScheme: "light", viewport: { width: 390, height: 800 } },
} as const;
/** Long enough for the charts to fill, and for a group to fall behind. */
const CHART_MS = 30_000;

const [folder = "."] = process.argv.slice(2);
const browser = await launchBrowser();
const server = await new Server(true).start();
try {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  const tab = new Tab(server, page);
  const shoot = async (name: string) => {
    // A page can start more calls once its first have ended.
    for (const pauseMs of [300, 1500]) {
      await setTimeout(pauseMs);
      await page.locator(".loading, .progress").first().waitFor({ state: "detached" });
    }
    for (const [look, { colorScheme, viewport }] of Object.entries(LOOKS)) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(viewport);
      await page.screenshot({ path: join(folder, `${name}-${look}.png`), fullPage: true });
    }
    await page.setViewportSize(LOOKS.light.viewport);
  };
  const visit = async (name: string, path: string, ...buttons: string[]) => {
    await tab.open(path);
    for (const button of buttons) await tab.click(button);
    await shoot(name);
  };

  await visit("login", "");
  await tab.logIn("admin", ADMIN_PASSWORD);
  await tab.sees("Append your first event");
  await shoot("empty");

  const closeShop = await openShop(server);
  await server.api.createUser({
    name: "invoicing",
    password: "unused",
    fullName: "Invoicing service",
    groups: ["billing"],
  });
  await server.api.createUser({
    name: "oncall",
    password: "unused",
    fullName: "On call",
    groups: ["$ops", "billing"],
  });
  await tab.open("groups/$idx-ce-order/invoicing");
  await page.reload();
  await setTimeout(CHART_MS);
  await shoot("group");
  await visit("overview", "");
  await tab.click("Go to a name or an id");
  await page.keyboard.type("order");
  await shoot("go-to");
  await visit("groups", "groups");
  await visit("new-group", "groups", "New group");
  await visit("parked", "groups/$idx-et-OrderShipped/shipping-emails", "Details");
  await visit("streams", "streams?prefix=order-487");
  await visit("categories", "categories");
  await visit("events", "streams/$idx-ce-order?live=1");
  await visit("stream", "streams/order-48740", "Details");
  await visit("event", "streams/order-48740/0");
  await page.locator("a[href*=correlations]").click();
  await shoot("correlation");
  await visit("erase", "streams/order-48740", "Erase");
  await visit("indexes", "indexes");
  await visit("index", "indexes/orders-by-country");
  await visit("editor", "new-index?like=orders-by-country", "Try on recent events");
  await visit("users", "users");
  closeShop();
  await visit("missing", "groups/order-1/none");
  await tab.open("");
  await tab.sees("invoicing");
  await server.kill();
  await tab.sees("This is out of date");
  await shoot("outage");
} finally {
  await browser.close();
  await server.close();
}
