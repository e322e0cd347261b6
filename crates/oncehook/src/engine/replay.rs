//! The calls that run work again, or elsewhere.

use oncehook_core::Mode;

use super::{Change, Engine};
use crate::error::{Error, Result};
use crate::jobs::replay::{Candidate, find_event, keep_payload, revive};
use crate::jobs::{Moved, NewJob, ReplayFilter, Replayed, job_key, queue};
use crate::store::{Statement, Statements};

impl Engine {
    /// Runs an event's deliveries again, and its handler if that has not succeeded. Returns how many jobs it made due.
    pub async fn replay(&self, source: &str, id: &str) -> Result<usize> {
        self.0.deployment.join().await?;
        let (deployment, source, id) = (self.0.deployment.clone(), source.to_owned(), id.to_owned());
        let replayed = self.store().write(async move |transaction| {
            let mut queries = Statements::default();
            let found = queries.add(find_event(&source, &id));
            let (mut commit, mut results) = deployment.begin(transaction, queries).await?;
            let Some((event, kind, mode, stray, kept)) = results.take::<(i64, String, Mode, bool, bool)>(found)?.pop()
            else {
                return Err(Error::NotFound(format!("source {source:?} has no event {id:?}")));
            };
            if !kept {
                return Err(Error::Invalid("the event's payload was erased or has passed its retention".into()));
            }
            let owed: Vec<Candidate> = commit.transaction.read(Candidate::of_event(commit.now_ms, event)).await?;
            let mut counts = Replayed::default();
            keep_payload(&mut commit.changes, event);
            revive(&mut commit.changes, &owed, &[], commit.now_ms, &mut counts);
            let mut queues = commit.event_queues(&source, &kind, mode, stray);
            queues.retain(|(name, _)| queue::is_destination(name) && owed.iter().all(|job| job.queue != *name));
            let job = |(name, mode): &(String, _)| NewJob {
                event: Some(event),
                ..NewJob::new(job_key(name, &source, &id), name, *mode, &kind)
            };
            commit.jobs.extend(queues.iter().map(job));
            commit.finish().await.map(|_| (owed, counts.events as usize + queues.len()))
        });
        let (revived, count) = replayed.await?;
        revived.iter().for_each(|job| self.jobs_here().wake(&job.queue, job.mode));
        Ok(count)
    }

    /// Makes a job due now, with all its attempts. A dead entitlement notice that a later one has superseded is
    /// refused, since the app would end on the wrong state.
    pub async fn replay_job(&self, id: &str) -> Result<()> {
        let missing = Error::NotFound(format!("no job {id:?} is owed: it may have succeeded since"));
        let query = Candidate::by_id(self.store().now_ms(), id.parse().map_err(|_| missing.clone())?);
        // Rehearsed first, since a replay of many drops what this one refuses.
        match self.revive(query.clone(), true, Replayed::default()).await? {
            (None, _) => Err(missing),
            (_, Replayed { superseded: 1.., .. }) => {
                Err(Error::Invalid("a later notice about this entitlement has superseded this one".into()))
            }
            _ => self.revive(query, false, Replayed::default()).await.map(drop),
        }
    }

    /// Makes every job whose last attempt failed due now, with all its attempts. With `dry_run` it only counts.
    ///
    /// A handler or task whose transaction is settled never runs again, and notices keep their order. It can be
    /// interrupted and run again. `progress` is told how many of how many jobs are done.
    pub async fn replay_failed(
        &self,
        filter: &ReplayFilter,
        dry_run: bool,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Replayed> {
        let found = self.store().scan(filter.count(self.store().measure_time().await?)).await?.pop();
        let (total, last): (i64, i64) = found.unwrap_or_default();
        let (mut replayed, mut after) = (Replayed::default(), Some(0));
        while let Some(seq) = after.filter(|seq| *seq < last) {
            (after, replayed) = self.revive(filter.batch(self.store().now_ms(), seq, last), dry_run, replayed).await?;
            progress((replayed.total() + replayed.settled + replayed.superseded).min(total as u64), total as u64);
        }
        Ok(replayed)
    }

    /// Replays the jobs that a query finds. Gives the last one's `seq`, and `counts` with them added.
    async fn revive(&self, query: Statement, dry_run: bool, mut counts: Replayed) -> Result<(Option<i64>, Replayed)> {
        self.0.deployment.join().await?;
        let deployment = self.0.deployment.clone();
        let revived = self.store().write(async move |transaction| {
            let mut queries = Statements::default();
            let found = queries.add(query);
            let (mut change, mut results) = Change::begin(&deployment, transaction, queries, Vec::new()).await?;
            let jobs: Vec<Candidate> = results.take(found)?;
            let superseded = change.superseded(&jobs).await?;
            revive(&mut change.commit.changes, &jobs, &superseded, change.commit.now_ms, &mut counts);
            if !dry_run {
                change.commit.finish().await?;
                jobs.iter().for_each(|job| deployment.jobs.wake(&job.queue, job.mode));
            }
            Ok((jobs.last().map(|job| job.seq), counts))
        });
        revived.await
    }

    /// Moves the jobs of a queue that the newest deployment lacks to one that it has, such as from `destination:old`
    /// to `destination:new`, and stops feeding the first. Jobs that both were given are not sent twice.
    pub async fn move_queue(&self, mode: Mode, from: &str, to: &str) -> Result<Moved> {
        self.0.deployment.empty_queue(mode, from, Some(to)).await
    }

    /// Drops a queue's jobs for good. If the newest deployment lacks the queue, it is no longer fed. Live deliveries and
    /// notices that the newest deployment will run are refused.
    pub async fn drop_queue(&self, mode: Mode, name: &str) -> Result<Moved> {
        self.0.deployment.empty_queue(mode, name, None).await
    }
}
