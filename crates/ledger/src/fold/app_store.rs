//! Purchases in app stores, as RevenueCat reports them.
//!
//! Their events are changes, not snapshots, so a purchase's terms come from playing its newest events in their own order.

use serde::{Deserialize, Serialize};

use super::Owners;
use super::customer::{Customers, Move};
use super::subscription::{Access, SubscriptionItem, Terms};
use crate::providers;
use crate::stored::{keep_greatest, keep_min};
use crate::time::HOUR;
use crate::timeline::EventRef;

/// How many of the newest events are kept. Each states its whole period, so earlier ones matter only for a refund, an
/// expiry or a grace period.
const MAX_EVENTS: usize = 16;
/// The most ids that one user is known by. RevenueCat allows 50 aliases.
pub(crate) const MAX_USERS: usize = 64;
/// The most transfers that one purchase is followed through.
const MAX_HOPS: usize = 400;
/// A renewal is often reported after the period's end.
const RENEWAL_LEEWAY: i64 = HOUR;

/// What happened. Events of one instant are played in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    #[default]
    Subscribed,
    BoughtOnce,
    Extended,
    BillingIssue,
    Cancelled,
    Uncancelled,
    Refunded,
    Expired,
    RefundReversed,
}

stored! {
    struct StoreEvent {
        at: i64,
        /// When the period that it speaks of began.
        bought: i64,
        action: Action,
        transaction: Option<String>,
        expires: Option<i64>,
        grace: Option<i64>,
        trial: bool,
        product: Option<String>,
        entitlements: Vec<String>,
        /// `app_user_id`, then the same user's other ids.
        users: Vec<String>,
        event: Option<EventRef>,
    }
}

stored! {
    struct Purchase {
        events: Vec<StoreEvent>,
        created: Option<i64>,
    }
}

/// The newest period, after the events played so far.
struct Period<'a> {
    last: &'a StoreEvent,
    bought: i64,
    grace: Option<i64>,
    renews: bool,
    refunded: bool,
    expired: bool,
}

impl<'a> Period<'a> {
    fn new(first: &'a StoreEvent) -> Self {
        Self { last: first, bought: first.bought, grace: None, renews: true, refunded: false, expired: false }
    }

    fn play(mut self, event: &'a StoreEvent) -> Self {
        let same_transaction = event.transaction == self.last.transaction;
        // An expiry or a refund can be reported after the next period has begun. Some stores reuse transaction ids.
        let over_before = event.expires.is_some_and(|expires| expires <= self.bought);
        if event.bought < self.bought && (!same_transaction || over_before) {
            return self;
        }
        if !same_transaction || event.bought > self.bought {
            self = Self::new(event);
        }
        self.last = event;
        match event.action {
            Action::Subscribed => (self.renews, self.expired, self.grace) = (true, false, None),
            Action::Extended => self.expired = false,
            Action::BillingIssue => self.grace = event.grace.or(self.grace),
            Action::BoughtOnce | Action::Cancelled => self.renews = false,
            Action::Uncancelled => (self.renews, self.expired) = (true, false),
            Action::Refunded => self.refunded = true,
            Action::Expired => self.expired = true,
            Action::RefundReversed => (self.refunded, self.expired) = (false, false),
        }
        self
    }
}

impl Purchase {
    pub fn add(&mut self, event: StoreEvent) {
        keep_min(&mut self.created, Some(event.bought));
        keep_greatest(&mut self.events, event, MAX_EVENTS);
    }

    fn period(&self) -> Option<Period<'_>> {
        Some(self.events.iter().fold(Period::new(self.events.first()?), Period::play))
    }

    /// The terms now, and the event that decided them.
    pub fn terms(&self) -> Option<(Terms, &StoreEvent)> {
        let Period { last, grace, renews, refunded, expired, .. } = self.period()?;
        let status = match () {
            () if refunded => "refunded",
            () if expired => "expired",
            () if grace.is_some() => "in_grace_period",
            () if last.trial => "trialing",
            () => "active",
        };
        let over = refunded || expired;
        let leeway = if renews && grace.is_none() { RENEWAL_LEEWAY } else { 0 };
        let terms = Terms {
            access: if over { Access::No } else { Access::Yes },
            status: status.into(),
            until: last.expires.map(|expires| expires + leeway).max(grace),
            renews: last.expires.filter(|_| renews && !over),
            items: vec![SubscriptionItem { ids: last.product.iter().cloned().collect(), quantity: 1 }],
            entitlements: last.entitlements.clone(),
            customer: last.users.first().cloned(),
            created: self.created,
            ..Terms::default()
        };
        Some((terms, last))
    }

    /// The ids of the user in the newest event, with those that earlier events knew the same user by.
    fn users(&self) -> Vec<String> {
        let mut users = Vec::new();
        for event in self.events.iter().rev() {
            if users.is_empty() || event.users.iter().any(|user| users.contains(user)) {
                add_users(&mut users, &event.users);
            }
        }
        users.truncate(MAX_USERS);
        users
    }

    /// Follows the purchase from the users that its events name, through each later transfer.
    pub fn owners<'a>(&self, customers: &mut impl Customers<'a>) -> Owners {
        let (Some(period), Some(newest)) = (self.period(), self.events.last()) else { return Owners::default() };
        let mut moves_of = |users: &[String]| users.iter().flat_map(|user| &customers(user).moves).collect::<Vec<_>>();
        let mut subjects = self.users();
        let mut watches = subjects.clone();
        // If these users were themselves handed purchases, what they gave away before that cannot include this one.
        let received = moves_of(&subjects).into_iter().filter(|moved| moved.to.is_empty() && moved.at <= newest.at);
        let mut since = received.map(|moved| moved.at).fold(period.bought + 1, i64::max);
        let mut followed: Vec<&Move> = Vec::new();
        while followed.len() < MAX_HOPS {
            let open = |moved: &&Move| !moved.to.is_empty() && moved.at >= since && !followed.contains(moved);
            let Some(next) = moves_of(&subjects).into_iter().filter(open).min() else { break };
            (since, subjects) = (next.at, next.to.clone());
            add_users(&mut watches, &subjects);
            followed.push(next);
        }
        subjects.sort_by_key(|user| providers::is_anonymous(user));
        Owners { subjects, watches }
    }
}

pub(crate) fn add_users(users: &mut Vec<String>, more: &[String]) {
    for user in more {
        if !users.contains(user) {
            users.push(user.clone());
        }
    }
}
