//! Keeps an erasure in force when something from before it arrives afterwards.
//!
//! Only what is older than the newest erasure is looked at, so ordinary events cost a comparison and no query.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use oncehook_core::Mode;
use oncehook_ledger::{Key, Kind, Objects, Parties, Reading, Row};

use super::{Erasure, Whose, must_go, read_parties};
use crate::error::Result;
use crate::jobs::Upkeep;
use crate::ledger::{Change, Ledger};
use crate::store::timestamp;

/// Objects with their subjects and customers.
struct Known(HashMap<Key, Parties>);

impl Known {
    /// As they will be once the `changed` rows are written.
    async fn load(change: &mut Change, changed: &[Row], mut keys: Vec<Key>) -> Result<Self> {
        let mut known = HashMap::new();
        let changed: HashMap<_, _> = changed.iter().map(|row| (&row.key, &row.state)).collect();
        for _objects_and_then_their_parties in 0..2 {
            let states = change.load(&keys).await?;
            let newest = |(key, stored): (Key, Option<_>)| {
                Some((key.clone(), changed.get(&key).map(|new| new.to_vec()).or(stored)?))
            };
            known.extend(read_parties(keys.into_iter().zip(states).filter_map(newest)));
            keys = known.iter().flat_map(|(key, of)| subjects(key, of).chain(of.customers.clone())).collect();
        }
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

impl Change {
    /// Call it after a fold. Returns those of its `events` that must not keep their payload.
    ///
    /// An old object that turns out to be an erased subject's may have earlier events, and a customer. Finding those
    /// takes too long for this transaction, so it is left to upkeep.
    pub(in crate::ledger) async fn uphold_erasures(
        &mut self,
        until: Timestamp,
        events: &[(i64, &Reading)],
        changed: &[Row],
    ) -> Result<Vec<i64>> {
        let occurred = |reading: &Reading| reading.occurred_at.unwrap_or(Timestamp::MIN);
        let events: Vec<_> = events.iter().filter(|(_, reading)| occurred(reading) <= until).collect();
        let newly_owned = |row: &&Row| {
            row.created_at <= until.as_millisecond()
                && row.key.kind != Kind::Grant
                && row.linked.iter().any(|link| link.target.kind == Kind::Subject)
        };
        let rows: Vec<&Row> = changed.iter().filter(newly_owned).collect();
        if events.is_empty() && rows.is_empty() {
            return Ok(Vec::new());
        }
        let mut keys: Vec<Key> = events.iter().flat_map(|(_, reading)| reading.mentions.clone()).collect();
        keys.extend(rows.iter().map(|row| row.key.clone()));
        let known = Known::load(self, changed, keys).await?;

        let created = |row: &Row| timestamp(row.created_at);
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
        let mode = self.commit.deployment.jobs.mode_for(Mode::Live);
        self.commit.jobs.extend(pending.into_iter().map(|subject| Upkeep::Erase { subject }.job(mode)));
        Ok(erased)
    }
}

impl Ledger {
    pub(in crate::ledger) async fn finish_erasure(&self, subject: &str) -> Result<()> {
        // This run covers all that are waiting. One that is queued later may know of more, and stays.
        let waiting = self.deployment.jobs.waiting_erasures().await?;
        for mode in [Mode::Live, Mode::Test] {
            let (key, modes) = (Key::subject(mode, subject), &[mode]);
            let erasure = Erasure { ledger: self, subject, modes, at: Timestamp::MIN, resumed: true, dry_run: false };
            if let Some(at) = erasure.parties([&key].into_iter()).await?.get(&key).and_then(|of| of.erased_at) {
                Erasure { at, ..erasure }.run().await?;
            }
        }
        self.deployment.jobs.forget(waiting.into_iter().filter(|(_, of)| of == subject).map(|(seq, _)| seq)).await
    }

    pub(crate) async fn finish_erasures(&self) -> Result<()> {
        while let Some((_, subject)) = self.deployment.jobs.waiting_erasures().await?.pop() {
            self.finish_erasure(&subject).await?;
        }
        Ok(())
    }
}
