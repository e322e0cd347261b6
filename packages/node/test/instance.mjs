// One instance of an app on a platform, for deployments.test.mjs. It writes down each notice that it is told.

import { createServer } from "node:http";
import { oncehook, stripe } from "oncehook";
import { toNodeHandler } from "oncehook/node";
import { pgTransaction } from "oncehook/pg";
import pg from "pg";

const { DATABASE_URL, SECRET, MODE, ENTITLEMENT, VERCEL_DEPLOYMENT_ID } = process.env;
const pool = new pg.Pool({ connectionString: DATABASE_URL });
const note = pgTransaction(pool)(({ subject, entitlement }, { tx, type, mode }) =>
  tx.query("insert into told values ($1, $2, $3, $4, $5)", [VERCEL_DEPLOYMENT_ID, mode, type, subject, entitlement]),
);
const billing = oncehook({
  database: DATABASE_URL,
  mode: MODE,
  sources: { stripe: stripe({ secret: SECRET }) },
  products: { lifetime: { entitlements: [ENTITLEMENT], prices: { usd: 1900 } } },
  on: { "order.paid": note, "entitlement.granted": note, "entitlement.revoked": note },
});
const server = createServer(toNodeHandler(billing.routes));
server.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
