import { webhook } from "oncehook";
import { pgTransaction } from "oncehook/pg";
import { postgres } from "oncehook/stores";
import { pool, work } from "../../lib/app.js";
import { provider } from "../../lib/billing.js";

const handler = pgTransaction(pool)((event, { tx }) => work(tx, "transactional", event));

export const POST = webhook({ provider, idempotency: postgres(), name: "handler", handler });
