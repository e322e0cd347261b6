//! Why a purchase does or does not give access, in words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Rules;
use crate::fold::grant::GrantState;
use crate::fold::order::{Effect, OrderState};
use crate::fold::subscription::{Access, SubscriptionState};
use crate::key::Key;
use crate::providers::{self, BillingProvider};
use crate::state::{Body, State};
use crate::time::{self, timestamp};
use crate::timeline::EventRef;
use crate::view::{Expectation, HoldReason, OrderStatus};

const NO_OWNER: &str = "Link its customer to a subject, or set a subject in the checkout's metadata.";

/// Why a subscription, an order or a manual grant does or does not give access.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Explanation {
    /// The entitlements that it gives now, in its own mode.
    pub grants: Vec<String>,
    /// Where it stands, as a sentence.
    pub verdict: String,
    /// The event that decided that; null if the app or a fetch did.
    pub event: Option<EventRef>,
    /// What to do, if it should give access and does not.
    pub fix: Option<String>,
}

/// Explains the object with this stored state, listed or not. `None` if it is of a kind that never gives access.
pub fn explain(key: &Key, state: &[u8], rules: &Rules, now: Timestamp) -> Option<Explanation> {
    let (state, now) = (State::decode(state).ok()?, now.as_millisecond());
    let mut explanation = match &state.body {
        Body::Subscription(subscription) => explain_subscription(subscription, key, rules, now, state.fetched),
        Body::Order(order) => explain_order(order, key, rules),
        Body::Alias(_, intent) => says(format!("It is part of the order {intent}."), None),
        Body::Grant(grant) => explain_grant(grant, now),
        _ => return None,
    };
    let lasting = state.effects.gives.iter().filter(|share| time::lasts(share.until, now));
    explanation.grants = lasting.map(|share| share.name.clone()).collect();
    if !explanation.grants.is_empty() && state.effects.subjects.is_empty() {
        explanation.grants.clear();
        explanation.verdict.push_str(" It has no owner, so nobody gets access.");
        explanation.fix = Some(NO_OWNER.into());
    }
    Some(explanation)
}

fn says(verdict: impl Into<String>, fix: Option<&str>) -> Explanation {
    Explanation { verdict: verdict.into(), fix: fix.map(Into::into), ..Explanation::default() }
}

/// How to get an object whose own events were missed.
fn recovery(key: &Key) -> &'static str {
    let can_sync = providers::find(key.provider).is_some_and(BillingProvider::lists_objects);
    if can_sync { "run `oncehook sync`" } else { "resend its events from the provider" }
}

fn lasting(until: Option<i64>) -> String {
    until.map_or("with no end date".into(), |until| format!("until {}", timestamp(until)))
}

fn explain_grant(grant: &GrantState, now: i64) -> Explanation {
    let verdict = match grant.until {
        _ if grant.quantity == 0 => "It was granted by hand, and revoked.".into(),
        Some(until) if until <= now => format!("It was granted by hand, and ended at {}.", timestamp(until)),
        until => format!("It was granted by hand, {}.", lasting(until)),
    };
    says(verdict, None)
}

fn explain_subscription(
    state: &SubscriptionState,
    key: &Key,
    rules: &Rules,
    now: i64,
    fetched: Option<i64>,
) -> Explanation {
    let Some(current) = state.current_terms(key, rules) else {
        let fix = format!("Enable the provider's subscription events for this endpoint, and {}.", recovery(key));
        return says("Its checkout is known, but no event about the subscription itself has arrived.", Some(&fix));
    };
    let (terms, status) = (&current.terms, &current.terms.status);
    let mut explanation = if let Some(account) = &terms.account {
        says(format!("It is on the connected account {account}, whose subscriptions grant nothing."), None)
    } else if !current.access {
        let fix = "To keep access while a payment is retried, set access_while_past_due = true under [billing].";
        says(format!("It is {status}, which gives no access."), (terms.access == Access::PastDue).then_some(fix))
    } else if let Some(until) = current.until.filter(|until| *until <= now) {
        says(format!("Its access ended at {}.", timestamp(until)), None)
    } else if !current.is_matched() {
        let ids: Vec<_> = terms.items.iter().filter_map(|item| item.ids.first()).collect();
        let fix = format!("List its id under a product: {} = {ids:?}.", key.provider);
        says(format!("It is {status}, but matches no product in the catalog."), Some(&fix))
    } else if current.gives.is_empty() {
        says(format!("It is {status}, but has no seats, or its product has no entitlements."), None)
    } else {
        says(format!("It is {status}, {}.", lasting(current.until)), None)
    };
    let doubts = [
        (!time::lasts(current.stale_at(fetched), now), " Its renewal is over three days late: an event was missed."),
        (current.ambiguous, " Its newest events do not say which of them came last."),
        (terms.truncated, " The provider left some of its items out."),
    ];
    for (_, doubt) in doubts.iter().filter(|(holds, _)| *holds) {
        explanation.verdict.push_str(doubt);
        let fix = if key.is_fetchable() { "Run `oncehook sync --flagged`." } else { "Resend its newest event." };
        explanation.fix.get_or_insert_with(|| fix.into());
    }
    Explanation { event: current.event.cloned(), ..explanation }
}

fn explain_order(order: &OrderState, key: &Key, rules: &Rules) -> Explanation {
    let paying = [&order.sales, &order.intents].into_iter().filter_map(|of| of.newest()).map(|newest| newest.snapshot);
    let payment = paying.rev().max_by_key(|snapshot| snapshot.value.stage).and_then(|snapshot| snapshot.event.clone());
    let reversal = |effect| order.with_effect(effect).map(|(_, reversal)| reversal).max()?.event.clone();
    let Some(verdict) = order.verdict(key, rules) else {
        return Explanation { event: payment, ..explain_no_order(order, key) };
    };
    let (explanation, event) = match verdict.status {
        OrderStatus::Pending => (says("It is expected or checked out, but no payment has arrived.", None), None),
        OrderStatus::Failed => (says("Its payment failed, or its checkout expired.", None), None),
        OrderStatus::Paid if verdict.products.is_empty() => (
            says("It is paid, but names no product.", Some("To grant something, name a product in its expectation.")),
            None,
        ),
        OrderStatus::Paid if verdict.reason.is_some() => (says("It is paid: it was held, then released.", None), None),
        OrderStatus::Paid => (says("It is paid.", None), None),
        OrderStatus::Held => (explain_hold(order, key, verdict.reason), None),
        OrderStatus::Disputed => (says("It was paid, but a dispute is open or lost.", None), reversal(Effect::Dispute)),
        OrderStatus::Refunded => {
            let charge = order.charge.as_ref().filter(|charge| charge.1 > 0).and_then(|charge| charge.2.clone());
            (says("It was refunded in full.", None), reversal(Effect::Refund).or(charge))
        }
    };
    Explanation { event: event.or(payment), ..explanation }
}

fn explain_no_order(order: &OrderState, key: &Key) -> Explanation {
    if order.is_recurring() {
        says("It is no order: it pays for a subscription, which gives the access.", None)
    } else if order.sales.value().is_some() || order.expectation().is_some() || order.is_tagged() {
        says(
            "It is no order: it pays for a subscription product.",
            Some("If that product is sold once, give it prices."),
        )
    } else if order.intents.value().is_some() {
        let fix = "Set `sku` and a subject in the PaymentIntent's metadata, or put an expectation on it.";
        says("It is no order: no Checkout Session, expectation or metadata says what it bought.", Some(fix))
    } else {
        says("Events name it, but its payment has not arrived.", Some(&format!("To bring it in, {}.", recovery(key))))
    }
}

fn explain_hold(order: &OrderState, key: &Key, reason: Option<HoldReason>) -> Explanation {
    let quote = order.quote().unwrap_or_default();
    let price = quote.lines.iter().map(|line| line.price).fold(0, i64::saturating_add);
    let names: Vec<_> = quote.lines.iter().filter_map(|line| line.sku.as_ref().or(line.ids.first())).collect();
    let place = |account: Option<&String>| account.cloned().unwrap_or_else(|| "the platform's account".into());
    let (listed, paid_on) =
        (format!("its list price is {price} {} in minor units", quote.currency), place(order.account()));
    let (fault, fix) = match (reason, order.expectation()) {
        (Some(HoldReason::AccountMismatch), expected) => (
            format!("it was paid on {paid_on}, not on {}", place(expected.and_then(|e| e.account.as_ref()))),
            "Put an expectation on it that names that account".into(),
        ),
        (Some(HoldReason::UnknownProduct), Some(Expectation { product: Some(name), .. })) => {
            (format!("its expectation names {name:?}, which is not in the catalog"), "Add that product".into())
        }
        (Some(HoldReason::UnknownProduct), _) if names.is_empty() => (
            "it names no product".into(),
            "Set metadata.sku at checkout. For this one, put an expectation on it".into(),
        ),
        (Some(HoldReason::UnknownProduct), _) => (
            format!("the catalog does not know all of {names:?}"),
            format!("Add a product of that name, or list the id under a product's `{}`", key.provider),
        ),
        (_, Some(expected)) => (
            format!("{listed}, but {} {} was expected", expected.amount, expected.currency),
            "Correct its expectation".into(),
        ),
        (_, None) => (format!("{listed}, which is not its product's"), "Add the price of one unit to `prices`".into()),
    };
    says(format!("It is held: {fault}."), Some(&format!("{fix}, or release the order.")))
}
