//! What is known about a one-time purchase, and the notices that it is owed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::subject::{Share, add_share};
use super::verdict::{Accepted, OrderVerdict};
use super::{Checkout, Fold, Folded, Owners};
use crate::catalog::Rules;
use crate::key::Key;
use crate::state::Effects;
use crate::stored::{keep_max, keep_min, to_json};
use crate::time::MINUTE;
use crate::timeline::{EventRef, Snapshot, Timeline};
use crate::view::{Expectation, Order, OrderStatus};

/// The most refunds, and the most disputes, that are counted for one order.
const MAX_REVERSALS: usize = 1000;
/// How long a held PaymentIntent waits for a Checkout Session to explain its amount.
const SESSION_WAIT: i64 = MINUTE;

/// How far the money has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    #[default]
    Pending,
    Failed,
    Paid,
    Refunded,
}

stored! {
    struct Line {
        /// A catalog name.
        sku: Option<String>,
        /// What else the catalog may know it by, the most specific first.
        ids: Vec<String>,
        quantity: Option<i64>,
        /// The list price of all its units.
        price: i64,
    }
}

stored! {
    /// What the buyer was asked to pay for what, before discounts and added tax.
    struct Quote {
        currency: String,
        lines: Vec<Line>,
    }
}

stored! {
    /// A Checkout Session, a PaymentIntent, or another provider's order at one time.
    struct Payment {
        stage: Stage,
        refunded: i64,
        amount: i64,
        currency: String,
        quote: Quote,
        /// It pays for a subscription, besides any lines in `quote`.
        recurring: bool,
        subject: Option<String>,
        customer: Option<String>,
        account: Option<String>,
        created: Option<i64>,
    }
}

stored! {
    /// A refund, a dispute or a Paddle adjustment, as its newest event showed it.
    struct Reversal {
        at_us: i64,
        /// Settles a tie in time: later statuses rank higher.
        rank: u8,
        effect: Effect,
        amount: i64,
        made: i64,
        event: Option<EventRef>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    #[default]
    None,
    Refund,
    Dispute,
    /// A Paddle chargeback that is marked as reversed.
    DisputeReversed,
    /// Paddle's separate record of a chargeback's reversal, which does not name the chargeback.
    CounterDispute,
}

#[derive(Clone, Debug)]
pub(crate) enum OrderFact {
    /// A Checkout Session, or another provider's order.
    Sale(Box<Snapshot<Payment>>),
    Intent(Box<Snapshot<Payment>>),
    /// To a Checkout Session: the id of its PaymentIntent.
    PaidBy(String),
    /// Lemon Squeezy's custom data named its owner.
    CheckedOut(Checkout),
    /// A subscription names it as its first payment.
    Recurring,
    /// An email address. One that the buyer `entered` wins over one that receipts are sent to.
    Email {
        entered: bool,
        at: i64,
        email: String,
    },
    /// A Stripe charge's running total.
    Charge {
        at: i64,
        refunded: i64,
        event: Option<EventRef>,
    },
    Reversal(String, Reversal),
    /// A Stripe refund failed or was canceled at or before this time.
    RefundFailed(String, i64),
    Expected(Expectation),
    Released,
}

stored! {
    /// What the app has been told.
    struct Told {
        paid: bool,
        status: Option<OrderStatus>,
        refunded: i64,
        subject: Option<String>,
        /// The id that its notices began under, which keeps them in one stream when a PaymentIntent takes over.
        stream: Option<String>,
        /// When its delayed `order.held` is due.
        held_at: Option<i64>,
    }
}

stored! {
    struct OrderState {
        sales: Timeline<Payment>,
        intents: Timeline<Payment>,
        intent: Option<String>,
        checkout: Checkout,
        recurring: bool,
        email: Option<(bool, i64, String)>,
        charge: Option<(i64, i64, Option<EventRef>)>,
        reversals: BTreeMap<String, Reversal>,
        failures: BTreeMap<String, i64>,
        expected: Option<Expectation>,
        /// The expectation under its Checkout Session's id.
        session_expected: Option<Expectation>,
        /// When it was first listed, which stands in until the provider says when it was made.
        listed: Option<i64>,
        released: bool,
        accepted: Vec<Accepted>,
        told: Told,
    }
}

impl OrderState {
    pub fn add(&mut self, fact: OrderFact) {
        match fact {
            OrderFact::Sale(snapshot) => self.sales.add(*snapshot),
            OrderFact::Intent(snapshot) => self.intents.add(*snapshot),
            OrderFact::PaidBy(intent) => keep_max(&mut self.intent, Some(intent)),
            OrderFact::CheckedOut(checkout) => self.checkout.merge(checkout),
            OrderFact::Recurring => self.recurring = true,
            OrderFact::Email { entered, at, email } => keep_max(&mut self.email, Some((entered, at, email))),
            OrderFact::Charge { at, refunded, event } => keep_max(&mut self.charge, Some((at, refunded, event))),
            OrderFact::Reversal(id, reversal) => keep_max(self.reversals.entry(id).or_default(), reversal),
            OrderFact::RefundFailed(id, at) => {
                self.failures.entry(id).and_modify(|first| *first = at.min(*first)).or_insert(at);
            }
            OrderFact::Expected(expectation) => self.expected = Some(expectation),
            OrderFact::Released => self.released = true,
        }
        if self.reversals.len() > MAX_REVERSALS {
            self.reversals.pop_last();
        }
        if self.failures.len() > MAX_REVERSALS {
            self.failures.pop_last();
        }
    }

    /// Takes in what was known under the id of this PaymentIntent's Checkout Session.
    pub fn absorb(&mut self, session: Self) {
        self.sales.merge(session.sales);
        keep_max(&mut self.email, session.email);
        keep_min(&mut self.listed, session.listed);
        self.session_expected = session.expected.or(self.session_expected.take());
        self.accepted.extend(session.accepted);
        self.released |= session.released;
        let paid = self.told.paid || session.told.paid;
        if session.told.stream.is_some() && (self.told.status.is_none() || (session.told.paid && !self.told.paid)) {
            self.told = session.told;
        }
        self.told.paid = paid;
    }

    /// Whether the fact could carry the order past `paid` before that has been announced.
    pub fn may_overtake_paid(&self, fact: &OrderFact) -> bool {
        let reverses = match fact {
            OrderFact::Charge { .. } | OrderFact::Reversal(..) => true,
            OrderFact::Sale(snapshot) => snapshot.value.stage == Stage::Refunded,
            _ => false,
        };
        reverses && !self.told.paid && self.stage() >= Stage::Paid
    }

    pub fn payments(&self) -> impl Iterator<Item = &Payment> {
        self.sales.value().into_iter().chain(self.intents.value())
    }

    /// A PaymentIntent's failed attempt says nothing about its Session, whose buyer can try again.
    pub fn stage(&self) -> Stage {
        let stages = || self.payments().map(|payment| payment.stage);
        stages().find(|stage| *stage >= Stage::Paid).or(stages().next()).unwrap_or_default()
    }

    /// Whether its PaymentIntent's metadata says both what was bought and for whom.
    pub fn is_tagged(&self) -> bool {
        let intent = self.intents.value();
        intent
            .is_some_and(|intent| intent.subject.is_some() && intent.quote.lines.iter().any(|line| line.sku.is_some()))
    }

    pub fn is_recurring(&self) -> bool {
        self.recurring || self.payments().any(|payment| payment.recurring)
    }

    pub fn expectation(&self) -> Option<&Expectation> {
        self.expected.as_ref().or(self.session_expected.as_ref())
    }

    pub fn subject(&self) -> Option<&String> {
        let named = || [&self.intents, &self.sales].into_iter().find_map(|of| of.value()?.subject.as_ref());
        self.expectation().map(|expected| &expected.subject).or_else(named).or(self.checkout.subject.as_ref())
    }

    pub fn customer(&self) -> Option<&String> {
        self.payments().find_map(|payment| payment.customer.as_ref())
    }

    pub fn account(&self) -> Option<&String> {
        self.payments().find_map(|payment| payment.account.as_ref())
    }

    pub fn created(&self) -> Option<i64> {
        self.payments().filter_map(|payment| payment.created).min()
    }

    pub fn fold(&mut self, fold: &mut Fold, rules: &Rules, owners: Owners, reversals: Vec<OrderFact>) -> Folded {
        let key = fold.key;
        if !reversals.is_empty() {
            if let Some(verdict) = self.verdict(key, rules).filter(|verdict| verdict.status == OrderStatus::Paid) {
                self.announce(fold, &self.view(key, &verdict, &owners));
            }
            reversals.into_iter().for_each(|fact| self.add(fact));
        }
        // Whoever paid before the ledger existed has been served already.
        self.told.paid |= fold.imported && self.stage() >= Stage::Paid;
        let as_of = [&self.sales, &self.intents].into_iter().filter_map(|of| Some(of.newest()?.snapshot.at())).max();
        let Some(mut verdict) = self.verdict(key, rules) else { return Folded { as_of, ..Folded::default() } };
        if let Some(accepted) = verdict.accepted.take() {
            self.accepted = accepted;
        }
        let created = self.created().unwrap_or_else(|| *self.listed.get_or_insert(fold.now));
        let order = self.view(key, &verdict, &owners);
        let wake_at = self.announce(fold, &order);

        let mut gives = Vec::new();
        for (_, product, quantity) in verdict.products.iter().filter(|_| order.status == OrderStatus::Paid) {
            for name in &product.entitlements {
                add_share(&mut gives, Share { name: name.clone(), until: None, quantity: *quantity });
            }
        }
        let Owners { subjects, watches } = owners;
        Folded {
            view: Some(to_json(&order)),
            status: Some(order.status.as_str().into()),
            unowned: subjects.is_empty(),
            wake_at,
            effects: Effects { subjects, gives, watches, account: order.account, order: None, created },
            as_of,
            ..Folded::default()
        }
    }

    fn view(&self, key: &Key, verdict: &OrderVerdict, owners: &Owners) -> Order {
        let mut products: Vec<String> = verdict.products.iter().map(|(name, ..)| (*name).into()).collect();
        products.sort();
        products.dedup();
        let expected = || self.expectation().map(|expected| (expected.amount, expected.currency.clone()));
        let paid = self.payments().next().map(|payment| (payment.amount, payment.currency.clone()));
        let (amount, currency) = paid.or_else(expected).unwrap_or_default();
        Order {
            provider: key.provider.into(),
            id: key.id.clone(),
            subject: owners.subjects.first().cloned(),
            customer: self.customer().cloned(),
            account: self.account().cloned(),
            reference: self.expectation().and_then(|expected| expected.reference.clone()),
            email: self.email.as_ref().map(|(.., email)| email.clone()),
            status: verdict.status,
            reason: verdict.reason.filter(|_| verdict.status == OrderStatus::Held),
            products,
            quantity: verdict.products.iter().map(|(.., quantity)| quantity).sum::<i64>().max(1),
            amount,
            currency,
            refunded: verdict.refunded,
        }
    }

    /// Sends what the app is owed. Returns when to come back, if a notice has to wait.
    fn announce(&mut self, fold: &mut Fold, order: &Order) -> Option<i64> {
        let alone = self.sales.value().is_none();
        let told = &mut self.told;
        let entered = told.status != Some(order.status);
        if order.status == OrderStatus::Held && entered && alone && fold.news {
            let due = *told.held_at.get_or_insert(fold.now + SESSION_WAIT);
            if due > fold.now {
                return Some(due);
            }
        }
        let kind = match order.status {
            OrderStatus::Paid if !told.paid => Some("order.paid"),
            OrderStatus::Paid if entered => Some("order.updated"),
            OrderStatus::Held if entered => Some("order.held"),
            OrderStatus::Failed if entered => Some("order.failed"),
            OrderStatus::Refunded if entered => Some("order.refunded"),
            OrderStatus::Disputed if entered => Some("order.disputed"),
            _ if told.paid && (told.refunded, &told.subject) != (order.refunded, &order.subject) => {
                Some("order.updated")
            }
            _ => None,
        };
        if let Some(kind) = kind {
            fold.announce(kind, &[told.stream.get_or_insert_with(|| order.id.clone())], order);
        }
        told.paid |= order.status == OrderStatus::Paid;
        (told.status, told.refunded, told.held_at) = (Some(order.status), order.refunded, None);
        told.subject.clone_from(&order.subject);
        None
    }
}
