use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;

/// The system's time, plus however far a test has moved it. Clones move together.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset_ms: Arc<AtomicI64>,
}

impl Clock {
    /// The current time.
    pub fn now(&self) -> Timestamp {
        timestamp(self.now_ms())
    }

    /// Moves the clock forward, for tests.
    pub fn advance(&self, by: Duration) {
        self.offset_ms.fetch_add(millis(by), Relaxed);
    }

    pub(crate) fn now_ms(&self) -> i64 {
        self.shift(Timestamp::now().as_millisecond())
    }

    /// Moves a reading of another clock, such as the database's, as far as this one was moved.
    pub(crate) fn shift(&self, ms: i64) -> i64 {
        ms + self.offset_ms.load(Relaxed)
    }
}

pub(crate) fn timestamp(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX)
}

/// Capped at a thousand years, so that adding it to a time cannot overflow.
pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(1000 * 365 * 86_400_000) as i64
}
