// Several deployments of an app on one database.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { oncehook } from "oncehook";
import { sqlite } from "oncehook/stores";
import { story } from "oncehook/testing";
import {
  captureLog,
  closing,
  database,
  defer,
  folder,
  needs,
  provider,
  SECRET,
  setEnv,
  start,
  until,
} from "./support.mjs";

const purchase = (subject, seed) => story(provider, "order", { subject, product: "lifetime", seed });

/** Makes instances on one SQLite file, whose one product gives these entitlements. */
function deployments(t) {
  const database = sqlite(join(folder(t), "billing.db"));
  return (entitlements, more) => {
    const products = { lifetime: { entitlements, prices: { usd: 1900 } } };
    return closing(t, oncehook({ database, sources: { stripe: provider }, products, background: false, ...more }));
  };
}

async function buy(billing, subject, seed = 1) {
  for (const request of await purchase(subject, seed)) assert.equal((await billing.routes.POST(request)).status, 200);
}

const held = async (billing, subject) => Object.keys((await billing.subject(subject)).entitlements);

test("frozen instances of four deployments fulfil each purchase once", needs("TEST_POSTGRES_URL"), async (t) => {
  const { url, pool } = await database(t);
  await pool.query("create table told (deployment text, mode text, type text, subject text, entitlement text)");
  const launch = async (VERCEL_DEPLOYMENT_ID, VERCEL_ENV, MODE, ENTITLEMENT) => {
    const platform = { VERCEL: "1", VERCEL_ENV, VERCEL_DEPLOYMENT_ID, CRON_SECRET: SECRET };
    const env = { ...process.env, ...platform, DATABASE_URL: url, SECRET, MODE, ENTITLEMENT };
    const { child, find } = start(t, process.execPath, ["instance.mjs"], { env });
    const origin = `http://127.0.0.1:${(await find(/port (\d+)/))[1]}`;
    // A connection that was kept could time out while its server is stopped.
    const ask = async (path, init) => {
      child.kill("SIGCONT");
      const { status } = await fetch(origin + path, { ...init, headers: { ...init?.headers, connection: "close" } });
      child.kill("SIGSTOP");
      assert.equal(status, 200, `${path} of ${VERCEL_DEPLOYMENT_ID}`);
    };
    await ask("/readyz");
    return { child, origin, ask, deployment: VERCEL_DEPLOYMENT_ID };
  };
  const old = () => launch("old", "production", "live", "earlier");
  const instances = [await old()];
  for (const _ of [1, 2]) instances.push(await launch("new", "production", "live", "pro"));

  const receivers = new Map();
  for (let seed = 1; seed <= 24; seed++) {
    if (seed === 4) instances.push(await launch("testing", "preview", "test", "renamed"));
    if (seed === 8) instances.push(await launch("branch", "preview", "live", "renamed"));
    if (seed === 12) instances.push(await old());
    const { ask, deployment } = instances[seed % instances.length];
    receivers.set(`ws_${seed}`, deployment);
    for (const request of await purchase(`ws_${seed}`, seed)) {
      await ask("/webhooks/stripe", {
        method: "POST",
        headers: Object.fromEntries(request.headers),
        body: await request.text(),
      });
    }
  }

  for (const { child } of instances) child.kill("SIGCONT");
  await until(async () => {
    await fetch(`${instances[1].origin}/drain`, { headers: { authorization: `Bearer ${SECRET}` } });
    return (await pool.query("select from oncehook.jobs")).rowCount === 0;
  });
  const { rows } = await pool.query("select * from told");
  const said = ({ mode, subject, type, entitlement }) => `${mode} ${subject} ${type} ${entitlement}`;
  const owed = (subject) => [`live ${subject} entitlement.granted pro`, `live ${subject} order.paid null`];
  assert.deepEqual(rows.map(said).sort(), [...receivers.keys()].flatMap(owed).sort());
  const mayRun = ({ deployment, subject }) =>
    deployment === "branch" ? receivers.get(subject) === "branch" : deployment !== "testing";
  assert.deepEqual(rows.filter(mayRun), rows);
});

test("a new catalog holds from the first read, and apply() puts an older one back", async (t) => {
  const [deploy, log] = [deployments(t), captureLog(t)];
  await buy(deploy(["pro"]), "ws_1");
  assert.deepEqual(await held(deploy(["extra", "pro"]), "ws_1"), ["extra", "pro"]);
  const restarted = deploy(["pro"]);
  assert.deepEqual(await held(restarted, "ws_1"), ["extra", "pro"]);
  assert.match(log(), /newer deployment's catalog is in force/);
  await restarted.apply();
  assert.deepEqual(await held(restarted, "ws_1"), ["pro"]);
});

test("any use of the ledger resumes the work that is owed", async (t) => {
  const [deploy, paid] = [deployments(t), t.mock.fn()];
  captureLog(t);
  const crashed = deploy(["pro"], { on: { "order.paid": () => Promise.reject(new Error("down")) }, retryMs: [500] });
  await buy(crashed, "ws_1");
  await crashed.drain();
  await crashed.close();
  const restarted = deploy(["pro"], { on: { "order.paid": paid } });
  await until(async () => (await restarted.has("ws_1", "pro")) && paid.mock.callCount() === 1);
});

test("neither a build nor a Netlify preview replaces the catalog", async (t) => {
  const deploy = deployments(t);
  captureLog(t);
  await buy(deploy(["pro"]), "ws_1");
  await t.test("next build", async (t) => {
    setEnv(t, { NEXT_PHASE: "phase-production-build" });
    assert.deepEqual(await held(deploy(["built"]), "ws_1"), ["pro"]);
  });

  defer(t, () => delete globalThis.Netlify);
  globalThis.Netlify = { context: { deploy: { context: "deploy-preview", id: "1" } } };
  assert.deepEqual(await held(deploy(["renamed"]), "ws_1"), ["pro"]);
  // Outside a request, Netlify does not say which deployment this is.
  globalThis.Netlify = { context: null };
  const production = deploy(["renamed"]);
  assert.deepEqual(await held(production, "ws_1"), ["pro"]);
  globalThis.Netlify = { context: { deploy: { context: "production", id: "2" } } };
  assert.deepEqual(await held(production, "ws_1"), ["renamed"]);
});

test("Netlify keeps the instance awake for the work after a request", async (t) => {
  const [awaited, paid] = [[], t.mock.fn()];
  defer(t, () => delete globalThis.Netlify);
  globalThis.Netlify = { context: { deploy: { context: "production" }, waitUntil: (work) => awaited.push(work) } };
  await buy(deployments(t)(["pro"], { on: { "order.paid": paid } }), "ws_1");
  await Promise.all(awaited);
  assert.deepEqual([awaited.length > 0, paid.mock.callCount()], [true, 1]);
});

test("the default file is refused wherever the disk does not last", async (t) => {
  for (const marker of ["DYNO", "K_SERVICE", "RENDER", "RAILWAY_ENVIRONMENT_ID", "FLY_APP_NAME", "VERCEL"]) {
    await t.test(marker, async (t) => {
      setEnv(t, { [marker]: "1" });
      const message = new RegExp(`${marker} is set.*postgres\\(\\)`);
      await assert.rejects(oncehook({ sources: { stripe: provider } }).ready(), { code: "setup", message });
    });
  }
});

test("a drain that is refused for want of CRON_SECRET is logged", async (t) => {
  const log = captureLog(t);
  setEnv(t, { CRON_SECRET: undefined });
  assert.equal((await deployments(t)(["pro"]).routes.GET(new Request("http://localhost/drain"))).status, 401);
  assert.match(log(), /set CRON_SECRET/);
});
