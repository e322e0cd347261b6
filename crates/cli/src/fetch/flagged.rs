//! Fetches the objects that the ledger is in doubt about.

use std::time::Duration;

use anyhow::Result;
use oncehook::Engine;
use oncehook::ledger::{Flagged, Import};
use serde_json::Value;
use tokio::task::JoinSet;

use super::{Api, INTENT_CHARGE, Provider, Reader, Refused, SESSION_PAYMENT};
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
pub async fn refetch(api: &mut Api, import: &mut Import, Flagged { key, account, .. }: &Flagged) -> Result<Refetch> {
    let Some(path) = key.api_path() else { return Ok(Refetch::Failed("the API has no address for this id".into())) };
    let expand = [("/v1/checkout/", SESSION_PAYMENT), ("/v1/payment_intents/", INTENT_CHARGE)];
    let expand = expand.into_iter().filter(|(start, _)| path.starts_with(start));
    let query: Vec<_> = expand.map(|(_, field)| ("expand[0]", field.to_owned())).collect();
    let account = account.as_deref();
    let answer = match api.get(&path, &query, account).await {
        Ok(answer) => answer,
        Err(error) => return Refused::of_one(&error, account).map(|why| Refetch::Failed(why.to_string())).ok_or(error),
    };
    // A deleted customer comes without its metadata, and its purchases must keep their owner.
    if serde_json::from_str::<Value>(&answer.body)?["deleted"] == true {
        return Ok(Refetch::Failed("it has been deleted".into()));
    }
    let reader = Reader { mode: key.mode, account, subject_keys: import.subject_keys() };
    let (facts, warning) = reader.read(api, &answer.body, answer.at).await?;
    if facts.is_empty() {
        return Ok(Refetch::Failed(warning.unwrap_or_else(|| "the answer is no such object".into())));
    }
    import.record(facts).await?;
    Ok(Refetch::Done)
}

/// Refetches flagged objects for each source that has an API key, until the result is dropped.
pub fn keep_fresh(engine: &Engine, sources: &[SourceConfig]) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    for SourceConfig { source, api_key, api_base } in sources {
        let (Some(provider), Some(key)) = (Provider::named(source.provider()), api_key) else { continue };
        match Api::new(provider, key, api_base.as_ref()) {
            Ok(api) => _ = loops.spawn(run(engine.clone(), source.name().into(), api)),
            Err(error) => tracing::error!(source = source.name(), "nothing will be refetched: {error:#}"),
        }
    }
    loops
}

async fn run(engine: Engine, source: String, mut api: Api) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if let Err(error) = refetch_some(&engine, &source, &mut api).await {
            tracing::warn!(source, "could not refetch: {}", safe(format_args!("{error:#}")));
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

async fn refetch_some(engine: &Engine, source: &str, api: &mut Api) -> Result<()> {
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
