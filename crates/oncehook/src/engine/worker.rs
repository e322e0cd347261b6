//! Background work for long-lived processes: a loop for each set of queues, and one for upkeep.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Engine;
use crate::error::Result;
use crate::jobs::{Job, Lane};

/// How often to look for work that another instance queued, or that has come due.
const POLL: Duration = Duration::from_millis(250);
/// How many jobs a crew may claim ahead for each that it can run.
const MAX_AHEAD: usize = 3;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// How long [`Worker::stop`] waits for running jobs before it hands them back.
const GRACE: Duration = Duration::from_secs(10);

/// Runs an engine's background work until it is stopped. Dropping it leaves the work running.
#[derive(Clone, Debug)]
pub struct Worker {
    /// Each loop holds a receiver until it has ended.
    stop: watch::Sender<bool>,
}

impl Worker {
    /// Takes no more jobs, and waits up to ten seconds for those that are running. The rest are tried again later.
    pub async fn stop(&self) {
        self.signal();
        self.stop.closed().await;
    }

    pub(crate) fn signal(&self) {
        self.stop.send_replace(true);
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, run: impl FnOnce(watch::Receiver<bool>) -> F) {
        let (sender, task) = (self.stop.clone(), run(self.stop.subscribe()));
        tokio::spawn(async move { (task.await, drop(sender)) });
    }
}

/// Jobs from some queues, and how to run one. It answers whether the job succeeded.
#[derive(Clone)]
pub(crate) struct Crew {
    pub lane: Lane,
    pub concurrency: usize,
    pub run: Run,
}

type Run = Arc<dyn Fn(Job) -> BoxFuture<'static, bool> + Send + Sync>;

impl Engine {
    /// Starts delivering to destinations, and the [`upkeep`](Self::upkeep), on the current tokio runtime.
    pub fn spawn_worker(&self) -> Worker {
        self.spawn_crews(self.delivery_crews())
    }

    /// Does the upkeep that is due, for about `budget` at most: notices for deadlines that have passed, refolding
    /// after a change of catalog, and retention. A worker does this by itself.
    pub async fn upkeep(&self, budget: Duration) -> Result<()> {
        let started = Instant::now();
        while self.keep_up(true).await? && started.elapsed() < budget {}
        self.flush_counts().await
    }

    /// One batch of each chore. Says whether more is waiting.
    async fn keep_up(&self, prune: bool) -> Result<bool> {
        self.register().await?;
        let more = prune && self.prune().await?;
        #[cfg(feature = "ledger")]
        let more = self.keep_ledger_up().await? || more;
        Ok(more)
    }

    pub(crate) fn delivery_crews(&self) -> Vec<Crew> {
        #[cfg(feature = "deliveries")]
        return self.0.destinations.iter().map(|destination| destination.crew(self)).collect();
        #[cfg(not(feature = "deliveries"))]
        Vec::new()
    }

    pub(crate) fn spawn_crews(&self, crews: Vec<Crew>) -> Worker {
        let worker = Worker { stop: watch::Sender::new(false) };
        for crew in crews {
            worker.spawn(|stop| self.clone().run_crew(crew, stop));
        }
        worker.spawn(|stop| self.clone().run_upkeep(stop));
        worker
    }

    async fn run_crew(self, crew: Crew, mut stop: watch::Receiver<bool>) {
        let mut running = JoinSet::new();
        let places = Arc::new(Semaphore::new(crew.concurrency));
        let work = async {
            // How many jobs end in the time that a claim takes, so that their successors can be claimed meanwhile.
            // A crew that is stuck ends none, and claims nothing that it cannot start.
            let mut pace = 0;
            loop {
                let wanted = (crew.concurrency + MAX_AHEAD * pace).saturating_sub(running.len());
                if wanted <= pace {
                    if !matches!(running.join_next().await, Some(Ok(true))) {
                        pace = 0;
                    }
                    continue;
                }
                match self.claim_from(&crew.lane, wanted).await {
                    Ok(jobs) => {
                        let ended =
                            std::iter::from_fn(|| running.try_join_next()).filter(|ran| matches!(ran, Ok(true)));
                        pace = ended.count().max(pace / 2).min(crew.concurrency);
                        let drained = jobs.len() < wanted;
                        for job in jobs {
                            running.spawn(run_in_turn(job, places.clone(), crew.run.clone()));
                        }
                        if drained {
                            let _ = timeout(POLL, crew.lane.woken()).await;
                        }
                    }
                    Err(error) => {
                        tracing::warn!("could not look for jobs: {error}");
                        sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
        };
        tokio::select! { () = work => {}, _ = stop.wait_for(|stop| *stop) => {} }
        places.close();
        let _ = timeout(GRACE, async { while running.join_next().await.is_some() {} }).await;
        running.shutdown().await;
        let _ = timeout(PAUSE_AFTER_ERROR, self.0.jobs.flush()).await;
    }

    async fn run_upkeep(self, mut stop: watch::Receiver<bool>) {
        let work = async {
            let mut prune_at = Instant::now();
            loop {
                let prune = Instant::now() >= prune_at;
                match self.keep_up(prune).await {
                    Ok(true) => continue,
                    Ok(false) => sleep(2 * POLL).await,
                    Err(error) => {
                        tracing::warn!("could not do the upkeep: {error}");
                        sleep(5 * PAUSE_AFTER_ERROR).await;
                    }
                }
                if prune {
                    prune_at = Instant::now() + self.0.retention.map_or(PRUNE_EVERY, |kept| PRUNE_EVERY.min(kept / 10));
                }
            }
        };
        tokio::select! { () = work => {}, _ = stop.wait_for(|stop| *stop) => {} }
    }
}

/// Says whether the job ran. One that gets no place soon is handed back, for another instance to take.
async fn run_in_turn(job: Job, places: Arc<Semaphore>, run: Run) -> bool {
    let Ok(Ok(_place)) = timeout(POLL, places.acquire()).await else { return false };
    run(job).await;
    true
}
