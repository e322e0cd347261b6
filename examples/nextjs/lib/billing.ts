import { revalidatePath } from "next/cache";
import { after } from "next/server";
import { lemonsqueezy, type Order, oncehook, stripe, type WebhookEvent } from "oncehook";
import { pgTransaction } from "oncehook/pg";
import { postgres } from "oncehook/stores";
import type Stripe from "stripe";
import { pool } from "./db";
import { sendMail } from "./mail";
import { money } from "./money";

const transaction = pgTransaction(pool);

/** The licence, the promise of a receipt, and the record that this order is handled commit together. */
const issueLicence = transaction(async (order: Order, { tx, enqueue }) => {
  if (!order.products.includes("lifetime")) return;
  const issue = "insert into licences (provider, order_id) values ($1, $2) returning key";
  const { rows } = await tx.query(issue, [order.provider, order.id]);
  const body = `Thank you for paying ${money(order.amount, order.currency)}. Your licence is ${rows[0].key}.`;
  if (order.email) await enqueue("receipt", { to: order.email, body });
});

/** A handler of one of Stripe's own events. It runs before Stripe gets its answer. */
const recordPayment = transaction(async (event: WebhookEvent<Stripe.InvoicePaidEvent>, { tx }) => {
  if (event.account) return; // A seller's invoice is not our revenue.
  const { id, amount_paid, currency } = event.payload.data.object;
  await tx.query("insert into payments values ($1, $2, $3)", [id, amount_paid, currency]);
  revalidatePath(`/revenue/${currency}`);
  after(() => console.log(`analytics: ${id} was paid`)); // For work that may be lost or repeated.
});

export const mode = process.env.BILLING_MODE === "test" ? "test" : "live";

export const billing = oncehook({
  database: postgres(), // DATABASE_URL
  mode,
  sources: {
    stripe: stripe({ secret: process.env.STRIPE_WEBHOOK_SECRET?.split(",") }), // The platform's, and Connect's.
    lemonsqueezy: lemonsqueezy({ secret: process.env.LEMONSQUEEZY_WEBHOOK_SECRET }),
  },
  products: {
    pro: { entitlements: ["pro"], stripe: ["pro_monthly"], lemonsqueezy: [1001] },
    lifetime: { entitlements: ["pro", "lifetime"], prices: { usd: 19900 }, lemonsqueezy: [1002] },
  },
  on: { "order.paid": issueLicence },
  events: { "stripe:invoice.paid": recordPayment },
  tasks: { receipt: ({ to, body }, { key }) => sendMail(to, body, key) },
  leaseMs: 10_000, // How soon the work of an instance that died is taken over.
});
