//! Fetches the objects that the ledger is in doubt about.

use std::time::Duration;

use anyhow::Result;
use oncehook::Engine;
use oncehook::ledger::{Flagged, Import};
use oncehook::remote::{Api, Fetched};
use tokio::task::JoinSet;
use url::Url;

use super::has_api;
use crate::config::SourceConfig;
use crate::output::safe;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(60);
/// With the pause between looks, each instance asks five times a second at most.
const AT_ONCE: u32 = 10;

pub enum Refetch {
    Done,
    /// It stays flagged, for this reason.
    Failed(String),
}

/// Fetches one object into the ledger. An error means that asking for others would fail too.
pub async fn refetch(api: &Api, import: &mut Import, Flagged { key, account, .. }: &Flagged) -> Result<Refetch> {
    match api.fetch(key, account.as_deref(), import.subject_keys()).await? {
        Fetched::Found(facts) => import.record(facts).await?,
        Fetched::Missing(why) => return Ok(Refetch::Failed(why.to_string())),
    }
    Ok(Refetch::Done)
}

/// Refetches flagged objects for each source that has an API key, until the result is dropped.
pub fn keep_fresh(engine: &Engine, sources: &[SourceConfig]) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    for SourceConfig { source, api_key, api_base } in sources {
        let Some(key) = api_key.as_ref().filter(|_| has_api(source.provider())) else { continue };
        match Api::new(source.provider(), key, api_base.as_ref().map(Url::as_str)) {
            Ok(api) => _ = loops.spawn(run(engine.clone(), source.name().into(), api)),
            Err(error) => tracing::error!(source = source.name(), "nothing will be refetched: {error:#}"),
        }
    }
    loops
}

async fn run(engine: Engine, source: String, api: Api) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if let Err(error) = refetch_some(&engine, &source, &api).await {
            tracing::warn!(source, "could not refetch: {}", safe(format_args!("{error:#}")));
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

async fn refetch_some(engine: &Engine, source: &str, api: &Api) -> Result<()> {
    for flagged in engine.claim_flagged(source, AT_ONCE).await? {
        if flagged.key.mode != api.mode().await? {
            continue;
        }
        let (id, mut import) = (&flagged.key.id, engine.ledger(None).import(false).await?);
        match refetch(api, &mut import, &flagged).await? {
            Refetch::Done => tracing::info!(source, id, "refetched"),
            Refetch::Failed(why) => tracing::warn!(source, id, "could not refetch: {}", safe(why)),
        }
    }
    Ok(())
}
