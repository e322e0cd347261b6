//! Customers, which own nothing themselves but say whose their purchases are.

use std::sync::LazyLock;

use crate::state::{Body, State};
use crate::stored::keep_greatest;
use crate::timeline::{Snapshot, Timeline};

/// The newest RevenueCat transfers that are remembered for one user.
const MAX_MOVES: usize = 200;

/// Looks a customer up by id.
pub(crate) trait Customers<'a>: FnMut(&str) -> &'a CustomerState {}
impl<'a, F: FnMut(&str) -> &'a CustomerState> Customers<'a> for F {}

#[derive(Clone, Debug)]
pub(crate) enum CustomerFact {
    Linked(String),
    Snapshot(Snapshot<Option<String>>),
    Moved(Move),
}

stored! {
    /// A RevenueCat `TRANSFER`, as one of its users saw it.
    struct Move {
        at: i64,
        /// Who got this user's purchases; empty if this user is the one who got some.
        to: Vec<String>,
    }
}

stored! {
    struct CustomerState {
        linked: Option<String>,
        /// The subject in a Stripe customer's metadata.
        snapshots: Timeline<Option<String>>,
        moves: Vec<Move>,
    }
}

impl CustomerState {
    pub fn unknown() -> &'static Self {
        static UNKNOWN: LazyLock<CustomerState> = LazyLock::new(CustomerState::default);
        &UNKNOWN
    }

    pub fn add(&mut self, fact: CustomerFact) {
        match fact {
            CustomerFact::Linked(subject) => self.linked = Some(subject),
            CustomerFact::Snapshot(snapshot) => self.snapshots.add(snapshot),
            CustomerFact::Moved(moved) => keep_greatest(&mut self.moves, moved, MAX_MOVES),
        }
    }

    pub fn owner(&self) -> Option<&String> {
        self.linked.as_ref().or_else(|| self.snapshots.value()?.as_ref())
    }

    /// All that its purchases depend on.
    pub fn ownership(&self) -> (Option<String>, Vec<Move>) {
        (self.owner().cloned(), self.moves.clone())
    }
}

pub(crate) fn of(state: &State) -> &CustomerState {
    match &state.body {
        Body::Customer(customer) => customer,
        _ => CustomerState::unknown(),
    }
}
