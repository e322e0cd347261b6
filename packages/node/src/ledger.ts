// The ledger's objects, as the HTTP API shows them. Times are RFC 3339 in UTC, and amounts are in minor units.

import type { Context, Handler } from "./handlers.js";
import type { Mode } from "./providers.js";

/** The providers whose events the ledger reads. */
export type BillingProvider = "stripe" | "lemonsqueezy" | "revenuecat" | "paddle" | "polar";

/** One thing that the app sells. It is a one-time product if it has `prices`, and a subscription product otherwise. */
export interface Product {
  /** What its buyer holds. */
  entitlements?: readonly string[];
  /** The list prices of one unit, by currency: `{ usd: 19900, eur: [18900, 17900] }`. */
  prices?: Record<string, number | readonly number[]>;
  /** Price ids, product ids, lookup keys or payment links. */
  stripe?: readonly string[];
  /** Variant ids. */
  lemonsqueezy?: readonly (string | number)[];
  /** Price or product ids. */
  paddle?: readonly string[];
  /** Product ids. */
  polar?: readonly string[];
  /** Product ids. */
  revenuecat?: readonly string[];
}

/** Whatever the app bills, with what it holds and why. */
export interface Subject {
  subject: string;
  mode: Mode;
  /** What it holds now, by name. */
  entitlements: Partial<Record<string, Entitlement>>;
  /** Its newest 100. */
  subscriptions: Subscription[];
  /** Its newest 100. */
  orders: Order[];
}

export interface Entitlement {
  /** The latest deadline; null if any grant is open-ended. */
  until: string | null;
  /** The sum of the seats. */
  quantity: number;
}

interface Purchase {
  provider: BillingProvider;
  /** The provider's id. For a Stripe order, the PaymentIntent's once known. */
  id: string;
  /** Its owner, once known. */
  subject: string | null;
  /** The provider's customer id. */
  customer: string | null;
  /** The connected account that it is on. */
  account: string | null;
  /** The catalog's names for what was bought. */
  products: string[];
  /** Seats or units. */
  quantity: number;
}

/** A subscription, or any RevenueCat purchase. */
export interface Subscription extends Purchase {
  /** All its owners: only a RevenueCat user's aliases make more than one. */
  subjects: string[];
  /** The provider's word for its state. */
  status: string;
  /** Whether it gives access now. */
  access: boolean;
  /** When its access ends; null if that is open. */
  until: string | null;
  renews_at: string | null;
  /** Its newest events do not say which of them came last. */
  ambiguous: boolean;
  /** It is three days past its renewal with no news: an event was missed. */
  stale: boolean;
}

/** A one-time purchase. */
export interface Order extends Purchase {
  /** The reference in its expectation. */
  reference: string | null;
  /** The buyer's. */
  email: string | null;
  /** Only `paid` grants. */
  status: "pending" | "failed" | "paid" | "held" | "disputed" | "refunded";
  /** Why it is held. */
  reason: "account_mismatch" | "unknown_product" | "currency_mismatch" | "amount_mismatch" | null;
  /** The total paid. */
  amount: number;
  currency: string;
  refunded: number;
}

/** A Stripe connected account. */
export interface Account {
  id: string;
  /** The subject in its metadata. */
  subject: string | null;
  /** False once it has deauthorized the platform. */
  connected: boolean;
  charges_enabled: boolean;
  payouts_enabled: boolean;
  details_submitted: boolean;
  /** What Stripe needs from it now. */
  requirements_due: string[];
  /** Its newest 100. */
  payouts: Payout[];
  /** The newest 100 to it. */
  transfers: Transfer[];
  /** The sum of its payouts that are now `paid`, by currency. */
  paid_out: Record<string, number>;
}

/** Money sent from a Stripe balance to a bank. */
export interface Payout {
  id: string;
  /** Null for the platform's own. */
  account: string | null;
  /** Stripe's word for its state. */
  status: string;
  amount: number;
  currency: string;
  /** Stripe's failure code. */
  failure: string | null;
}

/** Money moved to a connected account. */
export interface Transfer {
  id: string;
  account: string | null;
  amount: number;
  currency: string;
  /** How much was taken back. */
  reversed: number;
}

/** What the app says that an order must be. */
export interface Expectation {
  /** Its owner. */
  subject: string;
  /** Its list price, before discounts and added tax. */
  amount: number;
  currency: string;
  /** The catalog product that it grants. */
  product?: string;
  /** The connected account of a direct charge. */
  account?: string;
  /** The app's own note, such as a cart id. */
  reference?: string;
}

/** An entitlement given by hand. */
export interface Grant {
  /** When it ends; null for never. It must be given, so that a slip cannot grant for ever. */
  until: Date | string | null;
  /** Its seats. The default is 1. */
  quantity?: number;
}

export interface EntitlementChange {
  subject: string;
  entitlement: string;
  /** The seats now held; 0 once revoked. */
  quantity: number;
}

/** What each type of notice is about. */
export interface Notices {
  "entitlement.granted": EntitlementChange;
  "entitlement.revoked": EntitlementChange;
  /** Its quantity changed. */
  "entitlement.updated": EntitlementChange;
  /** The first time that an order is `paid`, and never again: fulfil on this. */
  "order.paid": Order;
  "order.held": Order;
  "order.failed": Order;
  "order.refunded": Order;
  "order.disputed": Order;
  /** After `order.paid`: it is `paid` again, partly refunded, or has a new owner. */
  "order.updated": Order;
  /** A subscription with access matches no product. */
  "subscription.unmatched": Subscription;
  "account.updated": Omit<Account, "payouts" | "transfers" | "paid_out">;
  "payout.paid": Payout;
  "payout.failed": Payout;
}

export interface NoticeContext extends Context {
  readonly type: keyof Notices;
  /** When the ledger changed. */
  readonly timestamp: string;
  /** Rises with each notice about the same thing. */
  readonly sequence: number;
}

export type NoticeHandlers = { [Type in keyof Notices]?: Handler<Notices[Type], NoticeContext> };

export interface WaitOptions {
  /** A minute at most. */
  timeoutMs?: number;
}

/** Reads and writes the ledger in one mode. A read made after a webhook's 200 sees that webhook. */
export interface Ledger {
  /** Whether a subject holds an entitlement now. */
  has(subject: string, entitlement: string): Promise<boolean>;
  /** What a subject holds, and its purchases. An unknown subject holds nothing. */
  subject(subject: string): Promise<Subject>;
  /** The subject, as soon as it holds the entitlement or after `timeoutMs` (20 seconds by default). */
  waitFor(subject: string, entitlement: string, options?: WaitOptions): Promise<Subject>;
  subscription(provider: BillingProvider, id: string): Promise<Subscription | null>;
  /**
   * An order; for Stripe, by its Checkout Session's or PaymentIntent's id. With `timeoutMs` it waits while the order
   * is unknown or `pending`.
   */
  order(provider: BillingProvider, id: string, options?: WaitOptions): Promise<Order | null>;
  /** A Stripe connected account. */
  account(id: string): Promise<Account | null>;
  /** Says what an order must cost and whose it is, before or after the payment. */
  expectOrder(provider: BillingProvider, id: string, expectation: Expectation): Promise<void>;
  /** Accepts a held order as it was paid. */
  releaseOrder(provider: BillingProvider, id: string): Promise<void>;
  /** Makes a subject the owner of a customer's purchases, where they name none themselves. */
  linkCustomer(provider: BillingProvider, customer: string, subject: string): Promise<void>;
  /** Grants an entitlement by hand, replacing an earlier manual grant of it. */
  grant(subject: string, entitlement: string, grant: Grant): Promise<void>;
  /** Takes back a manual grant. What was bought stays. */
  revoke(subject: string, entitlement: string): Promise<void>;
}
