// Runs `next dev` beside the pretend providers.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import pg from "pg";
import { pretendProviders } from "./providers.mjs";

// Never the shell's DATABASE_URL: the demo would replace the catalog of a real ledger there.
const DATABASE_URL = process.env.DEMO_DATABASE_URL || process.env.TEST_POSTGRES_URL;
const port = process.env.PORT || "3000";
const origin = `http://127.0.0.1:${port}`;

const pool = new pg.Pool({ connectionString: DATABASE_URL });
await pool.query(readFileSync("schema.sql", "utf8"));
await pool.end();

const env = { ...process.env, ...(await pretendProviders({ app: () => origin })), DATABASE_URL };
console.log(`
  Shop        ${origin}
  Dashboard   ${origin}/api/billing/dashboard, with the token ${env.ONCEHOOK_API_TOKEN}`);
if (!process.env.DEMO_DATABASE_URL) console.log(`  Receipts    psql ${DATABASE_URL} -c 'table outbox'`);
console.log();

const args = ["node_modules/next/dist/bin/next", "dev", "-H", "127.0.0.1", "-p", port];
const next = spawn(process.execPath, args, { env, stdio: "inherit" });
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => next.kill(signal));
next.on("exit", (code) => process.exit(code ?? 1));
