// A buyer, a seller and an operator, in Chromium, against the built app and the pretend providers.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { deploy } from "./support.mjs";

/** The providers hold a purchase's webhooks until this says "send". */
const webhooks = new EventEmitter();

const heading = (page, name) => page.getByRole("heading", { name }).waitFor();
const press = (scope, name) => scope.getByRole("button", { name }).click();

async function capture(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

async function buy(page, plan, provider) {
  await page.goto("/");
  await capture(page, "pricing");
  await press(page.getByRole("form", { name: plan }), `Pay with ${provider}`);
  await heading(page, "Pretend checkout");
  await capture(page, "checkout");
  await press(page, "Confirm");
  await heading(page, "Confirming your payment");
}

/** Looks in another tab, leaving `page` as it is. */
async function studio(page) {
  const response = await page.request.get("/studio");
  return /<h1>(.*?)<\/h1>/.exec(await response.text())[1];
}

/** Waits for the thanks. On a slow machine the page may have given up first, and the buyer checks again. */
async function thanked(page) {
  const [thanks, again] = [
    page.getByRole("heading", { name: "Thank you" }),
    page.getByRole("link", { name: "Check again" }),
  ];
  await thanks.or(again).waitFor();
  if (await again.isVisible()) await again.click();
  await thanks.waitFor();
}

const lifetime =
  (provider, name) =>
  async (page, { instances: [app], db }) => {
    await buy(page, "Lifetime", provider);
    assert.equal(await studio(page), "The studio is locked");
    webhooks.emit("send");
    await thanked(page);
    await capture(page, "success");
    await page.getByRole("link", { name: "the studio" }).click();
    await page.getByRole("textbox", { name: "Draft" }).waitFor();
    await capture(page, "studio");

    await app.idle();
    await page.goto("/account");
    const key = await page.locator("code").textContent();
    await capture(page, "account");
    assert.deepEqual((await db.query("select key from licences where provider = $1", [name])).rows, [{ key }]);
    const receipts = await db.query("select body from outbox where body like $1", [`%${key}%`]);
    assert.deepEqual(receipts.rows, [{ body: `Thank you for paying $199.00. Your licence is ${key}.` }]);
  };

const subscription =
  (provider) =>
  async (page, { instances: [app], count }) => {
    const licences = await count("licences");
    await buy(page, "Pro", provider);
    webhooks.emit("send");
    await thanked(page);
    assert.equal(await studio(page), "The studio");
    await app.idle();
    assert.equal(await count("licences"), licences);
  };

async function noWebhook(page) {
  await buy(page, "Pro", "Stripe");
  await heading(page, "No payment yet");
  await capture(page, "no-payment");
  assert.equal(await studio(page), "The studio is locked");
  webhooks.emit("send");
  await page.getByRole("link", { name: "Check again" }).click();
  await thanked(page);
}

async function seller(page) {
  await page.goto("/account");
  await press(page, "Become a seller");
  await press(page, "Confirm");
  for (const text of ["Charges enabled", "Payouts enabled", "Stripe needs: nothing", "Paid out: $84.00"]) {
    await page.getByText(text).waitFor();
  }
  await capture(page, "seller");
  assert.equal(await studio(page), "The studio is locked");
}

async function dashboard(page, { env }) {
  assert.equal((await page.request.get("/api/billing/v1/orders")).status(), 401);
  await page.goto("/");
  await page.getByRole("link", { name: "Dashboard" }).click();
  await page.locator("input[type=password]").fill(env.ONCEHOOK_API_TOKEN);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  await page.getByRole("navigation").getByRole("link", { name: "Events" }).click();
  await page.getByText("payout.paid").first().waitFor();
  assert.equal(new URL(page.url()).pathname, "/api/billing/dashboard/events");
  await capture(page, "dashboard");
}

const CASES = {
  "a Stripe order opens the studio once its webhook comes, with one licence and one receipt": lifetime(
    "Stripe",
    "stripe",
  ),
  "so does a Lemon Squeezy order": lifetime("Lemon Squeezy", "lemonsqueezy"),
  "a Stripe subscription opens the studio, with no licence": subscription("Stripe"),
  "so does a Lemon Squeezy subscription": subscription("Lemon Squeezy"),
  "with no webhook, the success page gives up and grants nothing": noWebhook,
  "a seller sees the connected account's status": seller,
  "the dashboard signs in under the mount": dashboard,
};

test("in a browser", async (t) => {
  const site = await deploy(t, ["shop"], () => once(webhooks, "send"));
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-quic"] });
  t.after(() => browser.close());
  for (const [name, run] of Object.entries(CASES)) {
    await t.test(name, async (t) => {
      const page = await browser.newPage({ baseURL: site.instances[0].origin, viewport: { width: 1000, height: 640 } });
      t.after(() => page.close());
      page.setDefaultTimeout(90_000);
      const errors = [];
      page.on("pageerror", (error) => errors.push(error));
      await run(page, site);
      assert.deepEqual(errors, []);
    });
  }
});
