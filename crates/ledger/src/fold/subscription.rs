//! Subscriptions: whether one gives access, to what, and until when.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::app_store::{Purchase, StoreEvent};
use super::customer::Customers;
use super::subject::{Share, add_share};
use super::{Checkout, Fold, Folded, Owners, REFETCH_DELAY};
use crate::apply::Attention;
use crate::catalog::Rules;
use crate::key::Key;
use crate::providers;
use crate::state::Effects;
use crate::stored::{keep_min, to_json};
use crate::time::{self, DAY};
use crate::timeline::{EventRef, Snapshot, Timeline};
use crate::view::{Subscription, SubscriptionView};

/// How long after its renewal an open-ended subscription may go without news.
const STALE_AFTER: i64 = 3 * DAY;

/// What a provider's status means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    #[default]
    No,
    PastDue,
    Yes,
}

impl Access {
    /// For the statuses that most providers share.
    pub fn of(status: &str) -> Self {
        match status {
            "active" | "trialing" => Self::Yes,
            "past_due" => Self::PastDue,
            _ => Self::No,
        }
    }
}

stored! {
    struct SubscriptionItem {
        /// What the catalog may know it by, the most specific first.
        ids: Vec<String>,
        quantity: i64,
    }
}

stored! {
    /// A subscription at one time, in every provider's terms.
    struct Terms {
        access: Access,
        status: String,
        until: Option<i64>,
        renews: Option<i64>,
        items: Vec<SubscriptionItem>,
        /// Entitlements that the provider itself names.
        entitlements: Vec<String>,
        subject: Option<String>,
        customer: Option<String>,
        account: Option<String>,
        created: Option<i64>,
        /// The provider left some items out.
        truncated: bool,
    }
}

#[derive(Clone, Debug)]
pub(crate) enum SubscriptionFact {
    Snapshot(Box<Snapshot<Terms>>),
    /// The checkout named its owner.
    CheckedOut(Checkout),
    Store(Box<StoreEvent>),
}

stored! {
    struct SubscriptionState {
        snapshots: Timeline<Terms>,
        checkout: Checkout,
        purchase: Purchase,
        /// `subscription.unmatched` has been sent, and still holds.
        unmatched: bool,
    }
}

/// A subscription's newest terms, read against the catalog.
pub(crate) struct CurrentTerms<'a> {
    pub terms: Cow<'a, Terms>,
    pub event: Option<&'a EventRef>,
    pub as_of: i64,
    pub ambiguous: bool,
    /// Whether its status gives access. `until` may have passed all the same.
    pub access: bool,
    pub until: Option<i64>,
    pub products: Vec<String>,
    pub quantity: i64,
    pub gives: Vec<Share>,
}

impl CurrentTerms<'_> {
    pub fn is_matched(&self) -> bool {
        !self.products.is_empty() || !self.terms.entitlements.is_empty()
    }

    /// When it counts as stale if no news comes. A fetch moves that on, since it proves that nothing was missed before.
    pub fn stale_at(&self, fetched: Option<i64>) -> Option<i64> {
        let renews = self.terms.renews.filter(|_| self.access && self.until.is_none())?;
        Some(renews.max(fetched.unwrap_or(0)) + STALE_AFTER)
    }
}

impl SubscriptionState {
    pub fn add(&mut self, fact: SubscriptionFact) {
        match fact {
            SubscriptionFact::Snapshot(snapshot) => self.snapshots.add(*snapshot),
            SubscriptionFact::CheckedOut(checkout) => self.checkout.merge(checkout),
            SubscriptionFact::Store(event) => self.purchase.add(*event),
        }
    }

    pub fn owners<'a>(&self, customers: &mut impl Customers<'a>) -> Owners {
        let Some(terms) = self.snapshots.value() else { return self.purchase.owners(customers) };
        let named = terms.subject.as_ref().or(self.checkout.subject.as_ref());
        Owners::of(named, terms.customer.as_ref(), customers)
    }

    pub fn current_terms(&self, key: &Key, rules: &Rules) -> Option<CurrentTerms<'_>> {
        let (terms, event, as_of, ambiguous) = match self.snapshots.newest() {
            Some(newest) => {
                let snapshot = newest.snapshot;
                (Cow::Borrowed(&snapshot.value), snapshot.event.as_ref(), snapshot.at(), newest.ambiguous)
            }
            None => {
                self.purchase.terms().map(|(terms, last)| (Cow::Owned(terms), last.event.as_ref(), last.at, false))?
            }
        };
        let allowed = terms.access == Access::Yes || (terms.access == Access::PastDue && rules.access_while_past_due);
        let access = allowed && terms.account.is_none();
        let until = terms.until.filter(|_| access);
        let (mut products, mut gives, mut seats) = (Vec::<String>::new(), Vec::new(), None);
        for item in &terms.items {
            let Some((name, product)) = rules.find(key.provider, &item.ids) else { continue };
            if !products.iter().any(|listed| listed == name) {
                products.push(name.into());
            }
            *seats.get_or_insert(0) += item.quantity;
            for name in &product.entitlements {
                add_share(&mut gives, Share { name: name.clone(), until, quantity: item.quantity });
            }
        }
        for name in &terms.entitlements {
            add_share(&mut gives, Share { name: name.clone(), until, quantity: 1 });
        }
        if providers::find(key.provider).is_some_and(|provider| provider.traits.single_seat) {
            gives.iter_mut().for_each(|share| share.quantity = 1);
        }
        gives.retain(|share| access && share.quantity > 0);
        let quantity = seats.unwrap_or_else(|| terms.items.iter().map(|item| item.quantity).sum());
        Some(CurrentTerms { terms, event, as_of, ambiguous, access, until, products, quantity, gives })
    }

    pub fn fold(&mut self, fold: &mut Fold, rules: &Rules, owners: Owners, fetched: Option<i64>) -> Folded {
        let key = fold.key;
        let Some(current) = self.current_terms(key, rules) else { return Folded::default() };
        let stale_ms = current.stale_at(fetched);
        let unmatched = current.access && !current.is_matched() && time::lasts(current.until, fold.now);
        let CurrentTerms { terms, as_of, ambiguous, access, until, products, quantity, gives, .. } = current;
        let mut refetch_at = stale_ms;
        let doubtful = (ambiguous || terms.truncated) && fetched.is_none_or(|at| at < as_of + time::SECOND);
        keep_min(&mut refetch_at, doubtful.then_some(as_of + REFETCH_DELAY));
        let subscription = Subscription {
            provider: key.provider.into(),
            id: key.id.clone(),
            subject: owners.subjects.first().cloned(),
            subjects: owners.subjects,
            customer: terms.customer.clone(),
            account: terms.account.clone(),
            status: terms.status.clone(),
            access,
            until: until.map(time::timestamp),
            renews_at: terms.renews.map(time::timestamp),
            products,
            quantity,
            ambiguous,
            stale: false,
        };
        let created = terms.created.unwrap_or(as_of);
        let view = SubscriptionView { subscription, until_ms: until, stale_ms };
        let json = to_json(&view);
        let subscription = view.at(fold.now);
        if unmatched && !self.unmatched {
            fold.announce("subscription.unmatched", &[&key.id], &subscription);
        }
        self.unmatched = unmatched;
        let Subscription { subjects, account, status, .. } = subscription;
        Folded {
            view: Some(json),
            status: Some(status),
            attention: unmatched.then_some(Attention::Unmatched),
            unowned: subjects.is_empty(),
            wake_at: until.filter(|_| unmatched),
            refetch_at: if key.is_fetchable() { refetch_at } else { stale_ms },
            effects: Effects { subjects, gives, watches: owners.watches, account, order: None, created },
            as_of: Some(as_of),
        }
    }
}
