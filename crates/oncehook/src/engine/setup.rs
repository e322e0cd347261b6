//! The set-up as it is kept in the store, without secrets, so that commands work from the database alone.

use std::collections::BTreeMap;

use oncehook_core::Mode;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::error::Result;
use crate::jobs::Route;
use crate::store::{Sql, Store};

const SETUP: &str = "setup";

#[derive(Default, Serialize, Deserialize)]
struct Setup {
    mode: Mode,
    sources: BTreeMap<String, Inlet>,
}

/// A source without its secrets, and where its events go.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inlet {
    pub provider: String,
    pub mode: Option<Mode>,
    pub secrets: usize,
    /// Its events go to the ledger.
    pub ledger: bool,
    pub routes: Vec<Route>,
}

fn parse(stored: Option<&str>) -> Result<Setup> {
    Ok(stored.map(serde_json::from_str).transpose()?.unwrap_or_default())
}

impl Engine {
    /// An engine with the mode, routes and catalog that the server or app last started with. It changes none of them,
    /// verifies nothing and runs no jobs.
    pub async fn attach(store: Store) -> Result<Self> {
        let setup = parse(store.meta(SETUP).await?.as_deref())?;
        Self::builder(store).mode(setup.mode).build_with(Some(setup.sources))
    }

    /// This engine's sources, and those of the others that share its store.
    pub(crate) async fn all_inlets(&self) -> Result<BTreeMap<String, Inlet>> {
        self.register().await?;
        Ok(parse(self.0.store.meta(SETUP).await?.as_deref())?.sources)
    }

    /// Records this engine's set-up, once.
    pub(crate) async fn register(&self) -> Result<()> {
        if self.0.registered.initialized() {
            return Ok(());
        }
        let engine = self.clone();
        let write = || self.0.store.write(async move |sql| engine.merge_setup(&sql).await);
        Box::pin(self.0.registered.get_or_try_init(write)).await.copied()
    }

    async fn merge_setup(&self, sql: &Sql) -> Result<()> {
        sql.lock().await?;
        #[cfg(feature = "ledger")]
        self.0.books.register(sql).await?;
        if self.0.inlets.is_empty() {
            return Ok(());
        }
        let stored = sql.meta(SETUP).await?;
        let mut setup = parse(stored.as_deref())?;
        // A store has one ledger, whose engine names all its sources. Plain handlers may be many, each with its own.
        let keeps_ledger = |sources: &BTreeMap<_, Inlet>| sources.values().any(|inlet| inlet.ledger);
        if keeps_ledger(&self.0.inlets) {
            setup.sources.retain(|_, inlet| !inlet.ledger);
        }
        if !keeps_ledger(&setup.sources) {
            setup.mode = self.0.mode;
        }
        setup.sources.extend(self.0.inlets.clone());
        let merged = serde_json::to_string(&setup)?;
        if stored.as_ref() != Some(&merged) {
            sql.set_meta(SETUP, &merged).await?;
        }
        Ok(())
    }
}
