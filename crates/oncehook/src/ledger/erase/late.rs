//! Keeps an erasure in force when something from before it arrives afterwards.
//!
//! Only what is older than the newest erasure is looked at, so ordinary events cost a comparison and no query.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use oncehook_ledger::{Key, Kind, Parties, Reading, Row};

use super::{Erasure, Whose, must_go, read_parties, select_states};
use crate::engine::Engine;
use crate::error::Result;
use crate::store::{Sql, values};

/// The time of the newest erasure.
pub(crate) const ERASED_UNTIL: &str = "erased_until";
/// The subjects whose erasure has more to cover: `oncehook_meta` has a key for each, after this prefix.
const PENDING_PREFIX: &str = "erase:";
/// Selects those keys.
pub(crate) const PENDING: &str = "key > 'erase:' and key < 'erase;'";

/// Objects with their subjects and customers.
struct Known(HashMap<Key, Parties>);

impl Known {
    async fn load(sql: &Sql, keys: impl Iterator<Item = &Key>) -> Result<Self> {
        let (text, ids) = select_states(keys);
        let mut known = read_parties(sql.query_each(&text, &ids).await?)?;
        let parties: Vec<Key> =
            known.iter().flat_map(|(key, of)| subjects(key, of).chain(of.customers.clone())).collect();
        let (text, ids) = select_states(parties.iter());
        known.extend(read_parties(sql.query_each(&text, &ids).await?)?);
        Ok(Self(known))
    }

    fn is_erased(&self, key: &Key, since: Timestamp) -> bool {
        self.0.get(key).is_some_and(|of| of.erased_at >= Some(since))
    }

    fn erased_owner(&self, key: &Key, since: Timestamp) -> Option<String> {
        subjects(key, self.0.get(key)?).find(|subject| self.is_erased(subject, since)).map(|subject| subject.id)
    }

    fn whose(&self, key: &Key, since: Timestamp) -> Whose {
        match self.0.get(key) {
            _ if self.is_erased(key, since) || self.erased_owner(key, since).is_some() => Whose::Erased,
            Some(of) if !of.subjects.is_empty() => Whose::Others,
            Some(of) if of.customers.iter().any(|customer| self.is_erased(customer, since)) => Whose::Erased,
            _ => Whose::Nobodys,
        }
    }
}

fn subjects<'a>(key: &'a Key, parties: &'a Parties) -> impl Iterator<Item = Key> + 'a {
    parties.subjects.iter().map(|subject| Key::subject(key.mode, subject))
}

impl Engine {
    /// Call it after a fold that changed `rows`. Returns those of its `events` that must not keep their payload.
    ///
    /// An old object that turns out to be an erased subject's may have earlier events, and a customer. Finding those
    /// takes too long for this transaction, so it is left to [`finish_erasures`](Self::finish_erasures).
    pub(crate) async fn uphold_erasures(
        sql: &Sql,
        until: Timestamp,
        events: &[(i64, &Reading)],
        rows: &[Row],
    ) -> Result<Vec<i64>> {
        let occurred = |reading: &Reading| reading.occurred_at.unwrap_or(Timestamp::MIN);
        let events: Vec<_> = events.iter().filter(|(_, reading)| occurred(reading) <= until).collect();
        let newly_owned = |row: &&Row| {
            row.created_at <= until.as_millisecond()
                && row.key.kind != Kind::Grant
                && row.linked.iter().any(|link| link.target.kind == Kind::Subject)
        };
        let rows: Vec<&Row> = rows.iter().filter(newly_owned).collect();
        if events.is_empty() && rows.is_empty() {
            return Ok(Vec::new());
        }
        let mentioned = events.iter().flat_map(|(_, reading)| &reading.mentions);
        let known = Known::load(sql, mentioned.chain(rows.iter().map(|row| &row.key))).await?;

        let created = |row: &Row| crate::clock::timestamp(row.created_at);
        let mut pending: BTreeSet<_> =
            rows.iter().filter_map(|row| known.erased_owner(&row.key, created(row))).collect();
        let mut erased = Vec::new();
        for (event, reading) in events {
            let since = occurred(reading);
            if must_go(&reading.mentions, |key| known.whose(key, since)) {
                erased.push(*event);
                let unmarked = reading.mentions.iter().filter(|key| !known.is_erased(key, since));
                pending.extend(unmarked.filter_map(|key| known.erased_owner(key, since)));
            }
        }
        for subject in pending {
            sql.set_meta(&format!("{PENDING_PREFIX}{subject}"), &crate::random::hex::<8>()).await?;
        }
        Ok(erased)
    }

    /// Extends erasures to the old purchases that a late event, a fetch or a link has since shown to be the erased
    /// subject's. [`upkeep`](Self::upkeep) does this by itself.
    pub async fn finish_erasures(&self) -> Result<()> {
        while self.finish_next_erasure().await? {}
        Ok(())
    }

    /// Says whether there was one.
    pub(crate) async fn finish_next_erasure(&self) -> Result<bool> {
        let text = format!("select key, value from oncehook_meta where {PENDING} limit 1");
        let Some((key, token)) = self.0.store.read::<(String, String)>(&text, &[]).await?.pop() else {
            return Ok(false);
        };
        let subject = Key::subject(self.mode(), &key[PENDING_PREFIX.len()..]);
        let erasure = Erasure { engine: self, subject: &subject.id, at: Timestamp::MIN, resumed: true, dry_run: false };
        if let Some(at) = erasure.parties([&subject].into_iter()).await?.get(&subject).and_then(|of| of.erased_at) {
            Erasure { at, ..erasure }.run().await?;
        }
        // A new token means that more has turned up meanwhile.
        let text = "delete from oncehook_meta where key = ?1 and value = ?2";
        self.0.store.write(async move |sql| sql.execute(text, &values![key, token]).await).await?;
        Ok(true)
    }
}
