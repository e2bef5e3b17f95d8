import type { Locator, Page } from "playwright-core";
import type { Server } from "./harness";

/** One tab on one server, with the steps that many tests take. */
export class Tab {
  constructor(
    readonly server: Server,
    readonly page: Page,
  ) {}

  async open(path: string): Promise<void> {
    await this.page.goto(`${this.server.url}#/${path}`);
  }

  /** Waits until the text shows. */
  async sees(text: string | RegExp, within: Locator | Page = this.page): Promise<void> {
    await within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** Waits until the text no longer shows. */
  async loses(text: string | RegExp): Promise<void> {
    await this.page.getByRole("main").getByText(text).first().waitFor({ state: "detached" });
  }

  control(name: string, within: Locator | Page = this.page): Locator {
    const named = { name, exact: true };
    return within.getByRole("button", named).or(within.getByRole("link", named)).first();
  }

  click(name: string, within?: Locator): Promise<void> {
    return this.control(name, within).click();
  }

  row(text: string): Locator {
    return this.page.getByRole("row").filter({ hasText: text });
  }

  async fill(fields: Record<string, string>, within: Locator | Page = this.page): Promise<void> {
    for (const [label, value] of Object.entries(fields)) {
      const field = within.getByLabel(label, { exact: true });
      const isChoice = await field.evaluate((element) => element instanceof HTMLSelectElement);
      await (isChoice ? field.selectOption({ label: value }) : field.fill(value));
    }
  }

  /** Fills the open dialog in, submits it, and waits until it closes, or shows `refusal`. */
  async answer(fields: Record<string, string> = {}, refusal?: RegExp): Promise<void> {
    const dialog = this.page.getByRole("dialog");
    await this.fill(fields, dialog);
    await dialog.locator("[type=submit]").click();
    await (refusal ? this.sees(refusal, dialog) : dialog.waitFor({ state: "detached" }));
  }

  async logIn(name: string, password: string): Promise<void> {
    await this.fill({ "User name": name, Password: password });
    await this.click("Log in");
  }
}
