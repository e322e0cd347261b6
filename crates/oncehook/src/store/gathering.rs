//! How many items to gather before a commit: one, unless they keep coming in company.
//!
//! Where something else sets the pace, such as the app's pool, items trickle in and each would pay for a transaction of
//! its own, with processor time that the app needs. The number creeps up while items come, and falls when they stop.

use std::time::{Duration, Instant};

const MAX_GATHERED: usize = 32;
/// A batch goes unfilled when nothing has joined it for this long, or when it has waited for two of these.
pub(super) const LULL: Duration = Duration::from_millis(8);
const GROW_EVERY: Duration = Duration::from_millis(20);
/// Senders that each await their answer can fill only so large a batch. This keeps the lulls that they cause rare.
const GROW_AFTER_FALL: Duration = Duration::from_millis(300);
/// After this long without a batch, the next item is taken to be alone.
const QUIET: Duration = Duration::from_millis(100);

pub(super) struct Gathering {
    size: usize,
    grow_at: Instant,
    last_batch: Instant,
    /// Why the batch that is being gathered is to go as it is.
    given_up: Option<Reason>,
    last_met_lull: bool,
}

#[derive(PartialEq)]
enum Reason {
    Lull,
    Overdue,
}

impl Gathering {
    pub fn new(now: Instant) -> Self {
        Self { size: 1, grow_at: now + QUIET, last_batch: now, given_up: None, last_met_lull: false }
    }

    pub fn wanted(&self, now: Instant) -> usize {
        if self.given_up.is_some() || now - self.last_batch > QUIET { 1 } else { self.size }
    }

    /// Call it after each [`LULL`] in which the batch did not fill.
    pub fn waited(&mut self, grew: bool, in_all: Duration) {
        self.given_up = if grew { (in_all >= 2 * LULL).then_some(Reason::Overdue) } else { Some(Reason::Lull) };
    }

    pub fn started(&mut self, items: usize, now: Instant) {
        let met_lull = self.given_up.take() == Some(Reason::Lull);
        // One lull may be only a pause of the app's garbage collector.
        if met_lull && self.last_met_lull {
            (self.size, self.grow_at) = (items.div_ceil(2), now + GROW_AFTER_FALL);
        } else if items > 1 && now >= self.grow_at {
            (self.size, self.grow_at) = ((self.size + 1).min(MAX_GATHERED), now + GROW_EVERY);
        }
        self.last_met_lull = met_lull || self.last_met_lull && now - self.last_batch > QUIET;
        self.last_batch = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After two seconds with a batch of `items` each millisecond.
    fn after_batches_of(items: usize) -> (Gathering, Instant) {
        let mut now = Instant::now();
        let mut gathering = Gathering::new(now);
        for _ in 0..2000 {
            now += Duration::from_millis(1);
            gathering.started(items, now);
        }
        (gathering, now)
    }

    #[test]
    fn only_company_is_waited_for() {
        let (gathering, now) = after_batches_of(1);
        assert_eq!(gathering.wanted(now), 1);
        let (gathering, now) = after_batches_of(40);
        assert_eq!(gathering.wanted(now), MAX_GATHERED);
        assert_eq!(gathering.wanted(now + 2 * QUIET), 1);
    }

    #[test]
    fn isolated_pairs_are_soon_not_waited_for() {
        let (mut gathering, mut now) = after_batches_of(40);
        for _ in 0..2 {
            now += 2 * QUIET;
            gathering.started(1, now);
            gathering.waited(false, LULL);
            gathering.started(1, now);
        }
        assert_eq!(gathering.wanted(now), 1);
    }

    #[test]
    fn a_batch_that_does_not_fill_goes_and_two_lulls_lower_the_next() {
        for (grew, waited, items, lowered) in [(false, LULL, 1, 1), (false, LULL, 9, 5), (true, 2 * LULL, 9, 32)] {
            let (mut gathering, now) = after_batches_of(40);
            for next in [MAX_GATHERED, lowered] {
                gathering.waited(true, LULL);
                assert_eq!(gathering.wanted(now), MAX_GATHERED);
                gathering.waited(grew, waited);
                assert_eq!(gathering.wanted(now), 1);
                gathering.started(items, now);
                assert_eq!(gathering.wanted(now), next);
            }
        }
    }
}
