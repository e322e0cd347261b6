//! Copies of one event race through the claim protocol on a simulated clock, under faults drawn from a seed.

use std::collections::HashMap;

use fastrand::Rng;
use oncehook_core::{
    Arrival, Reply,
    claim::{Answer, Call, Claim, MemoryStore, Protocol, Step, Store},
};

use crate::receive;

const LEASE_MS: u64 = 60_000;
const COPIES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Memory,
    WithHas,
    WithoutHas,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Faults {
    /// Handlers fail and outlast the lease, processes die, callers give up, and clocks differ by up to ten seconds.
    Ordinary,
    /// Also, calls fail before or after taking effect, and processes freeze for longer than the lease.
    Severe,
}

enum Next {
    Answer(Answer),
    Perform(Call),
}

struct Copy {
    claim: Claim,
    skew_ms: u64,
    wake_ms: u64,
    next: Next,
    /// When its handler ends, while that runs.
    running_until_ms: Option<u64>,
    succeeded: bool,
}

struct World {
    rng: Rng,
    kind: Kind,
    faults: Faults,
    now_ms: u64,
    expiries: HashMap<String, u64>,
    copies: Vec<Copy>,
    successes: usize,
    /// A copy that succeeded has replied, so the store must remember.
    settled: bool,
    replies: Vec<Reply>,
}

impl World {
    fn add_copy(&mut self, protocol: &Protocol, arrival: &Arrival, wake_ms: u64) {
        let (claim, skew_ms) = (protocol.claim(arrival, self.rng.u64(..)), self.rng.u64(..LEASE_MS / 6));
        let next = Next::Answer(Answer::Ready);
        self.copies.push(Copy { claim, skew_ms, wake_ms, next, running_until_ms: None, succeeded: false });
    }

    fn one_in(&mut self, odds: u32, faults: Option<Faults>) -> bool {
        faults.is_some_and(|faults| self.faults >= faults) && self.rng.u32(..odds) == 0
    }

    fn perform(&mut self, call: Call) -> Answer {
        self.expiries.retain(|_, expiry_ms| *expiry_ms > self.now_ms);
        match call {
            Call::Add { key, ttl_ms } => {
                let value = !self.expiries.contains_key(&key);
                self.expiries.entry(key).or_insert(self.now_ms + ttl_ms);
                Answer::Flag { value }
            }
            Call::Remove { key } => self.expiries.remove(&key).map_or(Answer::Ready, |_| Answer::Ready),
            Call::Has { .. } if self.kind == Kind::WithoutHas => Answer::Unsupported,
            Call::Has { key } => Answer::Flag { value: self.expiries.contains_key(&key) },
            other => panic!("{other:?}"),
        }
    }

    /// Runs until no copy is left. `calm` turns every fault off.
    fn run(&mut self, calm: bool) {
        let (ordinary, severe) = ((!calm).then_some(Faults::Ordinary), (!calm).then_some(Faults::Severe));
        while let Some(index) = (0..self.copies.len()).min_by_key(|index| self.copies[*index].wake_ms) {
            let mut copy = self.copies.swap_remove(index);
            self.now_ms = copy.wake_ms;
            if self.one_in(80, ordinary) {
                continue;
            }
            let next = match std::mem::replace(&mut copy.next, Next::Answer(Answer::Ready)) {
                Next::Perform(_) if self.one_in(20, severe) => Some((Next::Answer(failed()), 0)),
                Next::Perform(call) => {
                    let answer = self.perform(call);
                    Some((Next::Answer(if self.one_in(20, severe) { failed() } else { answer }), self.rng.u64(..40)))
                }
                Next::Answer(_) if self.one_in(80, ordinary) => {
                    let given_up = Answer::Handled { succeeded: copy.succeeded };
                    self.step(&mut copy, given_up, calm)
                }
                Next::Answer(answer) => self.step(&mut copy, answer, calm),
            };
            let Some((next, delay_ms)) = next else { continue };
            // Without `has`, a probe that is held up for longer than the lock lasts can lose the event, as documented.
            let probe = matches!(&next, Next::Perform(Call::Add { ttl_ms, .. }) if *ttl_ms < LEASE_MS);
            let frozen_ms = if !probe && self.one_in(40, severe) { self.rng.u64(..3 * LEASE_MS) } else { 0 };
            self.copies.push(Copy { next, wake_ms: self.now_ms + delay_ms + frozen_ms, ..copy });
        }
    }

    fn step(&mut self, copy: &mut Copy, answer: Answer, calm: bool) -> Option<(Next, u64)> {
        if let Answer::Handled { succeeded } = answer {
            self.successes += usize::from(succeeded && !copy.succeeded);
            (copy.running_until_ms, copy.succeeded) = (None, succeeded);
        }
        match copy.claim.next(answer, self.now_ms + self.clock_offset(copy)) {
            Step::Call { call, .. } => Some((Next::Perform(call), self.rng.u64(..40))),
            Step::Sleep { ms } => Some((Next::Answer(Answer::Ready), ms)),
            Step::Handle { renew_in_ms } => {
                if copy.running_until_ms.is_none() && self.faults == Faults::Ordinary {
                    assert!(self.copies.iter().all(|other| other.running_until_ms.is_none()), "two handlers at once");
                    assert!(!self.settled, "a handler ran after a success");
                }
                let longest_ms = self.rng.choice([50, 2000, 3 * LEASE_MS]).unwrap();
                let until_ms = *copy.running_until_ms.get_or_insert(self.now_ms + self.rng.u64(..longest_ms));
                let left_ms = until_ms.saturating_sub(self.now_ms);
                Some(match renew_in_ms.filter(|ms| *ms < left_ms) {
                    Some(ms) => (Next::Answer(Answer::Ready), ms),
                    None => (Next::Answer(Answer::Handled { succeeded: calm || self.rng.u8(..3) == 0 }), left_ms),
                })
            }
            Step::Reply { reply, .. } => {
                assert!(reply.status != 200 || self.successes > 0, "200 before any handler succeeded");
                assert_eq!(reply == Reply::accepted("evt_1"), copy.succeeded);
                self.settled |= copy.succeeded;
                self.replies.push(reply);
                None
            }
        }
    }

    /// The memory store's copies share one process, and so one clock.
    fn clock_offset(&self, copy: &Copy) -> u64 {
        if self.kind == Kind::Memory { 0 } else { copy.skew_ms }
    }
}

fn failed() -> Answer {
    Answer::Failed { cause: "down".into() }
}

fn simulate(kind: Kind, faults: Faults, seed: u64, arrival: &Arrival) -> Vec<Reply> {
    let protocol =
        Protocol::new(if kind == Kind::Memory { Store::Memory(MemoryStore::default()) } else { Store::Custom });
    let (rng, expiries) = (Rng::with_seed(seed), HashMap::new());
    let (copies, replies) = (Vec::new(), Vec::new());
    let mut world = World { rng, kind, faults, now_ms: 0, expiries, copies, successes: 0, settled: false, replies };
    let mut wake_ms = world.rng.u64(..LEASE_MS);
    for _ in 0..COPIES {
        let longest_gap_ms = world.rng.choice([1, 200, 5000, LEASE_MS]).unwrap();
        wake_ms += world.rng.u64(..longest_gap_ms);
        world.add_copy(&protocol, arrival, wake_ms);
    }
    world.run(false);

    // Whatever happened, the provider's retry a lease later finds the event handled, or handles it.
    world.add_copy(&protocol, arrival, world.now_ms + LEASE_MS);
    world.run(true);
    assert_eq!(world.replies.last().unwrap().status, 200);
    world.replies
}

/// `SEEDS=100000 cargo test simulation` goes further.
fn check(faults: Faults) {
    let seeds = std::env::var("SEEDS").map_or(500, |seeds| seeds.parse().unwrap());
    let arrival = receive("stripe", r#"{"id": "evt_1"}"#);
    for kind in [Kind::Memory, Kind::WithHas, Kind::WithoutHas] {
        let mut seen = Vec::new();
        for seed in 0..seeds {
            let replies = std::panic::catch_unwind(|| simulate(kind, faults, seed, &arrival));
            seen.extend(replies.unwrap_or_else(|_| panic!("{kind:?} with {faults:?} faults, seed {seed}")));
        }
        for reply in [Reply::accepted("evt_1"), Reply::duplicate("evt_1"), Reply::busy(), Reply::handler_failed()] {
            assert!(seen.contains(&reply), "{kind:?} never gave {reply:?}");
        }
    }
}

#[test]
fn under_ordinary_faults_handlers_never_overlap_or_repeat() {
    check(Faults::Ordinary);
}

#[test]
fn under_severe_faults_no_event_is_lost() {
    check(Faults::Severe);
}
