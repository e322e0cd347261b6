//! Takes jobs under a lease.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join;
use oncehook_core::Event;

use super::job::Lease;
use super::{Job, Lane, Outcome, Work, queue};
use crate::clock::millis;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::events::{IS_EVENT, SELECT_STORED, StoredEvent};
use crate::store::{Sql, row, values};

const MAX_CLAIM: usize = 1000;
/// Logged as an attempt by whoever finds a lapsed lease.
const INTERRUPTED: &str = "interrupted: its process died or stalled";
/// A crash is seldom the job's fault, so this many use up no attempt. A job that is interrupted more often may be what
/// kills its process: each further time is a failure, so that it backs off and ends.
const FREE_INTERRUPTIONS: i64 = 10;

row! {
    struct Claimed {
        seq: i64,
        key: String,
        queue: String,
        kind: String,
        event: Option<i64>,
        payload: Option<Vec<u8>>,
        stream: Option<String>,
        failures: i64,
        lapsed: bool,
    }
}

/// `returning` sees only new values, so a lease that replaces a lapsed one is marked by lasting a millisecond longer.
macro_rules! lease_where {
    ($condition:literal) => {
        concat!(
            "update oncehook_jobs set lease = ?1, state = 0, due_at = case when lease is null then ?2 else ?2 + 1 end
            where ",
            $condition,
            " returning seq, key, queue, type, event, payload, stream, failures, due_at > ?2"
        )
    };
}

/// Claimed jobs, with what it takes to run them.
struct Haul {
    jobs: Vec<Claimed>,
    events: HashMap<i64, StoredEvent>,
    /// How those end that are not to be run, by `seq`.
    decided: HashMap<i64, Outcome>,
}

/// Where an event's handler stands.
pub(crate) enum Handling {
    Done,
    Running,
    /// Nobody is running this job.
    Owed(i64),
}

impl Engine {
    /// Takes up to `limit` due jobs of the handlers, notices and tasks that the caller said it handles.
    /// A job whose key is settled is never handed out.
    pub async fn claim(&self, limit: usize) -> Result<Vec<Job>> {
        self.claim_from(&self.0.jobs.own, limit).await
    }

    /// Returns once this engine may have made a job due for [`claim`](Self::claim): a notice, or an ingested event.
    /// It knows nothing of tasks, retries and other instances, so look now and then as well.
    pub async fn woken(&self) {
        self.0.jobs.own.woken().await;
    }

    pub(crate) async fn claim_from(&self, lane: &Lane, limit: usize) -> Result<Vec<Job>> {
        let limit = limit.min(MAX_CLAIM);
        if lane.queues.is_empty() || limit == 0 {
            return Ok(Vec::new());
        }
        loop {
            // A random first queue, so that one backlog starves no other.
            let mut queues = lane.queues.to_vec();
            queues.rotate_left(fastrand::usize(..lane.queues.len()));
            let token = fastrand::i64(..);
            let (jobs, claimed) = self
                .lease(token, async move |sql| {
                    let text = lease_where!(
                        "seq in (select seq from oncehook_jobs where queue = ?3 and state = 0 and due_at <= ?4
                            order by due_at limit ?5 {skip locked})"
                    );
                    let mut jobs = Vec::new();
                    for queue in queues {
                        let (until, room) = (sql.now_ms + millis(queue.lease), (limit - jobs.len()) as i64);
                        if room > 0 {
                            jobs.extend(sql.query(text, &values![token, until, &queue.name, sql.now_ms, room]).await?);
                        }
                    }
                    Haul::load(&sql, jobs).await
                })
                .await?;
            if !jobs.is_empty() || claimed == 0 {
                return Ok(jobs);
            }
            // All were ended here, and may be what holds the next of their streams back.
            self.0.jobs.flush().await?;
        }
    }

    pub(crate) async fn handling(&self, event: &Event) -> Result<Handling> {
        let text = format!(
            "select j.seq, j.lease is not null and j.due_at > ?4
            from oncehook_events e join oncehook_jobs j on j.event = e.seq and j.queue = ?3
            where {IS_EVENT} and not exists (select 1 from oncehook_settled s where s.key = j.key)"
        );
        let values = values![&event.source, &event.id, queue::handler(&event.source), self.0.store.clock().now_ms()];
        Ok(match self.0.store.read::<(i64, bool)>(&text, &values).await?.pop() {
            None => Handling::Done,
            Some((_, true)) => Handling::Running,
            Some((seq, false)) => Handling::Owed(seq),
        })
    }

    /// Claims a handler's job before it is due, or after it is dead, unless someone is running it.
    pub(crate) async fn take_over(&self, seq: i64) -> Result<Option<Job>> {
        let (token, lease_ms) =
            (fastrand::i64(..), self.0.jobs.own.queues.first().map_or(0, |queue| millis(queue.lease)));
        let taken = self.lease(token, async move |sql| {
            let text = lease_where!("seq = ?3 and (lease is null or due_at <= ?4)");
            Haul::load(&sql, sql.query(text, &values![token, sql.now_ms + lease_ms, seq, sql.now_ms]).await?).await
        });
        Ok(taken.await?.0.pop())
    }

    /// Returns the jobs to run, and how many were claimed. If the caller has gone by then, they are released.
    async fn lease<F>(&self, token: i64, claim: impl FnOnce(Sql) -> F + Send + 'static) -> Result<(Vec<Job>, usize)>
    where
        F: Future<Output = Result<Haul>> + Send,
    {
        self.register().await?;
        let engine = self.clone();
        let task = tokio::spawn(async move {
            let Haul { jobs, events, mut decided } = engine.0.store.write(claim).await?;
            let claimed = jobs.len();
            let start = |job: Claimed| engine.start(decided.remove(&job.seq), job, token, &events);
            Ok((jobs.into_iter().filter_map(start).collect(), claimed))
        });
        task.await.map_err(Error::unavailable)?
    }

    /// `None` if the job needs no run or can have none, and has been ended here.
    fn start(
        &self,
        decided: Option<Outcome>,
        claimed: Claimed,
        token: i64,
        events: &HashMap<i64, StoredEvent>,
    ) -> Option<Job> {
        let Claimed { seq, key, queue, kind, event, payload, stream, failures, .. } = claimed;
        let payload = payload.unwrap_or_default().into();
        let work = match event {
            Some(event) => events.get(&event).and_then(|stored| stored.unpack().ok()).map(Work::Event),
            None if queue::is_task(&queue) => Some(Work::Task { name: kind, payload }),
            None => Some(Work::Notice { kind, body: payload }),
        };
        let outcome = decided
            .or_else(|| work.is_none().then(|| Outcome::Failed("the event's payload is gone or damaged".into())));
        let queue = Arc::clone(&self.0.jobs.lanes[&queue].0);
        let lease = Lease { seq, token, queue, key, event, stream, failures, started: Instant::now() };
        let mut job = Job::new(self, lease, work.unwrap_or(Work::Task { name: String::new(), payload: "".into() }));
        let Some(outcome) = outcome else { return Some(job) };
        drop(job.end(Some(outcome)));
        None
    }
}

impl Haul {
    async fn load(sql: &Sql, mut jobs: Vec<Claimed>) -> Result<Self> {
        jobs.sort_unstable_by_key(|job| job.seq);
        let events: Vec<_> = jobs.iter().filter_map(|job| Some(values![job.event?])).collect();
        // A destination is sent a replay even if the app has settled it: that is for the app to find.
        let own = jobs.iter().filter(|job| !queue::is_destination(&job.queue));
        let keys: Vec<_> = own.map(|job| values![&job.key]).collect();
        let (events, settled) = try_join(
            sql.query_each::<StoredEvent, 1>(&format!("{SELECT_STORED} where p.event {{in}}"), &events),
            sql.query_each("select key from oncehook_settled where key {in}", &keys),
        )
        .await?;
        let events = events.into_iter().map(|event| (event.seq, event)).collect();
        let settled: HashSet<String> = settled.into_iter().collect();
        let (settled, owed): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| settled.contains(&job.key));
        let suspects = log_interruptions(sql, owed.into_iter().filter(|job| job.lapsed).collect()).await?;
        let failed = suspects.into_iter().map(|seq| (seq, Outcome::Failed(INTERRUPTED.into())));
        let decided = settled.iter().map(|job| (job.seq, Outcome::Succeeded)).chain(failed).collect();
        Ok(Self { events, decided, jobs })
    }
}

/// Returns the jobs that have no free interruption left. Theirs is logged as they fail.
async fn log_interruptions(sql: &Sql, lapsed: Vec<&Claimed>) -> Result<HashSet<i64>> {
    if lapsed.is_empty() {
        return Ok(HashSet::new());
    }
    // A delivery runs none of the app's code in this process.
    let own = lapsed.iter().filter(|job| !queue::is_destination(&job.queue));
    let own: Vec<_> = own.map(|job| values![job.seq, job.event]).collect();
    let count = |of: &str| {
        format!(
            "(select count(*) from oncehook_attempts a where {of} and a.job = r.column1 and a.error = '{INTERRUPTED}')"
        )
    };
    let (of_event, of_other) = (count("a.event = r.column2"), count("a.event is null"));
    let text = format!("select r.column1 from {{table}} where {of_event} + {of_other} >= {FREE_INTERRUPTIONS}");
    let suspects: HashSet<i64> = sql.query_each(&text, &own).await?.into_iter().collect();
    let free = lapsed.iter().filter(|job| !suspects.contains(&job.seq));
    let attempts: Vec<_> =
        free.map(|job| values![job.event, job.seq, &job.queue, sql.now_ms, 0, INTERRUPTED]).collect();
    sql.execute_each("insert into oncehook_attempts (event, job, queue, at, duration_ms, error) {rows}", &attempts)
        .await?;
    Ok(suspects)
}
