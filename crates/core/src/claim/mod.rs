//! The claim protocol: a handler runs for one copy of an event at a time, and never again once it has succeeded.
//!
//! A claim is a lease, renewed while the handler runs. *Done* is written only after success, so a crash loses nothing:
//! the lease lapses and the provider's retry runs. A copy is told 200 only once it has seen *done*.
//!
//! A [`Claim`] is a synchronous state machine. Its host performs each [`Step`] and comes back with an [`Answer`]:
//!
//! ```
//! use oncehook_core::claim::{Answer, MemoryStore, Protocol, Step, Store};
//! # let body = br#"{"id": "evt_1"}"#[..].into();
//! # let arrival = oncehook_core::Arrival::trusted("stripe", "stripe", body, String::new).unwrap();
//! # let (now_ms, random) = (|| 0, || 7);
//!
//! let protocol = Protocol::new(Store::Memory(MemoryStore::default()));
//! let mut claim = protocol.claim(&arrival, random());
//! let mut answer = Answer::Ready;
//! let reply = loop {
//!     answer = match claim.next(answer, now_ms()) {
//!         Step::Handle { .. } => Answer::Handled { succeeded: true },
//!         Step::Reply { reply, .. } => break reply,
//!         step => unreachable!("a lone copy on the memory store needs no {step:?}"),
//!     };
//! };
//! assert_eq!(reply.status, 200);
//! ```

mod lease;
mod memory;
mod progress;
mod redis;
mod step;
mod two_keys;
mod upstash;

use std::time::Duration;

pub use memory::MemoryStore;
pub use step::{Answer, Call, Step};
pub use upstash::{HttpRequest, Upstash, UpstashError};

use self::{
    lease::{AtomicClaim, AtomicStore},
    progress::{Ending, Progress},
    two_keys::TwoKeys,
};
use crate::Arrival;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// Stripe resends for 30 days.
const DEFAULT_TTL_MS: u64 = 35 * DAY_MS;
const DEFAULT_LEASE_MS: u64 = 60_000;

/// Where claims are kept.
#[derive(Clone, Debug)]
pub enum Store {
    /// Nowhere: every copy runs the handler.
    Off,
    /// In this process. It needs no [`Call`].
    Memory(MemoryStore),
    /// In Redis, through [`Call::Redis`].
    Redis,
    /// In Upstash, through [`Call::Http`].
    Upstash(Upstash),
    /// In the user's own store, through [`Call::Add`], [`Call::Remove`] and [`Call::Has`].
    Custom,
}

/// A store, and how long it remembers.
#[derive(Clone, Debug)]
pub struct Protocol {
    store: Store,
    ttl_ms: u64,
    lease_ms: u64,
}

impl Protocol {
    /// Remembers for 35 days, with a lease of 60 seconds.
    pub fn new(store: Store) -> Self {
        Self { store, ttl_ms: DEFAULT_TTL_MS, lease_ms: DEFAULT_LEASE_MS }
    }

    /// Sets how long a handled event is remembered, from a millisecond to a hundred years.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: millis(ttl).clamp(1, 36_500 * DAY_MS), ..self }
    }

    /// Sets how long the claim of a dead process blocks the retry, from 100 ms to a day.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease_ms: millis(lease).clamp(100, DAY_MS), ..self }
    }

    /// How often a running handler's claim is renewed.
    pub fn renewal_interval(&self) -> Duration {
        Duration::from_millis(progress::renewal_ms(self.lease_ms))
    }

    /// Starts the claim of one copy. `token` must differ from that of every other copy, on every instance.
    pub fn claim(&self, arrival: &Arrival, token: u64) -> Claim {
        let (source, id) = (&*arrival.event.source, &*arrival.event.id);
        let key = || format!("oncehook:claim:{source}:{id}");
        let machine = match if arrival.anonymous { &Store::Off } else { &self.store } {
            Store::Off => Machine::Unguarded { started: false },
            Store::Memory(store) => {
                Machine::AtomicClaim(AtomicClaim::new(AtomicStore::Memory(store.clone(), memory::key(source, id))))
            }
            Store::Redis => Machine::AtomicClaim(AtomicClaim::new(AtomicStore::Redis(key()))),
            Store::Upstash(upstash) => {
                Machine::AtomicClaim(AtomicClaim::new(AtomicStore::Upstash(upstash.clone(), key())))
            }
            Store::Custom => Machine::TwoKeys(TwoKeys::new(source, id)),
        };
        Claim { machine, progress: Progress::new(&arrival.event, token, self.ttl_ms, self.lease_ms) }
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// One copy of an event, on its way from arrival to reply.
#[derive(Debug)]
pub struct Claim {
    machine: Machine,
    progress: Progress,
}

#[derive(Debug)]
enum Machine {
    Unguarded { started: bool },
    AtomicClaim(AtomicClaim),
    TwoKeys(TwoKeys),
}

impl Claim {
    /// The event's id, for the log.
    pub fn id(&self) -> &str {
        &self.progress.id
    }

    /// Takes the answer to the last step ([`Answer::Ready`] at first) and the Unix time, and gives the next step.
    pub fn next(&mut self, answer: Answer, now_ms: u64) -> Step {
        let progress = &mut self.progress;
        if let Some(reply) = progress.advance(now_ms) {
            return reply;
        }
        match (&mut self.machine, answer) {
            (Machine::AtomicClaim(lease), answer) => lease.next(answer, progress),
            (Machine::TwoKeys(keys), answer) => keys.next(answer, progress),
            (Machine::Unguarded { started }, Answer::Handled { succeeded }) => {
                progress.reply(if *started && succeeded { Ending::Accepted } else { Ending::HandlerFailed })
            }
            (Machine::Unguarded { started }, _) => {
                *started = true;
                Step::Handle { renew_in_ms: None }
            }
        }
    }
}
