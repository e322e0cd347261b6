//! How many items to gather before a commit: one, unless they keep coming in company.
//!
//! Where something else sets the pace, such as the app's pool, items trickle in and each would pay for a transaction of
//! its own, with processor time that the app needs. The number creeps up while batches fill, and halves when one does not.

use std::time::{Duration, Instant};

const MAX_GATHERED: usize = 32;
/// A batch goes unfilled when nothing has joined it for this long, or when it has waited for two of these.
pub(super) const LULL: Duration = Duration::from_millis(8);
const GROW_EVERY: Duration = Duration::from_millis(25);
/// Senders that each await their answer can fill only so large a batch. This keeps the lulls that they cause rare.
const GROW_AFTER_LULL: Duration = Duration::from_millis(150);
/// After this long without a batch, the next item is taken to be alone.
const QUIET: Duration = Duration::from_millis(100);

pub(super) struct Gathering {
    size: usize,
    grow_at: Instant,
    last_batch: Instant,
    given_up: bool,
}

impl Gathering {
    pub fn new(now: Instant) -> Self {
        Self { size: 1, grow_at: now + GROW_EVERY, last_batch: now, given_up: false }
    }

    pub fn wanted(&self, now: Instant) -> usize {
        if self.given_up || now - self.last_batch > QUIET { 1 } else { self.size }
    }

    /// Call it after each [`LULL`] in which the batch did not fill.
    pub fn waited(&mut self, grew: bool, in_all: Duration) {
        self.given_up = !grew || in_all >= 2 * LULL;
    }

    pub fn started(&mut self, items: usize, now: Instant) {
        if self.given_up {
            (self.size, self.grow_at) = (if items == 1 { 1 } else { self.size.div_ceil(2) }, now + GROW_AFTER_LULL);
        } else if now - self.last_batch > QUIET {
            *self = Self::new(now);
        } else if items > 1 && now >= self.grow_at {
            (self.size, self.grow_at) = ((self.size + 1).min(MAX_GATHERED), now + GROW_EVERY);
        }
        (self.last_batch, self.given_up) = (now, false);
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
    fn a_batch_that_does_not_fill_goes_and_lowers_the_next() {
        for (grew, waited, items, next) in [(false, LULL, 1, 1), (false, LULL, 9, 16), (true, 2 * LULL, 9, 16)] {
            let (mut gathering, now) = after_batches_of(40);
            gathering.waited(true, LULL);
            assert_eq!(gathering.wanted(now), MAX_GATHERED);
            gathering.waited(grew, waited);
            assert_eq!(gathering.wanted(now), 1);
            gathering.started(items, now);
            assert_eq!(gathering.wanted(now), next);
        }
    }
}
