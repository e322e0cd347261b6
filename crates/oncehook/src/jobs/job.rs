use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{Either, ready};
use oncehook_core::{Event, Reply};

use super::finish::{Ending, Verdict};
use super::{Queue, queue};
use crate::clock::millis;
use crate::engine::{Counted, Engine};
use crate::error::Result;
use crate::store::{PATIENCE, values, within};

/// After this long a lease is no longer renewed, so that a handler that hangs does not hold its job for good.
pub(crate) const MAX_RUN: Duration = Duration::from_secs(15 * 60);
const MAX_ERROR_BYTES: usize = 2000;

/// What a job is for.
#[derive(Clone, Debug)]
pub enum Work {
    /// An event to handle or deliver.
    Event(Event),
    /// A change of the ledger.
    Notice {
        /// Its type, such as `order.paid`.
        kind: String,
        /// The notice, as JSON.
        body: Bytes,
    },
    /// A task that the app queued.
    Task {
        /// The task's name.
        name: String,
        /// What was queued with it, as JSON.
        payload: Bytes,
    },
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It succeeded.
    Succeeded,
    /// It ran in a transaction, and has succeeded only if that settled the job's key and committed.
    Committed,
    /// Like `Committed`, and the caller saw the key settled and the commit succeed. The answer then need not wait for
    /// the attempt to be recorded.
    Settled,
    /// It failed, for this reason. If its key was settled all the same, it has succeeded.
    Failed(String),
}

/// One attempt at a job, under a lease that is renewed while this value lives, for 15 minutes at most.
/// Dropping it unfinished makes the job due again, and counts as no failure.
#[derive(Debug)]
#[must_use]
pub struct Job {
    engine: Engine,
    lease: Arc<Lease>,
    work: Work,
    ended: bool,
}

#[derive(Debug)]
pub(super) struct Lease {
    pub seq: i64,
    /// Fences the job off from an earlier holder that wakes up late.
    pub token: i64,
    pub queue: Arc<Queue>,
    pub key: String,
    pub event: Option<i64>,
    pub stream: Option<String>,
    pub failures: i64,
    pub started: Instant,
}

pub(super) struct Held {
    lease: Arc<Lease>,
    renewed: Instant,
}

impl Job {
    pub(super) fn new(engine: &Engine, lease: Lease, work: Work) -> Self {
        let lease = Arc::new(lease);
        let held = Held { lease: lease.clone(), renewed: lease.started };
        engine.0.jobs.held.lock().insert((lease.seq, lease.token), held);
        Self { engine: engine.clone(), lease, work, ended: false }
    }

    /// A job that was claimed in its event's own commit.
    pub(crate) fn first_attempt(
        engine: &Engine,
        seq: i64,
        token: i64,
        queue: &str,
        key: &str,
        event: i64,
        work: Work,
    ) -> Self {
        let (queue, key, event) = (engine.0.jobs.lanes[queue].0.clone(), key.into(), Some(event));
        Self::new(
            engine,
            Lease { seq, token, queue, key, event, stream: None, failures: 0, started: Instant::now() },
            work,
        )
    }

    /// The job's key: the same on every attempt, and different for every job.
    pub fn key(&self) -> &str {
        &self.lease.key
    }

    /// One more than the number of failed attempts so far.
    pub fn attempt(&self) -> u32 {
        self.lease.failures as u32 + 1
    }

    /// What the job is for.
    pub fn work(&self) -> &Work {
        &self.work
    }

    /// Records the outcome, and gives the answer for a provider that is waiting: 200 if the job has succeeded.
    /// The outcome is recorded even if the answer is never awaited.
    pub fn finish(mut self, outcome: Outcome) -> impl Future<Output = Reply> + Send + 'static {
        let known = match &outcome {
            Outcome::Succeeded | Outcome::Settled => Some(true),
            Outcome::Committed => None,
            Outcome::Failed(_) => Some(false),
        };
        let settled = matches!(outcome, Outcome::Settled);
        let recorded = self.end(Some(outcome));
        async move {
            let recorded = within(PATIENCE, recorded).await;
            if let (true, Ok(found)) = (settled, &recorded) {
                self.engine.0.jobs.sees_settlements.store(*found, Relaxed);
            }
            if self.lease.stream.is_some() {
                self.engine.0.jobs.wake([&*self.lease.queue.name]);
            }
            let event = if let Work::Event(event) = &self.work { Some(event) } else { None };
            // Unrecorded, the job is still owed and runs again, so the handler's own word is a safe answer.
            match recorded.ok().or(known) {
                Some(true) => {
                    event.map_or_else(|| Reply::accepted(self.key()), |e| Reply::accepted(&e.id).to_sender_of(e))
                }
                Some(false) => {
                    event.inspect(|event| self.engine.count(&event.source, &[Counted::Failed]));
                    Reply::handler_failed()
                }
                None => Reply::unavailable(),
            }
        }
    }

    /// Queues the ending to be recorded. The future tells whether the job has succeeded.
    pub(crate) fn end(&mut self, outcome: Option<Outcome>) -> impl Future<Output = Result<bool>> + use<> {
        let may_linger = matches!(outcome, Some(Outcome::Settled)) && self.lease.event.is_some();
        let verdict = match outcome {
            None => Verdict::Released,
            Some(Outcome::Succeeded) => Verdict::Succeeded,
            Some(Outcome::Committed | Outcome::Settled) => self.failure(
                "the handler returned, but its transaction did not settle the key: settle it there, and let a failed \
                 statement's error through"
                    .into(),
            ),
            Some(Outcome::Failed(error)) => self.failure(error),
        };
        self.ended = true;
        let (jobs, lease) = (&self.engine.0.jobs, self.lease.clone());
        let mut held = jobs.held.lock();
        held.remove(&(lease.seq, lease.token));
        let ending = Ending { took: lease.started.elapsed(), lease, verdict };
        // The last job to end waits for all, so a process that freezes or exits when it is idle leaves none behind.
        if may_linger && jobs.sees_settlements.load(Relaxed) && !held.is_empty() {
            jobs.endings.record_soon(&self.engine.0.store, ending);
            return Either::Left(ready(Ok(true)));
        }
        Either::Right(jobs.endings.record(Some(ending)))
    }

    fn failure(&self, mut error: String) -> Verdict {
        error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
        let Lease { queue, failures, .. } = &*self.lease;
        let pause = queue.retry.pause(*failures as usize, fastrand::f64());
        Verdict::Failed { error, pause, unless_settled: !queue::is_destination(&queue.name) }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.ended {
            drop(self.end(None));
        }
    }
}

impl Engine {
    /// Extends the leases that are a third used up.
    pub(crate) async fn renew_leases(&self) -> Result<()> {
        let now = Instant::now();
        let aging =
            |held: &&Held| now - held.renewed >= held.lease.queue.lease / 3 && now - held.lease.started < MAX_RUN;
        let leases: Vec<_> = self.0.jobs.held.lock().values().filter(aging).map(|held| held.lease.clone()).collect();
        if leases.is_empty() {
            return Ok(());
        }
        let renewed = self.0.store.write(async move |sql| {
            let rows =
                leases.iter().map(|lease| values![lease.seq, lease.token, sql.now_ms + millis(lease.queue.lease)]);
            // A locked job is being ended or taken over, and waiting for it could deadlock with that batch.
            let text = "update oncehook_jobs set due_at = r.column3 from {table} where seq = (
                select j.seq from oncehook_jobs j where j.seq = r.column1 and j.lease = r.column2 {skip locked})";
            sql.execute_each(text, &rows.collect::<Vec<_>>()).await?;
            Ok(leases)
        });
        for lease in renewed.await? {
            self.0.jobs.held.lock().entry((lease.seq, lease.token)).and_modify(|held| held.renewed = now);
        }
        Ok(())
    }
}
