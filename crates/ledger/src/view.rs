//! What the ledger shows, as the API and the typed reads give it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use oncehook_core::Mode;
use serde::{Deserialize, Serialize};

use crate::time;

/// Declares a public type with the derives that every answer shares.
macro_rules! shown {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[cfg_attr(test, derive(ts_rs::TS))]
        $item
    )*};
}

shown! {
    /// A subscription, or any RevenueCat purchase.
    pub struct Subscription {
        /// Who bills it.
        #[cfg_attr(test, ts(type = "BillingProvider"))]
        pub provider: String,
        /// The provider's id.
        pub id: String,
        /// Its owner, once known.
        pub subject: Option<String>,
        /// All its owners: only a RevenueCat user's aliases make more than one.
        pub subjects: Vec<String>,
        /// The provider's customer id.
        pub customer: Option<String>,
        /// The connected account that it is on.
        pub account: Option<String>,
        /// The provider's word for its state.
        pub status: String,
        /// Whether it gives access now.
        pub access: bool,
        /// When its access ends; null if that is open.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        #[cfg_attr(test, ts(type = "string | null"))]
        pub until: Option<Timestamp>,
        /// When it is next billed.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        #[cfg_attr(test, ts(type = "string | null"))]
        pub renews_at: Option<Timestamp>,
        /// The catalog's names for its items.
        pub products: Vec<String>,
        /// Its seats.
        pub quantity: i64,
        /// Its newest events do not say which of them came last.
        pub ambiguous: bool,
        /// It is three days past its renewal with no news: an event was missed.
        pub stale: bool,
    }

    /// Where a one-time purchase stands.
    #[derive(Copy, PartialOrd, Ord, Hash)]
    #[serde(rename_all = "snake_case")]
    pub enum OrderStatus {
        /// Expected or checked out.
        Pending,
        /// A delayed payment failed, or the checkout expired.
        Failed,
        /// Paid as it should be. Only this status grants.
        Paid,
        /// Paid, but not as it should be.
        Held,
        /// Paid, and a dispute is open or lost.
        Disputed,
        /// Paid, and refunded in full.
        Refunded,
    }

    /// Why an order is held.
    #[derive(Copy, PartialOrd, Ord, Hash)]
    #[serde(rename_all = "snake_case")]
    pub enum HoldReason {
        /// It was paid on another account than the expected one.
        AccountMismatch,
        /// The catalog does not list what was bought.
        UnknownProduct,
        /// It was paid in another currency.
        CurrencyMismatch,
        /// Its list price is another.
        AmountMismatch,
    }

    /// A one-time purchase.
    pub struct Order {
        /// Who billed it.
        #[cfg_attr(test, ts(type = "BillingProvider"))]
        pub provider: String,
        /// The provider's id; for Stripe, the PaymentIntent's once known.
        pub id: String,
        /// Its owner, once known.
        pub subject: Option<String>,
        /// The provider's customer id.
        pub customer: Option<String>,
        /// The connected account that it was paid on.
        pub account: Option<String>,
        /// The reference in its expectation.
        pub reference: Option<String>,
        /// The buyer's email address.
        pub email: Option<String>,
        /// Where it stands. Only `paid` grants.
        pub status: OrderStatus,
        /// Why it is held.
        pub reason: Option<HoldReason>,
        /// The catalog's names for what was bought.
        pub products: Vec<String>,
        /// How many units were bought.
        pub quantity: i64,
        /// The total paid, in minor units.
        pub amount: i64,
        /// The currency of `amount` and `refunded`.
        pub currency: String,
        /// How much was refunded.
        pub refunded: i64,
    }

    /// A Stripe connected account.
    pub struct Account {
        /// Stripe's id.
        pub id: String,
        /// The subject in its metadata.
        pub subject: Option<String>,
        /// False once it has deauthorized the platform.
        pub connected: bool,
        /// Whether it can take payments.
        pub charges_enabled: bool,
        /// Whether it can be paid out.
        pub payouts_enabled: bool,
        /// Whether it has finished onboarding.
        pub details_submitted: bool,
        /// What Stripe needs from it now.
        pub requirements_due: Vec<String>,
        /// Its newest 100 payouts.
        #[serde(default)]
        pub payouts: Vec<Payout>,
        /// The newest 100 transfers to it.
        #[serde(default)]
        pub transfers: Vec<Transfer>,
        /// The sum of its payouts that are now `paid`, by currency.
        #[serde(default)]
        #[cfg_attr(test, ts(type = "Record<string, number>"))]
        pub paid_out: BTreeMap<String, i64>,
    }

    /// Money sent from a Stripe balance to a bank.
    pub struct Payout {
        /// Stripe's id.
        pub id: String,
        /// The connected account; null for the platform's own.
        pub account: Option<String>,
        /// Stripe's word for its state.
        pub status: String,
        /// In minor units.
        pub amount: i64,
        /// The currency of `amount`.
        pub currency: String,
        /// Stripe's failure code.
        pub failure: Option<String>,
    }

    /// Money moved to a connected account.
    pub struct Transfer {
        /// Stripe's id.
        pub id: String,
        /// Its destination.
        pub account: Option<String>,
        /// In minor units.
        pub amount: i64,
        /// The currency of `amount` and `reversed`.
        pub currency: String,
        /// How much was taken back.
        pub reversed: i64,
    }

    /// Whatever the app bills, with what it holds and why.
    pub struct Subject {
        /// The app's own id.
        pub subject: String,
        /// Whether these are live or test purchases.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        #[cfg_attr(test, ts(type = "Mode"))]
        pub mode: Mode,
        /// What it holds now, by name.
        #[cfg_attr(test, ts(type = "Partial<Record<string, Entitlement>>"))]
        pub entitlements: BTreeMap<String, Entitlement>,
        /// Its newest 100 subscriptions.
        pub subscriptions: Vec<Subscription>,
        /// Its newest 100 orders.
        pub orders: Vec<Order>,
    }

    /// A right that a subject holds.
    #[derive(Copy)]
    pub struct Entitlement {
        /// The latest deadline; null if any grant is open-ended.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        #[cfg_attr(test, ts(type = "string | null"))]
        pub until: Option<Timestamp>,
        /// The sum of the seats.
        pub quantity: i64,
    }

    /// What the app says that an order must be.
    #[derive(Default, PartialOrd, Ord)]
    #[serde(deny_unknown_fields)]
    #[cfg_attr(test, ts(optional_fields))]
    pub struct Expectation {
        /// Its owner.
        pub subject: String,
        /// Its list price in minor units, before discounts and added tax.
        pub amount: i64,
        /// The currency of `amount`.
        pub currency: String,
        /// The catalog product that it grants.
        pub product: Option<String>,
        /// The connected account of a direct charge.
        pub account: Option<String>,
        /// The app's own note, such as a cart id.
        pub reference: Option<String>,
    }

    /// An entitlement given by hand.
    #[derive(Copy)]
    #[serde(deny_unknown_fields)]
    pub struct Grant {
        /// When it ends; null for never. It must be given, so that a slip cannot grant for ever.
        #[serde(deserialize_with = "crate::rfc3339::optional")]
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        #[cfg_attr(test, ts(type = "Date | string | null"))]
        pub until: Option<Timestamp>,
        /// Its seats; 1 if left out.
        #[serde(default = "one")]
        #[cfg_attr(test, ts(as = "Option<i64>", optional))]
        pub quantity: i64,
    }
}

fn one() -> i64 {
    1
}

impl Default for Grant {
    fn default() -> Self {
        Self { until: None, quantity: one() }
    }
}

impl OrderStatus {
    /// The word that the API shows.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Failed => "failed",
            Self::Paid => "paid",
            Self::Held => "held",
            Self::Disputed => "disputed",
            Self::Refunded => "refunded",
        }
    }
}

impl HoldReason {
    /// The word that the API shows.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AccountMismatch => "account_mismatch",
            Self::UnknownProduct => "unknown_product",
            Self::CurrencyMismatch => "currency_mismatch",
            Self::AmountMismatch => "amount_mismatch",
        }
    }
}

/// A subscription's stored view: its state before the clock is looked at, and the times at which that changes.
#[derive(Serialize, Deserialize)]
pub(crate) struct SubscriptionView {
    #[serde(flatten)]
    pub subscription: Subscription,
    pub until_ms: Option<i64>,
    pub stale_ms: Option<i64>,
}

impl SubscriptionView {
    pub fn at(self, now: i64) -> Subscription {
        let access = self.subscription.access && time::lasts(self.until_ms, now);
        Subscription { access, stale: !time::lasts(self.stale_ms, now), ..self.subscription }
    }
}

impl Subscription {
    /// Reads a stored view as it stands at `now`.
    pub fn from_view(view: &str, now: Timestamp) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<SubscriptionView>(view)?.at(now.as_millisecond()))
    }
}

macro_rules! timeless {
    ($($name:ident),*) => {$(
        impl $name {
            /// Reads a stored view, which does not depend on the time.
            pub fn from_view(view: &str, _now: Timestamp) -> serde_json::Result<Self> {
                serde_json::from_str(view)
            }
        }
    )*};
}
timeless!(Order, Account, Payout, Transfer);

/// So many seats of an entitlement until one deadline. A subject's view is a list of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShareView<S> {
    pub entitlement: S,
    pub until_ms: Option<i64>,
    pub quantity: i64,
}

/// What a subject with this stored view holds at `now`.
pub fn entitlements(subject_view: &str, now: Timestamp) -> serde_json::Result<BTreeMap<String, Entitlement>> {
    let mut held = BTreeMap::new();
    for share in serde_json::from_str::<Vec<ShareView<String>>>(subject_view)? {
        if time::lasts(share.until_ms, now.as_millisecond()) {
            let until = share.until_ms.map(time::timestamp);
            let total = held.entry(share.entitlement).or_insert(Entitlement { until, quantity: 0 });
            total.until = total.until.zip(until).map(|(a, b)| a.max(b));
            total.quantity = total.quantity.saturating_add(share.quantity);
        }
    }
    Ok(held)
}
