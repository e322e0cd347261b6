// Which of Drizzle's drivers can be set up. No database is reached.

import assert from "node:assert/strict";
import { test } from "node:test";
import { drizzle as neonHttp } from "drizzle-orm/neon-http";
import { drizzle as neonServerless } from "drizzle-orm/neon-serverless";
import { withReplicas } from "drizzle-orm/pg-core";
import { drizzle as pgProxy } from "drizzle-orm/pg-proxy";
import { drizzle as xataHttp } from "drizzle-orm/xata-http";
import { drizzleTransaction } from "oncehook/drizzle";

const url = "postgres://me:secret@127.0.0.1/app";

test("a driver with no transactions is refused at set-up", async () => {
  for (const [driver, db] of [
    ["neon-http", neonHttp(url)],
    ["neon-http", withReplicas(neonHttp(url), [neonHttp(url)])],
    ["pg-proxy", pgProxy(assert.fail)],
    ["xata-http", xataHttp({ sql: assert.fail })],
  ]) {
    await assert.rejects(async () => db.transaction(assert.fail), /transactions/i, "Drizzle itself refuses");
    assert.throws(() => drizzleTransaction(db), { code: "setup", message: new RegExp(`${driver}.*neon-serverless`) });
  }
});

test("Neon's WebSocket driver is accepted, and a lazy database stays unopened", () => {
  for (const db of [neonServerless(url), new Proxy({}, { get: () => assert.fail("it was opened") })]) {
    assert.equal(typeof drizzleTransaction(db), "function");
  }
});
