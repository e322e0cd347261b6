//! The event types that the ledger needs from each provider.

const STRIPE: &[&str] = &[
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "checkout.session.expired",
    "customer.created",
    "customer.updated",
    "customer.subscription.created",
    "customer.subscription.updated",
    "customer.subscription.deleted",
    "customer.subscription.paused",
    "customer.subscription.resumed",
    "payment_intent.succeeded",
    "payment_intent.payment_failed",
    "payment_intent.canceled",
    "charge.refunded",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.closed",
    "refund.created",
    "refund.updated",
    "refund.failed",
];

/// For the platform's own endpoint, if it has connected accounts.
pub const STRIPE_PLATFORM: &[&str] = &["transfer.created", "transfer.updated", "transfer.reversed"];

/// For a Connect endpoint.
pub const STRIPE_CONNECT: &[&str] = &[
    "account.updated",
    "account.application.authorized",
    "account.application.deauthorized",
    "payout.created",
    "payout.updated",
    "payout.paid",
    "payout.failed",
    "payout.canceled",
];

const LEMON_SQUEEZY: &[&str] = &[
    "order_created",
    "order_refunded",
    "subscription_created",
    "subscription_updated",
    "subscription_cancelled",
    "subscription_resumed",
    "subscription_expired",
    "subscription_paused",
    "subscription_unpaused",
];

const REVENUECAT: &[&str] = &[
    "INITIAL_PURCHASE",
    "RENEWAL",
    "NON_RENEWING_PURCHASE",
    "CANCELLATION",
    "UNCANCELLATION",
    "BILLING_ISSUE",
    "EXPIRATION",
    "SUBSCRIPTION_PAUSED",
    "SUBSCRIPTION_EXTENDED",
    "TEMPORARY_ENTITLEMENT_GRANT",
    "REFUND_REVERSED",
    "TRANSFER",
];

const PADDLE: &[&str] = &[
    "subscription.created",
    "subscription.updated",
    "subscription.activated",
    "subscription.trialing",
    "subscription.past_due",
    "subscription.paused",
    "subscription.resumed",
    "subscription.canceled",
    "subscription.imported",
    "transaction.paid",
    "transaction.completed",
    "transaction.canceled",
    "adjustment.created",
    "adjustment.updated",
];

const POLAR: &[&str] = &[
    "subscription.created",
    "subscription.updated",
    "order.created",
    "order.paid",
    "order.updated",
    "order.refunded",
    "refund.created",
    "refund.updated",
];

/// None for a provider that the ledger does not read.
pub fn event_types(provider: &str) -> &'static [&'static str] {
    match provider {
        "stripe" => STRIPE,
        "lemonsqueezy" => LEMON_SQUEEZY,
        "revenuecat" => REVENUECAT,
        "paddle" => PADDLE,
        "polar" => POLAR,
        _ => &[],
    }
}
