// @supabase/stripe-sync-engine behind node:http, with every option that would call Stripe off.

import { createServer } from "node:http";
import { createRequire } from "node:module";

// Its ES module cannot find its migrations.
const { StripeSync, runMigrations } = createRequire(import.meta.url)("@supabase/stripe-sync-engine");

const { DATABASE_URL, PORT, SECRET } = process.env;
await runMigrations({ databaseUrl: DATABASE_URL, schema: "stripe" });
const sync = new StripeSync({
  poolConfig: { connectionString: DATABASE_URL },
  stripeSecretKey: "unused",
  stripeWebhookSecret: SECRET,
  autoExpandLists: false,
  backfillRelatedEntities: false,
  revalidateObjectsViaStripeApi: [],
});
// Without the API client, an attempt to call Stripe fails the run.
sync.stripe = { webhooks: sync.stripe.webhooks };

createServer((request, response) => {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", async () => {
    await sync.processWebhook(Buffer.concat(chunks), request.headers["stripe-signature"]);
    response.end('{"received":true}');
  });
}).listen(PORT, "127.0.0.1");
