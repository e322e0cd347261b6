//! The counters over time.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Reporter;
use crate::error::Result;
use crate::store::{HOUR_MS, MINUTE_MS, sql, timestamp};

/// How far back [`Engine::activity`](crate::Engine::activity) looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Span {
    /// 60 buckets of a minute.
    Hour,
    /// 24 buckets of an hour.
    #[default]
    Day,
    /// 56 buckets of three hours.
    Week,
}

impl Span {
    /// How long each bucket is.
    pub fn step(self) -> SignedDuration {
        SignedDuration::from_millis(self.buckets().1)
    }

    fn buckets(self) -> (i64, i64) {
        match self {
            Self::Hour => (60, MINUTE_MS),
            Self::Day => (24, HOUR_MS),
            Self::Week => (56, 3 * HOUR_MS),
        }
    }
}

/// What happened in one stretch of time, over all sources.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Bucket {
    /// When it begins.
    pub at: Timestamp,
    /// New events.
    pub accepted: i64,
    /// Further copies of events.
    pub duplicate: i64,
    /// Requests that were turned away.
    pub refused: i64,
    /// Failed attempts at events' jobs.
    pub failed: i64,
}

impl Reporter<'_> {
    pub async fn activity(&self, span: Span) -> Result<Vec<Bucket>> {
        self.0.jobs.counts.flush_briefly().await;
        let (length, step) = span.buckets();
        let first = self.store().now_ms() / step + 1 - length;
        let mut buckets: Vec<_> =
            (first..first + length).map(|at| Bucket { at: timestamp(at * step), ..Bucket::default() }).collect();

        let key = |ms: i64| if span == Span::Hour { ms / MINUTE_MS } else { -ms / HOUR_MS };
        let (from, to) = (key(first * step), key((first + length) * step));
        let sum = |what| format!("cast(sum(case when {what} then count else 0 end) as bigint)");
        let sums = ["what = 'accepted'", "what = 'duplicate'", "what like 'refused:%'", "what = 'failed'"].map(sum);
        let text = format!(
            "select max(last_at), {} from oncehook_counts where minute between ?1 and ?2 group by minute",
            sums.join(", ")
        );
        let rows: Vec<(i64, i64, i64, i64, i64)> = self.store().scan(sql!(text, from.min(to), from.max(to))).await?;
        for (at, accepted, duplicate, refused, failed) in rows {
            if let Some(bucket) = usize::try_from(at / step - first).ok().and_then(|index| buckets.get_mut(index)) {
                bucket.accepted += accepted;
                bucket.duplicate += duplicate;
                bucket.refused += refused;
                bucket.failed += failed;
            }
        }
        Ok(buckets)
    }
}
