import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import Stripe from "stripe";
import { pretendProviders } from "../demo/providers.mjs";

export async function eventually(check) {
  const signal = AbortSignal.timeout(120_000);
  while (!(await check()))
    await sleep(50, undefined, { signal }).catch(() => Promise.reject(new Error(`never: ${check}`)));
}

export function stripeEvent(type, object) {
  return JSON.stringify({ id: `evt_${randomUUID()}`, object: "event", type, livemode: false, data: { object } });
}

export function invoicePaid(id, currency = "usd") {
  return stripeEvent("invoice.paid", { id, object: "invoice", amount_paid: 1200, currency });
}

/** One `next start` of the build. */
class Instance {
  log = "";

  /** Its handlers' connections have `name` as their `application_name`. */
  constructor(name, env) {
    this.name = name;
    this.env = { ...process.env, ...env, PGAPPNAME: name };
  }

  async start() {
    // A server that closes idle connections can close one just as a test reuses it.
    const args = "node_modules/next/dist/bin/next start -H 127.0.0.1 -p 0 --keepAliveTimeout 600000".split(" ");
    this.process = spawn(process.execPath, args, { env: this.env });
    this.closed = once(this.process, "close");
    const from = this.log.length;
    for (const stream of [this.process.stdout, this.process.stderr]) stream.on("data", (text) => (this.log += text));
    await eventually(() => {
      if (this.process.exitCode !== null) throw new Error(`next start ended: ${this.log}`);
      this.origin = /(http:\/\/127\.0\.0\.1:\d+).*Ready/s.exec(this.log.slice(from))?.[1];
      return this.origin;
    });
    await eventually(async () => (await fetch(`${this.origin}/api/billing/readyz`)).ok);
    return this;
  }

  async kill() {
    this.process?.kill("SIGKILL");
    await this.closed;
  }

  /** Sends a body signed by Stripe's own library. Gives the status, or 0 if the connection broke. */
  async send(body, path = "/api/billing/webhooks/stripe", secret = this.env.STRIPE_WEBHOOK_SECRET) {
    const headers = { "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret }) };
    try {
      const response = await fetch(this.origin + path, { method: "POST", headers, body });
      await response.arrayBuffer();
      return response.status;
    } catch {
      return 0;
    }
  }

  /** Sends until the answer is 200, as Stripe does. */
  deliver(body, path) {
    return eventually(async () => (await this.send(body, path)) === 200);
  }

  /** Waits until no handler, notice or task is left to run on any instance. */
  idle() {
    const headers = { authorization: `Bearer ${this.env.ONCEHOOK_API_TOKEN}` };
    const jobs = async () => (await fetch(`${this.origin}/api/billing/v1/jobs`, { headers })).json();
    return eventually(async () => (await jobs()).data.length === 0);
  }
}

/** Instances on a new database, which are stopped after the test `t`. */
export async function deploy(t, names, lag) {
  const url = new URL(process.env.TEST_POSTGRES_URL);
  const server = new pg.Pool({ connectionString: url.href });
  const database = `example_${randomUUID().slice(0, 8)}`;
  await server.query(`create database ${database}`);
  await server.end();
  url.pathname = database;
  const db = new pg.Client(url.href);
  await db.connect();

  const env = { ...(await pretendProviders({ app: () => instances[0].origin, lag })), DATABASE_URL: url.href };
  const instances = names.map((name) => new Instance(name, env));
  t.after(() => Promise.all([db.end(), ...instances.map((instance) => instance.kill())]));
  await db.query(readFileSync("schema.sql", "utf8"));
  await Promise.all(instances.map((instance) => instance.start()));
  const count = async (rows, ...values) =>
    Number((await db.query(`select count(*) from ${rows}`, values)).rows[0].count);
  return { instances, env, db, count };
}
