//! Runs work again by hand, and cancels it for an erasure.

use jiff::Timestamp;
use serde::Serialize;

use super::endings::delete;
use super::insert::Streams;
use super::log::STATUS;
use super::{BEHIND, DEAD, JobMode, READY, SETTLED};
use crate::store::events::IS_EVENT;
use crate::store::{Lock, Statement, Statements, each, row, sql, values};

/// How many failed jobs one transaction replays.
const BATCH: i64 = 500;
/// Takes the place of an error, which may quote what the app was sent.
pub(crate) const ERASED_ERROR: &str = "(erased)";
/// Logged as an attempt, so that nothing suggests that the job was done.
const CANCELLED: &str = "cancelled: its subject was erased";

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

/// What [`Engine::replay_failed`](crate::Engine::replay_failed) did, or would do.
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
    /// A job that is asked to run again.
    pub(crate) struct Candidate {
        seq: i64,
        queue: String,
        mode: JobMode,
        of_event: bool,
        stream: Option<String>,
        settled: bool,
        running: bool,
        /// A notice that is not dead still holds later ones back, so hurrying it keeps their order.
        dead_notice: Option<Vec<u8>>,
    }
}

/// A query of the [`Candidate`]s that meet a condition, at the time `?1`.
fn candidates(condition: &str) -> String {
    format!(
        "select j.seq, j.queue, j.mode, j.event is not null, j.stream, {SETTLED}, {STATUS} = 'processing',
            case when j.stage = {DEAD} and j.stream is not null then j.payload end
        from oncehook_jobs j left join oncehook_events e on e.seq = j.event where {condition}"
    )
}

impl Candidate {
    pub fn by_id(now_ms: i64, seq: i64) -> Statement {
        sql!(candidates("j.seq = ?2"), now_ms, seq)
    }

    pub fn of_event(now_ms: i64, event: i64) -> Statement {
        sql!(candidates("j.event = ?2"), now_ms, event)
    }
}

impl ReplayFilter {
    /// Gives how many failed jobs match, and the last one's `seq`.
    pub(crate) fn count(&self, now_ms: i64) -> Statement {
        let select = |failed: &str| {
            let jobs = "oncehook_jobs j left join oncehook_events e on e.seq = j.event";
            format!("select count(*), coalesce(max(j.seq), 0) from {jobs} where {failed}")
        };
        self.query(select, now_ms, 0, i64::MAX)
    }

    /// Gives the next batch of [`Candidate`]s.
    pub(crate) fn batch(&self, now_ms: i64, after: i64, last: i64) -> Statement {
        self.query(|failed| format!("{} order by j.seq limit {BATCH}", candidates(failed)), now_ms, after, last)
    }

    fn query(&self, select: impl Fn(&str) -> String, now_ms: i64, after: i64, last: i64) -> Statement {
        let text = select(&format!(
            "j.seq > ?2 and j.seq <= ?3 and j.error is not null and {STATUS} = 'failed'
            and (?4 is null or j.created_at >= ?4) and (?5 is null or e.source = ?5)
            and (?6 is null or j.type = ?6) and (?7 is null or j.queue = ?7)"
        ));
        let since = self.since.map(Timestamp::as_millisecond);
        sql!(text, now_ms, after, last, since, self.source.as_ref(), self.kind.as_ref(), self.queue.as_ref())
    }
}

/// Gives jobs a fresh start, with all their attempts, unless they are running. It drops those that are settled, or
/// whose `seq` is among the `superseded`. All are added to `counts`.
pub(crate) fn revive(
    changes: &mut Statements,
    jobs: &[Candidate],
    superseded: &[i64],
    now_ms: i64,
    counts: &mut Replayed,
) {
    let (mut revived, mut dropped) = (Vec::new(), Vec::new());
    for job in jobs.iter().filter(|job| !job.running) {
        let (count, list) = match job {
            _ if superseded.contains(&job.seq) => (&mut counts.superseded, &mut dropped),
            Candidate { settled: true, .. } => (&mut counts.settled, &mut dropped),
            Candidate { of_event: true, .. } => (&mut counts.events, &mut revived),
            Candidate { stream: None, .. } => (&mut counts.tasks, &mut revived),
            _ => (&mut counts.notices, &mut revived),
        };
        *count += 1;
        list.push((job.seq, job.of_event));
    }
    // A dead notice goes back in line, so that it never runs beside another of its stream.
    let text = format!(
        "update oncehook_jobs set ready_at = r.column2, lease = null, failures = 0, error = null,
            stage = case when stream is null or stage = {READY} then {READY} else {BEHIND} end
        from @table where seq = r.column1 and (lease is null or ready_at <= r.column2)"
    );
    let streams = Streams::lock(changes, jobs.iter().map(|job| (&job.queue, &job.stream)));
    changes.add(each(text, revived.into_iter().map(|(seq, _)| values![seq, now_ms])));
    delete(changes, &dropped);
    streams.promote(changes);
}

/// Gives an event's `seq`, type and mode, whether it is a stray test event, and whether its payload is kept.
pub(crate) fn find_event(source: &str, id: &str) -> Statement {
    let text = format!(
        "select e.seq, e.type, e.mode, e.stray, exists (select 1 from oncehook_payloads p where p.seq = e.seq)
        from oncehook_events e where {IS_EVENT}"
    );
    sql!(text, source, id)
}

/// Guards a replay against retention and erasure, which must not take the payload from under its new jobs.
pub(crate) fn keep_payload(changes: &mut Statements, event: i64) {
    changes.add(Lock::Payloads.take());
    changes.add(sql!("select count(*) from oncehook_payloads where seq = ?1", event).must_give(1));
}

/// Drops events' payloads, with what may quote them and the jobs that would need them.
pub(crate) fn erase_events(events: &[i64], now_ms: i64) -> [Statement; 5] {
    let rows = || events.iter().map(|event| values![*event]);
    let log = format!(
        "insert into oncehook_attempts (event, job, queue, at, duration_ms, error)
        select event, seq, queue, r.column2, 0, '{CANCELLED}' from @table cross join oncehook_jobs where event = r.column1"
    );
    [
        Lock::Payloads.take(),
        each(
            format!("update oncehook_attempts set error = '{ERASED_ERROR}' where event @in and error <> '{CANCELLED}'"),
            rows(),
        ),
        each(log, events.iter().map(|event| values![*event, now_ms])),
        each("delete from oncehook_jobs where event @in", rows()),
        each("delete from oncehook_payloads where seq @in", rows()),
    ]
}

/// For the jobs that a late event about an erased subject would have had, as its `seq` and their queue.
pub(crate) fn log_cancelled(jobs: Vec<(i64, String)>, now_ms: i64) -> Statement {
    super::endings::log_attempts(jobs.into_iter().map(|(event, queue)| values![event, 0, queue, now_ms, 0, CANCELLED]))
}

/// Makes jobs due that were queued or last tried while the clock was ahead.
pub(crate) fn bring_forward(now_ms: i64) -> Statement {
    let text =
        "update oncehook_jobs as j set ready_at = ?1 where ready_at > ?1 and (created_at > ?1 or lease is not null
        or exists (select 1 from oncehook_attempts a where a.event = j.event and a.at > ?1)
        or exists (select 1 from oncehook_attempts a where a.event is null and a.job = j.seq and a.at > ?1))";
    sql!(text, now_ms)
}
