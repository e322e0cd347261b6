//! Fetches the objects that the ledger is in doubt about, as ordinary jobs: one for each flag and each source's key.

use std::sync::Arc;
use std::time::Duration;

use oncehook_core::Mode;

use super::{Api, Fetched};
use crate::error::Result;
use crate::jobs::{Job, Outcome, Queue, Retry, Work, queue};
use crate::ledger::{Flag, Ledger, next_flag};

const PAUSES_MINUTES: [u64; 6] = [1, 4, 16, 60, 240, 1020];

/// The APIs of the sources that have a key, each with the queue of its jobs.
#[derive(Clone, Default)]
pub(crate) struct Refetcher(Vec<(String, Arc<Api>)>);

impl Refetcher {
    pub fn add(&mut self, source: &str, api: Api) {
        self.0.push((queue::refetch(source), Arc::new(api)));
    }

    pub fn queues(&self) -> impl Iterator<Item = Queue> {
        let retry = Retry::Pauses(PAUSES_MINUTES.map(Duration::from_mins).into());
        self.0.iter().map(move |(name, _)| Queue::for_engine(name, retry.clone()))
    }

    /// A column with the time at which the next object must be fetched.
    pub fn next_due(&self, mode: Mode) -> String {
        next_flag(mode, self.0.iter().map(|(_, api)| api.provider().name))
    }

    /// Queues jobs for one batch of the objects that are due, and says whether there were any. Each source of the
    /// object's provider gets one, since only one of several keys may know it.
    pub async fn queue_due(&self, ledger: &Ledger) -> Result<bool> {
        ledger.queue_flagged(self.0.iter().map(|(queue, api)| (api.provider().name, queue.clone())).collect()).await
    }

    /// `None` if the job is not one of these.
    pub async fn run(&self, ledger: &Ledger, job: &Job) -> Option<Outcome> {
        let ((_, api), Work::Task { payload, .. }) =
            (self.0.iter().find(|(queue, _)| queue == job.queue())?, job.work())
        else {
            return None;
        };
        let refetched = async { refetch(ledger, api, serde_json::from_slice(payload)?).await };
        Some(refetched.await.unwrap_or_else(|error| Outcome::Failed(error.to_string())))
    }
}

async fn refetch(ledger: &Ledger, api: &Api, flag: Flag) -> Result<Outcome> {
    let Some(flagged) = ledger.still_flagged(flag).await? else { return Ok(Outcome::Succeeded) };
    let (id, mut import) = (&flagged.key.id, ledger.import(false).await?);
    match api.fetch(&flagged.key, flagged.account.as_deref(), import.subject_keys()).await {
        Ok(Fetched::Found(facts)) => import.record(facts).await?,
        // Asking again would not help. It stays flagged, where `status` shows it.
        Ok(Fetched::Missing(why)) => {
            tracing::warn!(id, why = why.to_string(), "could not refetch");
            return Ok(Outcome::Succeeded);
        }
        Err(error) => return Ok(Outcome::Failed(error.to_string())),
    }
    tracing::info!(id, "refetched");
    let again = |_| Outcome::Failed(format!("{id} is still in doubt after it was fetched"));
    Ok(ledger.still_flagged(flag).await?.map_or(Outcome::Succeeded, again))
}

impl std::fmt::Debug for Refetcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(queue, _)| queue)).finish()
    }
}
