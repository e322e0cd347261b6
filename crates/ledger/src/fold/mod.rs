//! From an object's state to its row and its notices: one module for each kind of object.

pub(crate) mod app_store;
pub(crate) mod connect;
pub(crate) mod customer;
pub(crate) mod grant;
pub(crate) mod order;
pub(crate) mod subject;
pub(crate) mod subscription;
pub(crate) mod verdict;

use jiff::Timestamp;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::customer::Customers;
use self::order::OrderFact;
use crate::apply::Attention;
use crate::catalog::Rules;
use crate::key::Key;
use crate::notice::{self, Notice};
use crate::state::{Body, Effects, State};
use crate::stored::keep_min;
use crate::time::SECOND;
use crate::timeline::EventRef;

/// How long after a doubtful event its object is fetched. Times are in whole seconds, so a fetch in the event's own
/// second could not be shown to be newer.
pub(crate) const REFETCH_DELAY: i64 = 2 * SECOND;

/// Whose a purchase is, and which customers were asked.
#[derive(Default)]
pub(crate) struct Owners {
    pub subjects: Vec<String>,
    pub watches: Vec<String>,
}

impl Owners {
    /// The subject that a purchase names itself, or else its customer's.
    fn of<'a>(named: Option<&String>, customer: Option<&String>, customers: &mut impl Customers<'a>) -> Self {
        match (named, customer) {
            (Some(subject), _) => Self { subjects: vec![subject.clone()], watches: Vec::new() },
            (None, Some(id)) => {
                Self { subjects: customers(id).owner().into_iter().cloned().collect(), watches: vec![id.clone()] }
            }
            (None, None) => Self::default(),
        }
    }
}

stored! {
    /// A checkout named a purchase's owner.
    struct Checkout {
        at: i64,
        event: Option<EventRef>,
        subject: Option<String>,
    }
}

impl Checkout {
    /// The newest wins, and an event that is read again replaces its earlier reading.
    fn merge(&mut self, other: Self) {
        if (other.at, &other.event) >= (self.at, &self.event) {
            *self = other;
        }
    }
}

pub(crate) fn owners<'a>(state: &State, customers: &mut impl Customers<'a>) -> Owners {
    let mut owners = match &state.body {
        Body::Subscription(subscription) => subscription.owners(customers),
        Body::Order(order) => Owners::of(order.subject(), order.customer(), customers),
        _ => return Owners::default(),
    };
    if owners.subjects.is_empty() {
        owners.subjects.extend(state.assigned.clone());
    }
    owners
}

/// The parts of a row that a fold decides.
#[derive(Default)]
pub(crate) struct Folded {
    pub view: Option<String>,
    pub status: Option<String>,
    pub attention: Option<Attention>,
    pub unowned: bool,
    pub wake_at: Option<i64>,
    pub refetch_at: Option<i64>,
    pub effects: Effects,
    /// The time of its newest snapshot.
    pub as_of: Option<i64>,
}

impl Folded {
    pub fn digest(&self) -> u32 {
        let numbers = [self.attention.map(Attention::code), self.wake_at, self.refetch_at];
        let seed = numbers.iter().fold(0, |seed, number| xxh3_64_with_seed(&number.unwrap_or(-1).to_le_bytes(), seed));
        xxh3_64_with_seed(self.view.as_deref().unwrap_or_default().as_bytes(), seed) as u32
    }
}

/// The fold of one object.
pub(crate) struct Fold<'a> {
    pub key: &'a Key,
    pub now: i64,
    /// If false, its state is taken as already announced.
    pub news: bool,
    /// It is first seen by a fetch, so it dates from before the ledger.
    pub imported: bool,
    pub sequence: u64,
    notices: &'a mut Vec<Notice>,
}

impl<'a> Fold<'a> {
    pub fn new(key: &'a Key, now: Timestamp, news: bool, sequence: u64, notices: &'a mut Vec<Notice>) -> Self {
        Self { key, now: now.as_millisecond(), news, imported: false, sequence, notices }
    }

    /// Sends a notice in the stream that `topic` names, among those of this mode, provider and kind.
    fn announce(&mut self, kind: &'static str, topic: &[&str], data: &impl Serialize) {
        self.sequence += 1;
        if self.news {
            let Key { mode, provider, .. } = *self.key;
            let family = kind.split('.').next().unwrap_or(kind);
            let mut stream = String::with_capacity(96);
            stream.push_str(family);
            for part in [mode.as_str(), provider].iter().chain(topic).filter(|part| !part.is_empty()) {
                stream.extend([":", part]);
            }
            let body = notice::body(kind, crate::time::timestamp(self.now), mode, self.sequence, data);
            self.notices.push(Notice { kind, mode, stream, body });
        }
    }

    /// Folds anything but a subject.
    pub fn purchase(&mut self, state: &mut State, rules: &Rules, owners: Owners, reversals: Vec<OrderFact>) -> Folded {
        let mut folded = match &mut state.body {
            Body::Subscription(subscription) => subscription.fold(self, rules, owners, state.fetched),
            Body::Order(order) => {
                if state.erased.is_some() {
                    order.email = None;
                }
                order.fold(self, rules, owners, reversals)
            }
            Body::Alias(_, intent) => {
                Folded { effects: Effects { order: Some(intent.clone()), ..Effects::default() }, ..Folded::default() }
            }
            Body::Account(account) => account.fold(self),
            Body::Payout(payout) => payout.fold(self),
            Body::Transfer(snapshots) => connect::fold_transfer(snapshots, self.key),
            Body::Grant(grant) => grant.fold(),
            Body::Empty | Body::Customer(_) | Body::Subject(_) => Folded::default(),
        };
        state.known |= folded.view.is_some();
        // A snapshot from the thin event's own second is taken to tell of the same change, so no fetch is needed.
        let covered = |at: i64| state.fetched > Some(at) || folded.as_of >= Some(at - at % SECOND);
        let thin = state.thin.as_ref().map(|(at, _)| *at).filter(|at| !covered(*at));
        keep_min(&mut folded.refetch_at, thin);
        folded
    }
}
