//! One write for a batch of events: the log, the payloads, the jobs and the ledger.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use oncehook_core::Arrival;

use super::{Change, Reading, read_event};
use crate::deployment::{Commit, Deployment};
use crate::error::Result;
use crate::jobs::replay::log_cancelled;
use crate::jobs::{Job, NewJob, job_key, queue};
use crate::store::events::{self, NewEvent, Packed};
use crate::store::{Statement, Statements, Transaction};

/// An event with all the work done on it that needs no transaction, so that the store's one thread does the least.
pub(super) struct Incoming {
    packed: Packed,
    /// The queue of the handler that its request is waiting to run.
    inline: Option<String>,
    reading: Option<Reading>,
    /// The version of the set-up that it was read by.
    read_by: i64,
}

pub(super) enum Committed {
    New,
    /// New, and its handler's job is leased to the request.
    Claimed(Box<Job>),
    Duplicate {
        /// It is of a type that the request has a handler for.
        handled: bool,
    },
}

impl Incoming {
    pub async fn new(deployment: &Arc<Deployment>, arrival: Arrival, waiting: bool) -> Result<Self> {
        let (setup, own, event) = (deployment.join().await?, &deployment.own, &arrival.event);
        let routes = own.sources.get(&event.source).into_iter().flat_map(|source| &source.routes);
        let mut handlers =
            routes.filter(|route| waiting && own.takes(arrival.stray) && queue::is_handler(&route.queue));
        let inline = handlers.find(|route| route.matches(&format!("{}:{}", event.source, event.kind)));
        let (inline, reading) = (inline.map(|route| route.queue.clone()), read_event(deployment, &setup, event));
        Ok(Self { packed: Packed::new(arrival), inline, reading, read_by: setup.version })
    }
}

/// Two round trips: one reads which events are known and what the ledger holds, and one writes. A batch of duplicates
/// ends after the first.
pub(super) async fn store_batch(
    deployment: Arc<Deployment>,
    transaction: Transaction,
    batch: Vec<Arc<Incoming>>,
) -> Result<Vec<Committed>> {
    let event = |at: usize| &batch[at].packed.arrival.event;
    let mut queries = Statements::default();
    let known = queries.add(events::find((0..batch.len()).map(event)));
    let numbers = queries.add(Statement::numbers("events", batch.len()));
    let ids = Change::foresee(batch.iter().filter_map(|incoming| incoming.reading.as_ref()));
    let (mut change, mut results) = Change::begin(&deployment, transaction, queries, ids).await?;

    let known: Vec<(String, String)> = results.take(known)?;
    let mut seen: HashSet<_> = known.iter().map(|(source, id)| (source, id)).collect();
    let new = (0..batch.len()).filter(|&at| seen.insert((&event(at).source, &event(at).id)));
    let new: Vec<(usize, i64)> = new.zip(results.take(numbers)?).collect();

    // Another catalog may name owners by other keys.
    let setup = change.commit.setup.clone();
    let outdated = new.iter().filter(|(at, _)| batch[*at].read_by != setup.version);
    let read_again: HashMap<_, _> = outdated.map(|&(at, _)| (at, read_event(&deployment, &setup, event(at)))).collect();
    let reading = |at: usize| read_again.get(&at).unwrap_or(&batch[at].reading).as_ref();
    let readings: Vec<_> = new.iter().filter_map(|&(at, seq)| Some((seq, reading(at)?))).collect();
    let erased = change.fold_events(&readings, false).await?.erased;

    let mut commit = change.commit;
    let logged = new.iter().map(|&(at, seq)| NewEvent {
        seq,
        packed: &batch[at].packed,
        warning: reading(at).and_then(|reading| reading.warning.as_deref()),
        keeps_payload: !erased.contains(&seq),
    });
    events::insert(&mut commit.changes, logged.collect(), commit.now_ms);
    queue_jobs(&mut commit, new.iter().map(|&(at, seq)| (&*batch[at], seq)), &erased);
    let mut claimed: HashMap<_, _> =
        commit.finish().await?.into_iter().map(|(seq, job)| (job.event, (seq, job))).collect();

    let mut committed: Vec<_> =
        batch.iter().map(|one| Committed::Duplicate { handled: one.inline.is_some() }).collect();
    for (at, seq) in new {
        let start = |(job, new)| Job::first_attempt(&deployment.jobs, job, new, event(at).clone());
        committed[at] =
            claimed.remove(&Some(seq)).and_then(start).map_or(Committed::New, |job| Committed::Claimed(Box::new(job)));
    }
    Ok(committed)
}

fn queue_jobs<'a>(commit: &mut Commit, events: impl Iterator<Item = (&'a Incoming, i64)>, erased: &[i64]) {
    let (token, mut cancelled) = (fastrand::i64(..), Vec::new());
    for (Incoming { packed, inline, .. }, seq) in events {
        let Arrival { event, stray, .. } = &packed.arrival;
        for (queue, mode) in commit.event_queues(&event.source, &event.kind, event.mode, *stray) {
            if erased.contains(&seq) {
                cancelled.push((seq, queue));
                continue;
            }
            let job = NewJob::new(job_key(&queue, &event.source, &event.id), &queue, mode, &event.kind);
            commit.jobs.push(NewJob { event: Some(seq), token: (*inline == Some(queue)).then_some(token), ..job });
        }
    }
    commit.changes.add(log_cancelled(cancelled, commit.now_ms));
}
