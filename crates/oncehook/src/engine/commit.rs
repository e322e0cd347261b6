//! One transaction for a batch of events: the log, the payloads, the jobs and the ledger.

use std::sync::Arc;

use oncehook_core::{Arrival, Mode};

use super::Engine;
use crate::error::Result;
use crate::jobs::{Job, NewJob, Work, insert_jobs, job_key, queue};
use crate::store::{Sql, values};

/// An event with all the work done on it that needs no transaction, so that the one writer does the least.
pub(super) struct Incoming {
    arrival: Arrival,
    compressed: Vec<u8>,
    /// The queue and key of each job that it causes.
    jobs: Vec<(String, String)>,
    /// Which of `jobs` the waiting request will run itself.
    inline: Option<usize>,
    #[cfg(feature = "ledger")]
    reading: Option<oncehook_ledger::Reading>,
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
    pub async fn new(engine: &Engine, arrival: Arrival, waiting: bool) -> Result<Self> {
        let event = &arrival.event;
        let queues = engine.event_queues(&event.source, &event.kind, arrival.stray);
        let jobs: Vec<_> = queues.map(|queue| (queue.to_owned(), job_key(queue, &event.source, &event.id))).collect();
        Ok(Self {
            compressed: crate::payload::pack(event),
            inline: jobs.iter().position(|(name, _)| waiting && queue::is_handler(name)),
            jobs,
            #[cfg(feature = "ledger")]
            reading: engine.read_facts(event).await?,
            arrival,
        })
    }

    fn warning(&self) -> Option<&str> {
        #[cfg(feature = "ledger")]
        return self.reading.as_ref()?.warning.as_deref();
        #[cfg(not(feature = "ledger"))]
        None
    }
}

/// What the transaction did with one event.
#[derive(Clone, Copy, Default)]
struct Stored {
    event: Option<i64>,
    inline_job: Option<i64>,
}

impl Engine {
    /// The queues that an event is owed to.
    pub(crate) fn event_queues(&self, source: &str, kind: &str, stray: bool) -> impl Iterator<Item = &str> + use<'_> {
        let inlet = self.0.inlets.get(source).filter(|_| !stray || self.0.mode == Mode::Test);
        let routes = inlet.map_or(&[][..], |inlet| &inlet.routes);
        let name = if routes.is_empty() { String::new() } else { format!("{source}:{kind}") };
        routes.iter().filter(move |route| route.matches(&name)).map(|route| &*route.queue)
    }

    pub(super) async fn commit(self, batch: Vec<Arc<Incoming>>) -> Result<Vec<Committed>> {
        let (engine, batch, token) = (self.clone(), Arc::<[_]>::from(batch), fastrand::i64(..));
        let written = batch.clone();
        let (stored, noticed) =
            self.0.store.write(async move |sql| engine.store_batch(&sql, &written, token).await).await?;
        self.0.jobs.wake(noticed.iter().map(String::as_str));

        let committed = batch.iter().zip(stored).map(|(incoming, stored)| {
            let Some(event) = stored.event else { return Committed::Duplicate { handled: incoming.inline.is_some() } };
            let jobs = incoming.jobs.iter().enumerate();
            self.0.jobs.wake(jobs.filter(|(at, _)| incoming.inline != Some(*at)).map(|(_, (queue, _))| &**queue));
            let Some((at, seq)) = incoming.inline.zip(stored.inline_job) else { return Committed::New };
            let (queue, key) = &incoming.jobs[at];
            let work = Work::Event(incoming.arrival.event.clone());
            Committed::Claimed(Box::new(Job::first_attempt(&self, seq, token, queue, key, event, work)))
        });
        Ok(committed.collect())
    }

    /// Also returns the queues that were given notices.
    async fn store_batch(&self, sql: &Sql, batch: &[Arc<Incoming>], token: i64) -> Result<(Vec<Stored>, Vec<String>)> {
        let new = insert_events(sql, batch).await?;
        let payloads: Vec<_> = new.iter().map(|&(at, seq)| values![seq, &batch[at].compressed[..]]).collect();

        let (mut owners, mut jobs) = (Vec::new(), Vec::new());
        for &(at, event) in &new {
            let incoming = &batch[at];
            for (index, (queue, key)) in incoming.jobs.iter().enumerate() {
                let inline = incoming.inline == Some(index);
                let lease = inline.then(|| (token, self.0.jobs.lease_ms(queue)));
                jobs.push(NewJob { lease, ..NewJob::for_event(key, queue, &incoming.arrival.event.kind, event) });
                owners.push(inline.then_some(at));
            }
        }

        #[cfg(feature = "ledger")]
        let ledger = {
            let readings = new.iter().filter_map(|&(at, seq)| Some((seq, batch[at].reading.as_ref()?)));
            let entry = crate::ledger::Entry::of_events(readings);
            async { self.fold(sql, entry).await.map(|folded| (folded.queues, folded.erased)) }
        };
        #[cfg(not(feature = "ledger"))]
        let ledger = async { Ok((Vec::new(), Vec::<i64>::new())) };
        let ((), job_seqs, (noticed, erased)) = futures_util::future::try_join3(
            sql.execute_each("insert into oncehook_payloads (event, body) {rows}", &payloads),
            insert_jobs(sql, &jobs),
            ledger,
        )
        .await?;

        let mut stored = vec![Stored::default(); batch.len()];
        new.iter().for_each(|&(at, seq)| stored[at].event = Some(seq));
        owners
            .into_iter()
            .zip(job_seqs)
            .for_each(|(owner, seq)| owner.into_iter().for_each(|at| stored[at].inline_job = seq));
        #[cfg(feature = "ledger")]
        crate::ledger::drop_payloads(sql, &erased).await?;
        new.iter().filter(|(_, seq)| erased.contains(seq)).for_each(|&(at, _)| stored[at].inline_job = None);
        Ok((stored, noticed))
    }
}

/// The unique key is the only judge of duplicates. Returns each new event's place in the batch, and its `seq`.
async fn insert_events(sql: &Sql, batch: &[Arc<Incoming>]) -> Result<Vec<(usize, i64)>> {
    // In one order everywhere, so that two instances with the same events cannot deadlock.
    let mut order: Vec<usize> = (0..batch.len()).collect();
    order.sort_by_key(|&at| (&batch[at].arrival.event.id, &batch[at].arrival.event.source));
    let row = |&at: &usize| {
        let Arrival { event, stray, .. } = &batch[at].arrival;
        let (account, warning) = (event.account.as_ref(), batch[at].warning());
        values![
            &event.source,
            &event.id,
            &event.provider,
            &event.kind,
            event.mode,
            account,
            *stray,
            warning,
            sql.now_ms
        ]
    };
    let text = "insert into oncehook_events (source, id, provider, type, mode, account, stray, warning, received_at)
        {rows} on conflict do nothing";
    let seqs = sql.insert_new(text, ["source", "id"], &order.iter().map(row).collect::<Vec<_>>()).await?;
    Ok(order.into_iter().zip(seqs).filter_map(|(at, seq)| Some((at, seq?))).collect())
}
