//! Spaces out the requests of all tasks that share one key.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub(super) struct Pace {
    spacing: Duration,
    next_turn: Mutex<Instant>,
    /// Only its holder waits for `next_turn`, so tasks get their turns in the order in which they asked.
    queue: tokio::sync::Mutex<()>,
}

impl Pace {
    pub fn new(spacing: Duration) -> Self {
        Self { spacing, next_turn: Mutex::new(Instant::now()), queue: tokio::sync::Mutex::default() }
    }

    /// Returns when the caller may send one request.
    pub async fn wait_for_turn(&self) {
        let _first_in_queue = self.queue.lock().await;
        // A hold may begin during the sleep, so the time is read again after it.
        while let Some(turn) = self.take_turn() {
            sleep_until(turn).await;
        }
    }

    /// Takes the turn if it has come. Otherwise says when it will.
    fn take_turn(&self) -> Option<Instant> {
        let (mut next_turn, now) = (self.next_turn.lock(), Instant::now());
        if *next_turn > now {
            return Some(*next_turn);
        }
        *next_turn = now + self.spacing;
        None
    }

    /// Gives nobody a turn for this long.
    pub fn hold(&self, pause: Duration) {
        let mut next_turn = self.next_turn.lock();
        *next_turn = (Instant::now() + pause).max(*next_turn);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::{join, join_all};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tasks_take_turns_and_a_hold_stops_those_that_already_wait() {
        let (pace, start, ms) = (Pace::new(Duration::from_millis(100)), Instant::now(), Duration::from_millis);
        let turns = join_all((0..4).map(async |_| {
            pace.wait_for_turn().await;
            start.elapsed().as_millis()
        }));
        let rate_limited = async {
            tokio::time::sleep(ms(150)).await;
            pace.hold(ms(1000));
        };
        assert_eq!(join(turns, rate_limited).await.0, [0, 100, 1150, 1250]);
    }
}
