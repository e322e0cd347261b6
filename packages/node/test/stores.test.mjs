// One conformance suite, for every store.

import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "@upstash/redis";
import { shopify, slack, webhook } from "oncehook";
import { memory, postgres, redis, sqlite, upstash } from "oncehook/stores";
import { signedRequest } from "oncehook/testing";
import {
  captureLog,
  closing,
  database,
  deadUrl,
  folder,
  latch,
  mapStore,
  needs,
  newEvent,
  provider,
  request,
  setEnv,
  told,
  until,
} from "./support.mjs";

const { TEST_UPSTASH_URL: url, TEST_UPSTASH_TOKEN: token, TEST_REDIS_URL, TEST_PGBOUNCER_URL } = process.env;

async function pooled(t) {
  return postgres(Object.assign(new URL(TEST_PGBOUNCER_URL), { pathname: (await database(t)).name }).href);
}

const STORES = {
  memory: [() => memory()],
  sqlite: [(t) => sqlite(join(folder(t), "hooks.db"))],
  postgres: [async (t) => postgres((await database(t)).url), needs("TEST_POSTGRES_URL")],
  pgbouncer: [pooled, needs("TEST_PGBOUNCER_URL")],
  redis: [() => redis(TEST_REDIS_URL), needs("TEST_REDIS_URL")],
  upstash: [() => upstash({ url, token }), needs("TEST_UPSTASH_URL")],
  "the user's own": [mapStore],
  "the user's own, with no has()": [() => ({ ...mapStore(), has: undefined })],
};

for (const [name, [make, options]] of Object.entries(STORES)) {
  describe(name, options ?? {}, () => {
    /** Two instances of one route. */
    const routes = async (t, handler, more) => {
      const idempotency = await make(t);
      const hooks = [0, 1].map(() => closing(t, webhook({ provider, idempotency, handler, ...more })));
      // On a busy machine, making the tables can take longer than a webhook waits.
      if (["sqlite", "postgres"].includes(idempotency.kind)) for (const hook of hooks) await hook.drain();
      return hooks;
    };

    test("copies at once make one effect", async (t) => {
      const effects = [];
      const hooks = await routes(t, (event) => sleep(5).then(() => effects.push(event.id)));
      const events = Array.from({ length: 10 }, () => newEvent());
      const copies = events.flatMap((event) => [0, 1, 0, 1].map((at) => told(hooks[at](request(event)))));
      const answers = await Promise.all(copies);
      assert.deepEqual(effects.sort(), events.map(({ id }) => id).sort());
      assert.equal(answers.filter((answer) => answer === "200 accepted").length, 10);
      assert.equal(await told(hooks[1](request(events[0]))), "200 duplicate");
    });

    test("Slack's modals get an empty 200, and a bad signature from Shopify 401", async (t) => {
      captureLog(t);
      const [slacks, shopifys] = [slack({ secret: "ours" }), shopify({ secret: "ours" })];
      const [hook] = await routes(t, () => {}, { provider: slacks });
      const modal = await hook(await signedRequest(slacks, "payload=%7B%22type%22%3A%22view_submission%22%7D"));
      assert.deepEqual([modal.status, await modal.text()], [200, ""]);
      assert.equal(await told(hook(await signedRequest(slacks, { event_id: newEvent().id }))), "200 accepted");
      const [shop] = await routes(t, () => {}, { provider: shopifys });
      assert.equal(await told(shop(await signedRequest(shopify({ secret: "theirs" }), {}))), "401 wrong_signature");
    });

    test("a failure is logged, not leaked, and the retry runs", async (t) => {
      const log = captureLog(t);
      const keys = [];
      const [first, second] = await routes(t, (_, { key }) => {
        if (keys.push(key) === 1) throw new Error("card vault is on fire");
      });
      const event = newEvent();
      const failed = await first(request(event));
      assert.equal(failed.status, 500);
      assert.doesNotMatch(await failed.text(), /fire/);
      assert.match(log(), new RegExp(`${event.id}.*card vault is on fire`));
      assert.equal((await second(request(event))).status, 200);
      assert.deepEqual(keys, [keys[0], keys[0]]);
    });

    test("a slow handler keeps its claim, and a copy is not told 200 meanwhile", async (t) => {
      const finish = latch();
      let calls = 0;
      const [first, second] = await routes(t, () => ++calls && finish.opened, { leaseMs: 2400 });
      const event = newEvent();
      const slow = first(request(event));
      await until(() => calls > 0);
      const copy = await second(request(event));
      assert.deepEqual([copy.status, copy.headers.get("retry-after"), calls], [409, "5", 1]);
      finish.open();
      assert.equal(await told(slow), "200 accepted");
    });

    test("a connected account's test event is handled only in test mode", async (t) => {
      for (const mode of ["live", "test"]) {
        let calls = 0;
        const [hook] = await routes(t, () => calls++, { mode });
        assert.equal(await told(hook(request(newEvent({ livemode: false, account: "acct_1" })))), "200 accepted");
        assert.equal(calls, mode === "test" ? 1 : 0);
      }
    });
  });
}

test("a store that is down gets 503, and no handler runs", async (t) => {
  const log = captureLog(t);
  const stores = [
    postgres(`${await deadUrl("postgres")}/app?user=app`),
    redis(await deadUrl("redis")),
    upstash({ url: await deadUrl("http"), token: "token" }),
    { ...mapStore(), add: () => Promise.reject(new Error("no route to the store")) },
    { ...mapStore(), add: () => new Promise(() => {}) },
    { ...mapStore(), add: async () => "OK" },
  ];
  const handler = t.mock.fn();
  const send = (idempotency) => told(closing(t, webhook({ provider, idempotency, handler }))(request(newEvent())));
  assert.deepEqual(await Promise.all(stores.map(send)), Array(stores.length).fill("503 unavailable"));
  assert.equal(handler.mock.callCount(), 0);
  for (const cause of [/answered 503/, /no route to the store/, /no answer in/, /must return true or false/]) {
    assert.match(log(), cause);
  }
});

test("`false` deduplicates nothing, and the ttl ends a store's memory", async (t) => {
  for (const options of [{ idempotency: false }, { idempotency: memory(), idempotencyTtlMs: 1 }]) {
    const handler = t.mock.fn();
    const [hook, event] = [webhook({ provider, handler, ...options }), newEvent()];
    await hook(request(event));
    await sleep(10);
    await hook(request(event));
    assert.equal(handler.mock.callCount(), 2);
  }
});

test(
  "upstash() reads either pair of variables, and Upstash's own client sees its claims",
  needs("TEST_UPSTASH_URL"),
  async (t) => {
    const client = new Redis({ url, token, enableTelemetry: false });
    assert.equal(await client.set("front", { text: "é" }, { nx: true, px: 60_000 }), "OK");
    assert.equal(await client.set("front", "other", { nx: true }), null);
    assert.deepEqual(await client.multi().get("front").del("front").exec(), [{ text: "é" }, 1]);

    for (const prefix of ["KV_REST_API", "UPSTASH_REDIS_REST"]) {
      await t.test(prefix, async (t) => {
        setEnv(t, { [`${prefix}_URL`]: url, [`${prefix}_TOKEN`]: token });
        const event = newEvent();
        assert.equal(
          await told(webhook({ provider, idempotency: upstash(), handler() {} })(request(event))),
          "200 accepted",
        );
        const days = (await client.pttl(`oncehook:claim:stripe:${event.id}`)) / 86_400_000;
        assert.equal(Math.round(days), 35);
      });
    }
  },
);

test("redis() accepts an unknown certificate only on request", needs("TEST_REDIS_TLS_URL"), async (t) => {
  const [log, event] = [captureLog(t), newEvent()];
  const send = (url) => told(webhook({ provider, idempotency: redis(url), handler() {} })(request(event)));
  assert.equal(await send(process.env.TEST_REDIS_TLS_URL), "503 unavailable");
  assert.match(log(), /certificate.*#insecure/);
  assert.equal(await send(`${process.env.TEST_REDIS_TLS_URL}#insecure`), "200 accepted");
});
