//! Brings many facts in from outside the event log, or rehearses doing so.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use oncehook_ledger::{Fact, HoldReason, Key, Kind, Objects, Order, Row};

use super::books::Setup;
use super::objects::{KEY, key_values};
use super::{Entry, Ledger};
use crate::engine::Engine;
use crate::error::{Error, Result};

/// A series of writes, such as a provider's pages or a file's rows. Get it from [`Ledger::import`].
pub struct Import {
    ledger: Ledger,
    setup: Arc<Setup>,
    /// In a dry run, the rows that would have been written.
    rehearsed: Option<HashMap<Key, Row>>,
    notices: u64,
}

/// How a subscription or an order stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Standing {
    /// Which.
    pub key: Key,
    /// It has no subject.
    pub unowned: bool,
    /// It grants nothing since the catalog does not know its product or its price.
    pub unknown_price: bool,
}

impl Ledger {
    /// Starts an import. With `dry_run` its writes go to memory, where its later calls see them.
    pub async fn import(&self, dry_run: bool) -> Result<Import> {
        self.engine.register().await?;
        let setup = self.engine.0.books.stored(&self.engine.0.store).await?;
        Ok(Import { ledger: self.clone(), setup, rehearsed: dry_run.then(HashMap::new), notices: 0 })
    }
}

impl Import {
    /// The metadata keys that name an owner, for [`read_fetched`](super::read_fetched).
    pub fn subject_keys(&self) -> &[String] {
        &self.setup.subject_keys
    }

    /// How many notices its writes have caused, whether or not anything is set to receive them.
    pub fn notices(&self) -> u64 {
        self.notices
    }

    /// Folds facts in one transaction, as [`Ledger::record`] does.
    pub async fn record(&mut self, facts: Vec<Fact>) -> Result<()> {
        let engine = &self.ledger.engine;
        let notices = match &mut self.rehearsed {
            None => {
                let entry = Entry { facts, ..Entry::default() };
                engine.write_folded(async move |engine, sql| engine.fold(&sql, entry).await).await?.notices
            }
            Some(rows) => {
                let (mut objects, now) = (Rehearsal { engine, rows }, self.ledger.now());
                let changes = oncehook_ledger::apply(&mut objects, &self.setup.rules, now, facts, Vec::new()).await?;
                rows.extend(changes.rows.into_iter().map(|row| (row.key.clone(), row)));
                changes.notices.iter().filter(|notice| notice.mode == engine.mode()).count()
            }
        };
        self.notices += notices as u64;
        Ok(())
    }

    /// How those of these objects stand that are listed subscriptions or orders.
    pub async fn standing(&self, keys: &BTreeSet<Key>) -> Result<Vec<Standing>> {
        let text = format!(
            "select {KEY}, o.view, o.unowned, o.attention is not null from oncehook_objects o where ({KEY}) {{in}}"
        );
        let stored =
            self.ledger.engine.0.store.scan_each(&text, &keys.iter().map(key_values).collect::<Vec<_>>()).await?;
        let mut rows: HashMap<Key, (Option<String>, bool, bool)> = stored.into_iter().collect();
        let rehearsed = keys.iter().filter_map(|key| self.rehearsed.as_ref()?.get(key));
        rows.extend(rehearsed.map(|row| (row.key.clone(), (row.view.clone(), row.unowned, row.attention.is_some()))));
        let mut standing = Vec::new();
        for (key, (view, unowned, unmatched)) in rows {
            let unknown_price = match (key.kind, view) {
                (Kind::Subscription, Some(_)) => unmatched,
                (Kind::Order, Some(view)) => {
                    let reason = Order::from_view(&view, self.ledger.now())?.reason;
                    reason.is_some_and(|reason| reason != HoldReason::AccountMismatch)
                }
                _ => continue,
            };
            standing.push(Standing { key, unowned, unknown_price });
        }
        standing.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(standing)
    }
}

impl std::fmt::Debug for Import {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Import").field("dry_run", &self.rehearsed.is_some()).finish_non_exhaustive()
    }
}

/// The stored objects, under the rows that a dry run has made.
struct Rehearsal<'a> {
    engine: &'a Engine,
    rows: &'a HashMap<Key, Row>,
}

impl Objects for Rehearsal<'_> {
    type Error = Error;

    async fn load(&mut self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let text = format!("select {KEY}, o.state from oncehook_objects o where ({KEY}) {{in}}");
        let stored = self.engine.0.store.scan_each(&text, &keys.iter().map(key_values).collect::<Vec<_>>()).await?;
        let mut stored: HashMap<Key, Vec<u8>> = stored.into_iter().collect();
        let state = |key| self.rows.get(key).map(|row| row.state.clone()).or_else(|| stored.remove(key));
        Ok(keys.iter().map(state).collect())
    }

    /// Only the stored ones: an import brings owners before their purchases.
    async fn dependents(&mut self, keys: &[Key]) -> Result<Vec<Key>> {
        let text = format!(
            "select {KEY} from oncehook_objects t join oncehook_links l on l.target = t.seq
            join oncehook_objects o on o.seq = l.object where (t.id, t.kind, t.provider, t.mode) {{in}}"
        );
        self.engine.0.store.scan_each(&text, &keys.iter().map(key_values).collect::<Vec<_>>()).await
    }
}
