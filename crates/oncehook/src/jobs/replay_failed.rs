//! Runs every failed job again, a batch at a time.

use jiff::Timestamp;
use serde::Serialize;

use super::insert::promote;
use super::replay::FRESH_START;
use super::{STATUS, queue};
use crate::engine::Engine;
use crate::error::Result;
use crate::store::{Sql, Value, row, values};

/// Small enough that receiving does not notice the lock.
const BATCH: i64 = 500;

/// Which failed jobs to run again. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct ReplayFilter {
    /// Only those queued at or after this time. An event's jobs are queued as it arrives.
    pub since: Option<Timestamp>,
    /// Only this source's events, and so no notices or tasks.
    pub source: Option<String>,
    /// Only this exact type of event or notice, or the task of this name.
    pub kind: Option<String>,
    /// Only this queue, such as `destination:app`.
    pub queue: Option<String>,
}

/// What [`Engine::replay_failed`] did, or would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// Deliveries and handlers of events that were made due.
    pub events: u64,
    /// Notices that were made due.
    pub notices: u64,
    /// Tasks that were made due.
    pub tasks: u64,
    /// Jobs that end without a run, since their transaction had committed after all.
    pub settled: u64,
    /// Dead entitlement notices that were dropped, since a later one tells the present state.
    pub superseded: u64,
}

impl Replayed {
    /// How many jobs will run again.
    pub fn total(&self) -> u64 {
        self.events + self.notices + self.tasks
    }
}

row! {
    struct Failed {
        seq: i64,
        queue: String,
        of_event: bool,
        stream: Option<String>,
        settled: bool,
        dead_notice: Option<Vec<u8>>,
    }
}

impl ReplayFilter {
    /// A query of the failed jobs after `?2` and up to `?3`.
    fn select(columns: &str) -> String {
        format!(
            "select {columns} from oncehook_jobs j left join oncehook_events e on e.seq = j.event
            where j.seq > ?2 and j.seq <= ?3 and j.error is not null and {STATUS} = 'failed'
                and (?4 is null or j.created_at >= ?4) and (?5 is null or e.source = ?5)
                and (?6 is null or j.type = ?6) and (?7 is null or j.queue = ?7)"
        )
    }

    fn values(&self, now_ms: i64, after: i64, last: i64) -> [Value<'_>; 7] {
        let since = self.since.map(Timestamp::as_millisecond);
        values![now_ms, after, last, since, self.source.as_ref(), self.kind.as_ref(), self.queue.as_ref()]
    }
}

impl Engine {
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
        let store = &self.0.store;
        let text = ReplayFilter::select("count(*), coalesce(max(j.seq), 0)");
        let found = store.scan(&text, &filter.values(store.clock().now_ms(), 0, i64::MAX)).await?.pop();
        let (total, last): (i64, i64) = found.unwrap_or_default();
        let (mut replayed, mut after) = (Replayed::default(), 0);
        while after < last {
            let (engine, filter) = (self.clone(), filter.clone());
            let batch = store.write(async move |sql| {
                // A notice must not be superseded between the look at it and its return to the line.
                sql.lock().await?;
                let columns = "j.seq, j.queue, j.event is not null, j.stream,
                    exists (select 1 from oncehook_settled s where s.key = j.key),
                    case when j.state = 2 and j.stream is not null then j.payload end";
                let text = format!("{} order by j.seq limit {BATCH}", ReplayFilter::select(columns));
                let jobs: Vec<Failed> = sql.query(&text, &filter.values(sql.now_ms, after, last)).await?;
                Ok((engine.replay_batch(&sql, &jobs, dry_run, replayed).await?, jobs))
            });
            let jobs;
            (replayed, jobs) = batch.await?;
            self.0.jobs.wake(jobs.iter().map(|job| &*job.queue));
            after = jobs.last().map_or(last, |job| job.seq);
            progress((replayed.total() + replayed.settled + replayed.superseded).min(total as u64), total as u64);
        }
        Ok(replayed)
    }

    async fn replay_batch(&self, sql: &Sql, jobs: &[Failed], dry_run: bool, mut counts: Replayed) -> Result<Replayed> {
        let (mut revived, mut dropped) = (Vec::new(), Vec::new());
        for job in jobs {
            #[cfg(feature = "ledger")]
            if let Some(body) = &job.dead_notice
                && crate::ledger::notice_is_superseded(sql, self.mode(), body).await?
            {
                counts.superseded += 1;
                dropped.push(values![job.seq]);
                continue;
            }
            let (count, rows) = match job {
                // A destination finds out for itself, and may owe more than its transaction.
                Failed { settled: true, .. } if !queue::is_destination(&job.queue) => {
                    (&mut counts.settled, &mut dropped)
                }
                Failed { of_event: true, .. } => (&mut counts.events, &mut revived),
                _ if queue::is_task(&job.queue) => (&mut counts.tasks, &mut revived),
                _ => (&mut counts.notices, &mut revived),
            };
            *count += 1;
            rows.push(values![job.seq]);
        }
        if !dry_run {
            let now_ms = sql.now_ms;
            let revived: Vec<_> = revived.into_iter().map(|[seq]| [seq, now_ms.into()]).collect();
            let text = format!(
                "update oncehook_jobs set due_at = r.column2, {FRESH_START} from {{table}}
                where seq = r.column1 and (lease is null or due_at <= r.column2)"
            );
            sql.execute_each(&text, &revived).await?;
            sql.execute_each("delete from oncehook_jobs where seq {in}", &dropped).await?;
            sql.execute_each("delete from oncehook_attempts where event is null and job {in}", &dropped).await?;
            promote(sql, jobs.iter().filter_map(|job| Some((&*job.queue, job.stream.as_deref()?))).collect()).await?;
        }
        Ok(counts)
    }
}
