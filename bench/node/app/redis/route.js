import { webhook } from "oncehook";
import { redis } from "oncehook/stores";
import { pool, work } from "../../lib/app.js";
import { provider } from "../../lib/billing.js";

export const POST = webhook({ provider, idempotency: redis(), handler: (event) => work(pool, "redis", event) });
