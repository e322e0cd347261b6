//! Queues: their names, what goes to each, and when a failed job is tried again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// The app's handlers of notices share a queue, which keeps notices of different types in order.
pub(crate) const NOTICES: &str = "notices";

pub(crate) fn handler(source: &str) -> String {
    format!("handler:{source}")
}

/// `oncehook.enqueue` in Postgres spells it the same way.
pub(crate) fn task(name: &str) -> String {
    format!("task:{name}")
}

#[cfg(feature = "deliveries")]
pub(crate) fn destination(name: &str) -> String {
    format!("destination:{name}")
}

pub(crate) fn is_handler(queue: &str) -> bool {
    queue.starts_with("handler:")
}

pub(crate) fn is_task(queue: &str) -> bool {
    queue.starts_with("task:")
}

pub(crate) fn is_destination(queue: &str) -> bool {
    queue.starts_with("destination:")
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub name: String,
    pub lease: Duration,
    pub retry: Retry,
}

impl Queue {
    pub fn new(name: String, lease: Duration, retry: Retry) -> Self {
        Self { name, lease, retry }
    }
}

/// Sends what matches one of its globs to a queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub queue: String,
    globs: Vec<Glob>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
struct Glob(WildMatch);

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.0.pattern()
    }
}

impl Route {
    pub fn new(queue: String, globs: Vec<String>) -> Self {
        Self { queue, globs: globs.into_iter().map(Glob::from).collect() }
    }

    /// Refuses a glob that matches no type of notice: a missed `order.paid` is never sent again.
    #[cfg(feature = "ledger")]
    pub fn check_notices(&self) -> Result<(), crate::Error> {
        let types = oncehook_ledger::NOTICE_TYPES;
        let Some(Glob(idle)) = self.globs.iter().find(|glob| !types.iter().any(|kind| glob.0.matches(kind))) else {
            return Ok(());
        };
        Err(crate::Error::Setup(format!("no notice matches {:?}; there are {}", idle.pattern(), types.join(", "))))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| glob.0.matches(name))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Retry {
    Default,
    Pauses(Vec<Duration>),
}

const HOUR: u64 = 3600;
const DEFAULT_PAUSES_S: [u64; 12] =
    [5, 30, 120, 600, 1800, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, 21 * HOUR, 24 * HOUR];

impl Retry {
    /// The pause before the next attempt, if one is left. `chance` is from 0 to 1.
    pub fn pause(&self, earlier_failures: usize, chance: f64) -> Option<Duration> {
        match self {
            // Jitter keeps an outage's jobs from coming back all at once.
            Self::Default => {
                DEFAULT_PAUSES_S.get(earlier_failures).map(|&s| Duration::from_secs(s).mul_f64(1.0 + chance / 10.0))
            }
            Self::Pauses(pauses) => pauses.get(earlier_failures).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_retries_span_three_days() {
        let span = |chance| (0..).map_while(|failures| Retry::Default.pause(failures, chance)).sum::<Duration>();
        assert!(span(0.0) >= Duration::from_secs(72 * HOUR));
        assert!(span(0.0) < span(1.0) && span(1.0) < Duration::from_secs(81 * HOUR));
    }
}
