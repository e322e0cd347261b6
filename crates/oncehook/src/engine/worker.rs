//! Background work for long-lived processes: a pass that never ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::scheduler::Scope;
use super::{Engine, Pass};
use crate::error::Result;
use crate::jobs::Job;

/// A process that has just started often has a request waiting, which should get its one connection first.
const HEAD_START: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// How long [`Worker::stop`] waits for running jobs before it hands them back.
const GRACE: Duration = Duration::from_secs(10);

/// Runs one of the app's jobs to its end.
pub(crate) type Runner = Arc<dyn Fn(Job) -> BoxFuture<'static, ()> + Send + Sync>;

/// Runs an engine's background work until it is stopped. Dropping it leaves the work running.
#[derive(Clone, Debug)]
pub struct Worker {
    /// The loop holds a receiver until it has ended.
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
}

impl Pass {
    /// Takes the pass to its end.
    pub(crate) async fn run(&mut self, runner: Option<&Runner>) -> Result<()> {
        loop {
            let jobs = self.next().await?;
            let Some(runner) = runner.filter(|_| !jobs.is_empty()) else { return Ok(()) };
            jobs.into_iter().for_each(|job| _ = self.running.spawn(runner(job)));
        }
    }
}

impl Engine {
    /// Starts delivering to destinations, and the [`upkeep`](Self::upkeep), on the current tokio runtime.
    pub fn spawn_worker(&self) -> Worker {
        self.spawn_worker_with(None)
    }

    /// With a `runner`, it runs the app's jobs too.
    pub(crate) fn spawn_worker_with(&self, runner: Option<Runner>) -> Worker {
        let (engine, (sender, mut stop)) = (self.clone(), watch::channel(false));
        let worker = Worker { stop: sender.clone() };
        let mut pass = Pass::new(self, if runner.is_some() { Scope::All } else { Scope::NotApps }, None, false);
        tokio::spawn(async move {
            let work = async {
                _ = timeout(HEAD_START, engine.jobs_here().changed.notified()).await;
                while let Err(error) = pass.run(runner.as_ref()).await {
                    tracing::warn!("could not look for jobs: {error}");
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            };
            tokio::select! { () = work => {}, _ = stop.wait_for(|stop| *stop) => {} }
            _ = timeout(GRACE, async { while pass.running.join_next().await.is_some() {} }).await;
            pass.running.shutdown().await;
            _ = timeout(PAUSE_AFTER_ERROR, engine.jobs_here().flush()).await;
            drop((pass, sender, stop));
        });
        worker
    }
}
