//! Counters, kept in memory and flushed, so that a flood of bad requests costs the store nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;

use super::Engine;
use crate::error::Result;
use crate::store::values;

pub(super) const FLUSH_EVERY: Duration = Duration::from_secs(5);
pub(crate) const MINUTE_MS: i64 = 60_000;
pub(crate) const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Each count goes under its minute, under its hour as a negative `minute`, and under minute 0, which is kept for good.
const KEPT_MINUTES: i64 = 2 * 60;
const KEPT_HOURS: i64 = 8 * 24;

/// Its text is the `what` column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Counted {
    Accepted,
    Duplicate,
    /// An attempt at one of the source's events failed.
    Failed,
    Refused(&'static str),
    /// The secret with this index verified an event.
    Secret(usize),
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => f.write_str("accepted"),
            Self::Duplicate => f.write_str("duplicate"),
            Self::Failed => f.write_str("failed"),
            Self::Refused(code) => write!(f, "refused:{code}"),
            Self::Secret(index) => write!(f, "secret:{index}"),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: i64,
    last_at: i64,
}

type Tallies = BTreeMap<String, BTreeMap<Counted, Tally>>;

/// What has not been flushed yet, by source. Sources and kinds are few, so it stays small.
#[derive(Default)]
pub(crate) struct Counts(Mutex<Tallies>);

impl Counts {
    fn add(&self, source: &str, more: impl Iterator<Item = (Counted, Tally)>) {
        let mut sources = self.0.lock();
        let tallies = match sources.get_mut(source) {
            Some(tallies) => tallies,
            None => sources.entry(source.into()).or_default(),
        };
        for (counted, more) in more {
            let tally = tallies.entry(counted).or_default();
            *tally = Tally { count: tally.count + more.count, last_at: tally.last_at.max(more.last_at) };
        }
    }
}

impl Engine {
    pub(crate) fn count(&self, source: &str, counted: &[Counted]) {
        let one = Tally { count: 1, last_at: self.0.store.clock().now_ms() };
        self.0.counts.add(source, counted.iter().map(|&counted| (counted, one)));
    }

    /// Lets a reader of the store see this process's counts, unless writing is slow or fails: then they are kept.
    pub(crate) async fn flush_counts_briefly(&self) {
        if self.0.counts.0.lock().is_empty() {
            return;
        }
        let (engine, (done, ended)) = (self.clone(), tokio::sync::oneshot::channel());
        self.0.store.spawn(async move { drop(done.send(engine.flush_counts().await)) });
        _ = tokio::time::timeout(Duration::from_secs(1), ended).await;
    }

    pub(crate) async fn flush_counts(&self) -> Result<()> {
        let taken = std::mem::take(&mut *self.0.counts.0.lock());
        // Sorted, so that two instances lock rows in one order.
        let mut sorted = BTreeMap::new();
        for (source, tallies) in &taken {
            for (counted, tally) in tallies {
                let minutes = [0, tally.last_at / MINUTE_MS, -tally.last_at / HOUR_MS];
                sorted.extend(minutes.map(|at| ((at, source.clone(), counted.to_string()), *tally)));
            }
        }
        if sorted.is_empty() {
            return Ok(());
        }
        let written = self.0.store.write(async move |sql| {
            let rows =
                sorted.iter().map(|((at, source, what), tally)| values![*at, source, what, tally.count, tally.last_at]);
            let text = "insert into oncehook_counts as c {rows} on conflict (minute, source, what) do update
                set count = c.count + excluded.count,
                    last_at = case when c.last_at > excluded.last_at then c.last_at else excluded.last_at end";
            sql.execute_each(text, &rows.collect::<Vec<_>>()).await?;
            let oldest = values![KEPT_HOURS - sql.now_ms / HOUR_MS, sql.now_ms / MINUTE_MS - KEPT_MINUTES];
            sql.execute("delete from oncehook_counts where minute > ?1 and minute < ?2 and minute <> 0", &oldest).await
        });
        written.await.inspect_err(|_| {
            taken.into_iter().for_each(|(source, tallies)| self.0.counts.add(&source, tallies.into_iter()));
        })
    }
}
