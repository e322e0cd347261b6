//! The ledger's set-up. It lives in the store, so that all instances and commands fold by the same rules.

use std::sync::Arc;

use jiff::Timestamp;
use oncehook_ledger::{Billing, Rules};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::erase::ERASED_UNTIL;
use super::rebuild::REFOLD_CURSOR;
use crate::error::{Error, Result};
use crate::jobs::Route;
use crate::store::{Sql, Store};

const SETUP: &str = "ledger";
/// Changes with the set-up, and is cheaper to read in every transaction.
pub(super) const VERSION: &str = "ledger_version";

#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub rules: Rules,
    pub subject_keys: Vec<String>,
    pub notices: Vec<Route>,
    /// The time of the newest erasure. It is stored apart, and read with the set-up under the lock.
    #[serde(skip)]
    pub erased_until: Option<Timestamp>,
}

pub(crate) struct Books {
    /// An engine without it follows the stored set-up.
    billing: Option<Billing>,
    notices: Vec<Route>,
    cached: Mutex<Option<(Option<String>, Arc<Setup>)>>,
}

impl Books {
    pub fn new(billing: Option<Billing>, notices: Vec<Route>) -> Result<Self> {
        notices.iter().try_for_each(Route::check_notices)?;
        match &billing {
            Some(billing) => drop(rules(billing, None)?),
            None if !notices.is_empty() => {
                return Err(Error::Setup("notices come from the ledger: turn it on with `billing`".into()));
            }
            None => {}
        }
        Ok(Self { billing, notices, cached: Mutex::default() })
    }

    /// Stores this engine's set-up, under the lock. Changed rules start a refold of the whole ledger.
    pub async fn register(&self, sql: &Sql) -> Result<()> {
        let Some(billing) = &self.billing else { return Ok(()) };
        let stored = sql.meta(SETUP).await?;
        let earlier = stored.as_deref().map(serde_json::from_str::<Setup>).transpose()?.map(|setup| setup.rules);
        let rules = rules(billing, earlier.as_ref())?;
        if earlier.is_some_and(|earlier| earlier != rules) {
            sql.set_meta(REFOLD_CURSOR, "0").await?;
        }
        let (subject_keys, notices) = (billing.subject_keys.clone(), self.notices.clone());
        let setup = Setup { rules, subject_keys, notices, erased_until: None };
        let setup = serde_json::to_string(&setup)?;
        if stored.as_ref() != Some(&setup) {
            sql.set_meta(SETUP, &setup).await?;
            sql.set_meta(VERSION, &crate::random::hex::<8>()).await?;
        }
        Ok(())
    }

    pub(super) fn own_subject_keys(&self) -> Option<&[String]> {
        Some(&self.billing.as_ref()?.subject_keys)
    }

    /// The set-up of this `version`, which was read under the lock.
    pub(super) async fn current(&self, sql: &Sql, version: Option<String>) -> Result<Arc<Setup>> {
        if let Some((_, setup)) = self.cached.lock().as_ref().filter(|(cached, _)| *cached == version) {
            return Ok(setup.clone());
        }
        let erased_until = sql.meta(ERASED_UNTIL).await?.map(|at| at.parse()).transpose().map_err(Error::data)?;
        let setup = Arc::new(Setup { erased_until, ..self.parse(sql.meta(SETUP).await?)? });
        *self.cached.lock() = Some((version, setup.clone()));
        Ok(setup)
    }

    pub(super) async fn stored(&self, store: &Store) -> Result<Arc<Setup>> {
        self.parse(store.meta(SETUP).await?).map(Arc::new)
    }

    /// While old and new instances run side by side, each one's own notices are sent, whatever the other stored.
    fn parse(&self, stored: Option<String>) -> Result<Setup> {
        let off = || {
            Error::Setup("this database has no ledger: start the server, or an app with billing, on it first".into())
        };
        let mut setup: Setup = serde_json::from_str(&stored.ok_or_else(off)?)?;
        setup.notices.retain(|stored| self.notices.iter().all(|own| own.queue != stored.queue));
        setup.notices.extend_from_slice(&self.notices);
        Ok(setup)
    }
}

fn rules(billing: &Billing, earlier: Option<&Rules>) -> Result<Rules> {
    Rules::new(billing, earlier).map_err(|error| Error::Setup(error.to_string()))
}
