//! Empties a queue that nobody serves: its jobs go to another, or are dropped.

use std::collections::HashSet;

use serde::Serialize;

use super::endings::delete;
use super::insert::Streams;
use super::{BEHIND, JobMode, Jobs, READY, Route, queue};
use crate::error::Result;
use crate::store::{Statements, each, row, sql, values};

const BATCH: i64 = 500;

/// What became of a queue's jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// They are due in the other queue now, under the keys that they had.
    pub moved: u64,
    /// They will never run. After a move, these are the ones that the other queue was given too, and the notices that
    /// a later one there has superseded.
    pub dropped: u64,
}

row! {
    struct Stranded {
        seq: i64,
        kind: String,
        source: Option<String>,
        stream: Option<String>,
        setup: i64,
        /// The newest `setup` among the jobs of its stream.
        last_setup: Option<i64>,
        /// Its event has a job in the other queue.
        is_there: bool,
    }
}

impl Jobs {
    /// Empties `from` of the jobs in `mode`. `route` gives the other queue's route for a source's events, or for notices.
    pub async fn empty_queue<'a>(
        &self,
        from: &str,
        mode: JobMode,
        to: Option<&str>,
        route: impl Fn(Option<&str>) -> Option<&'a Route>,
        moved: &mut Moved,
    ) -> Result<()> {
        let text = "select j.seq, j.type, e.source, j.stream, j.setup,
                (select max(setup) from oncehook_jobs k where k.queue = j.queue and k.stream = j.stream),
                exists (select 1 from oncehook_jobs k where k.event = j.event and k.queue = ?3)
            from oncehook_jobs j left join oncehook_events e on e.seq = j.event
            where j.queue = ?1 and j.mode = ?2 order by j.seq limit ?4";
        let (target, mut fulfilling) = (to.unwrap_or_default().to_owned(), HashSet::new());
        loop {
            let batch: Vec<Stranded> = self.store.scan(sql!(text, from, mode, &target, BATCH)).await?;
            if batch.is_empty() {
                self.wake(&target, mode);
                return Ok(());
            }
            let goes = |job: &&Stranded| to.is_some() && job.must_move(route(job.source.as_deref()), &mut fulfilling);
            let (going, dropped): (Vec<_>, Vec<_>) = batch.iter().partition(goes);
            let update = format!(
                "update oncehook_jobs set queue = r.column2, type = coalesce(r.column3, type), ready_at = r.column4,
                    lease = null, failures = 0, error = null, stage = case when stream is null then {READY} else {BEHIND} end
                from @table where seq = r.column1"
            );
            let (task, now_ms, mut changes) = (queue::task_name(&target), self.store.now_ms(), Statements::default());
            let streams = Streams::lock(&mut changes, going.iter().map(|job| (&target, &job.stream)));
            changes.add(each(update, going.iter().map(|job| values![job.seq, &target, task, now_ms])));
            delete(&mut changes, &dropped.iter().map(|job| (job.seq, job.source.is_some())).collect::<Vec<_>>());
            streams.promote(&mut changes);
            self.store.commit(changes).await?;
            moved.moved += going.len() as u64;
            moved.dropped += dropped.len() as u64;
        }
    }
}

impl Stranded {
    /// After a rename both queues are fed, so the other has had its own copy of the later jobs. An earlier notice
    /// would then arrive after its successors. It is dropped, unless it is one to fulfil on: that one moves, and its
    /// successors follow it again, so that the app ends on the present state. `fulfilling` holds those streams.
    fn must_move(&self, route: Option<&Route>, fulfilling: &mut HashSet<String>) -> bool {
        let name = self.source.as_ref().map_or(self.kind.clone(), |source| format!("{source}:{}", self.kind));
        let route_then = |setup: i64| route?.as_of(setup);
        let has_copy = self.is_there || route_then(self.setup).is_some_and(|route| route.matches(&name));
        let Some(stream) = &self.stream else { return !has_copy };
        if !has_copy && matches!(&*self.kind, "order.paid" | "payment.paid") {
            fulfilling.insert(stream.clone());
        }
        fulfilling.contains(stream) || self.last_setup.and_then(route_then).is_none()
    }
}
