//! Records how attempts ended, many to a transaction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::insert::promote;
use super::job::Lease;
use crate::clock::millis;
use crate::error::{Error, Result};
use crate::store::{Batcher, Sql, Store, values};

/// An ending that is never recorded makes the job run again, so recording outlasts a short outage.
const KEEP_TRYING: Duration = Duration::from_secs(30);
/// How long, and in how large a company, an ending that nobody waits for may stay unrecorded.
const MAX_LINGER: Duration = Duration::from_millis(50);
const MAX_LINGERING: usize = 256;

pub(super) struct Ending {
    pub lease: Arc<Lease>,
    pub took: Duration,
    pub verdict: Verdict,
}

pub(super) enum Verdict {
    Succeeded,
    /// With no pause, the job is dead.
    Failed {
        error: String,
        pause: Option<Duration>,
        unless_settled: bool,
    },
    /// It was not run to an end.
    Released,
}

pub(super) struct Endings {
    /// It answers whether the last of a group has succeeded.
    batcher: Batcher<Vec<Ending>, bool>,
    lingering: Mutex<Vec<Ending>>,
}

impl Endings {
    pub fn new(store: &Store) -> Arc<Self> {
        let weak = store.downgrade();
        let batcher = Batcher::new(store, KEEP_TRYING, 1, move |batch| keep_recording(weak(), batch));
        Arc::new(Self { batcher, lingering: Mutex::default() })
    }

    /// Queues the ending behind all earlier ones. The future tells whether its job has succeeded.
    pub fn record(&self, ending: Option<Ending>) -> impl Future<Output = Result<bool>> + use<> {
        let mut lingering = self.lingering.lock();
        lingering.extend(ending);
        self.batcher.submit(std::mem::take(&mut lingering), 0)
    }

    /// Leaves the ending to share a transaction with many others.
    pub fn record_soon(self: &Arc<Self>, store: &Store, ending: Ending) {
        let mut lingering = self.lingering.lock();
        lingering.push(ending);
        if lingering.len() == MAX_LINGERING {
            drop(self.batcher.submit(std::mem::take(&mut lingering), 0));
        } else if lingering.len() == 1 {
            let endings = self.clone();
            store.spawn(async move {
                tokio::time::sleep(MAX_LINGER).await;
                drop(endings.record(None));
            });
        }
    }
}

async fn keep_recording(store: Result<Store>, batch: Vec<Arc<Vec<Ending>>>) -> Result<Vec<bool>> {
    let (store, started) = (store?, Instant::now());
    while batch.iter().any(|group| !group.is_empty()) {
        let batch = batch.clone();
        match store.write(async move |sql| record(&sql, &batch).await).await {
            Err(Error::Unavailable(_)) if started.elapsed() < KEEP_TRYING => {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            recorded => return recorded,
        }
    }
    Ok(vec![true; batch.len()])
}

async fn record(sql: &Sql, batch: &[Arc<Vec<Ending>>]) -> Result<Vec<bool>> {
    let endings = || batch.iter().flat_map(|group| group.iter());
    let streams: Vec<_> =
        endings().filter_map(|ending| Some((&*ending.lease.queue.name, ending.lease.stream.as_deref()?))).collect();
    if !streams.is_empty() {
        sql.lock().await?;
    }
    let doubted = endings().filter(|ending| matches!(ending.verdict, Verdict::Failed { unless_settled: true, .. }));
    let doubted: Vec<_> = doubted.map(|ending| values![&ending.lease.key]).collect();
    let settled = sql.query_each("select key from oncehook_settled where key {in}", &doubted).await?;
    let settled: HashSet<String> = settled.into_iter().collect();
    let succeeded =
        |ending: &Ending| matches!(ending.verdict, Verdict::Succeeded) || settled.contains(&ending.lease.key);

    let (mut done, mut forgotten, mut owed, mut attempts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for ending in endings() {
        let Ending { lease, took, verdict } = ending;
        let attempt = |error: Option<&str>| {
            let (at, took) = (sql.now_ms - millis(lease.started.elapsed()), millis(*took));
            values![lease.event, lease.seq, &lease.queue.name, at, took, error.map(str::to_owned)]
        };
        match verdict {
            Verdict::Failed { error, pause, .. } if !succeeded(ending) => {
                let (state, due_at) = pause.map_or((2, sql.now_ms), |pause| (0, sql.now_ms + millis(pause)));
                owed.push(values![lease.seq, lease.token, state, due_at, lease.failures + 1, error]);
                attempts.push(attempt(Some(error)));
                let (queue, key, attempt) = (&lease.queue.name, &lease.key, lease.failures + 1);
                tracing::warn!(target: "oncehook::job", queue, key, attempt, retry_in = ?pause, error, "an attempt failed");
            }
            Verdict::Released => {
                owed.push(values![lease.seq, lease.token, 0, sql.now_ms, lease.failures, None::<&str>])
            }
            // Success needs no token: whoever had it, the work is done.
            _ => {
                done.push(values![lease.seq]);
                match lease.event {
                    Some(_) => attempts.push(attempt(None)),
                    None => forgotten.push(values![lease.seq]),
                }
            }
        }
    }
    let put_back = "update oncehook_jobs set lease = null, state = r.column3, due_at = r.column4, failures = r.column5,
        error = coalesce(r.column6, error) from {table} where seq = r.column1 and lease = r.column2";
    sql.execute_each("delete from oncehook_jobs where seq {in}", &done).await?;
    sql.execute_each(put_back, &owed).await?;
    sql.execute_each("insert into oncehook_attempts (event, job, queue, at, duration_ms, error) {rows}", &attempts)
        .await?;
    sql.execute_each("delete from oncehook_attempts where event is null and job {in}", &forgotten).await?;
    promote(sql, streams).await?;
    Ok(batch.iter().map(|group| group.last().is_none_or(succeeded)).collect())
}
