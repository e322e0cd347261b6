// Times the import of oncehook and its first webhook, in a new process.

import assert from "node:assert/strict";
import { createHmac, randomUUID } from "node:crypto";

const body = JSON.stringify({ id: randomUUID(), type: "note.added", livemode: true });
const now = Math.floor(Date.now() / 1000);
const signature = createHmac("sha256", process.env.SECRET).update(`${now}.${body}`).digest("hex");
const headers = { "stripe-signature": `t=${now},v1=${signature}` };
const request = new Request("http://127.0.0.1/webhooks/stripe", { method: "POST", headers, body });

const start = performance.now();
const { openBilling } = await import("./lib/billing.js");
const billing = openBilling(process.env.DATABASE_URL);
assert.equal((await billing.routes.POST(request)).status, 200);
console.log(`npm: import to the first 200\t${performance.now() - start}`);
await billing.close();
