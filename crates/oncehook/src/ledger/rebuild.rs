//! Folds objects again with no new event: when their time comes, when the catalog changes, or on request.

use oncehook_ledger::{Key, Kind, Recount};
use serde::Serialize;

use super::Ledger;
use super::erase::PENDING;
use super::objects::KEY;
use super::write::{Entry, Folded};
use crate::engine::Engine;
use crate::error::Result;
use crate::events::{SELECT_STORED, StoredEvent};
use crate::store::{Sql, values};

/// Present while a refold after a change of rules is under way: the last `seq` that it has done.
pub(super) const REFOLD_CURSOR: &str = "refold";
/// Small enough that receiving does not notice the lock.
const BATCH: i64 = 256;
const PAYLOAD_BATCH: i64 = 64;

/// What [`Ledger::rebuild`] did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Rebuilt {
    /// Stored payloads that were read again.
    pub events: u64,
    /// Objects that were folded again.
    pub objects: u64,
    /// Writes that changed a row. None, on a healthy ledger.
    pub changed: u64,
}

impl Engine {
    /// One batch of objects whose time has come, one of a catalog change, and one unfinished erasure.
    /// Says whether more is waiting.
    pub(crate) async fn keep_ledger_up(&self) -> Result<bool> {
        // With `exists`, Postgres would read a whole young table in the hope of an early match.
        let text = format!(
            "select (select wake_at from oncehook_objects where wake_at is not null order by wake_at limit 1),
            exists (select 1 from oncehook_meta where key = ?1), exists (select 1 from oncehook_meta where {PENDING})"
        );
        let found = self.0.store.read::<(Option<i64>, bool, bool)>(&text, &values![REFOLD_CURSOR]).await?.pop();
        let (wake_at, refolding, erasing) = found.unwrap_or_default();
        let due = wake_at.is_some_and(|at| at <= self.0.store.clock().now_ms());
        let woken = if due { self.write_ledger(async |engine, sql| engine.wake_due(&sql).await).await? } else { 0 };
        if refolding {
            self.write_ledger(async |engine, sql| engine.refold_next(&sql).await).await?;
        }
        let erased = erasing && Box::pin(self.finish_next_erasure()).await?;
        Ok(woken > 0 || refolding || erased)
    }

    async fn wake_due(&self, sql: &Sql) -> Result<Folded> {
        let text = format!("select {KEY} from oncehook_objects o where o.wake_at <= ?1 order by o.wake_at limit ?2");
        self.fold(sql, Entry { refold: sql.query(&text, &values![sql.now_ms, BATCH]).await?, ..Entry::default() }).await
    }

    async fn refold_next(&self, sql: &Sql) -> Result<Folded> {
        sql.lock().await?;
        let Some(cursor) = sql.meta(REFOLD_CURSOR).await? else { return Ok(Folded::default()) };
        let batch: Vec<(i64, Key)> = sql.query(&next_objects(), &values![cursor.parse().unwrap_or(0), BATCH]).await?;
        match batch.last() {
            Some((seq, _)) => sql.set_meta(REFOLD_CURSOR, &seq.to_string()).await?,
            None => sql.execute("delete from oncehook_meta where key = ?1", &values![REFOLD_CURSOR]).await?,
        }
        self.fold(sql, Entry { refold: batch.into_iter().map(|(_, key)| key).collect(), ..Entry::default() }).await
    }

    async fn repair(&self, sql: &Sql, batch: Vec<(i64, Key)>) -> Result<Folded> {
        let refold = batch.into_iter().map(|(_, key)| key).collect();
        self.fold(sql, Entry { refold, repair: true, ..Entry::default() }).await
    }

    /// Counts the totals of the subjects among these objects afresh, from the objects that link to them.
    async fn recount(&self, sql: &Sql, batch: Vec<(i64, Key)>) -> Result<Folded> {
        sql.lock().await?;
        let subjects = batch.into_iter().filter(|(_, key)| key.kind == Kind::Subject);
        let mut recounts: std::collections::BTreeMap<_, _> =
            subjects.map(|(seq, key)| (seq, Recount::new(key))).collect();
        let text = "select l.target, o.state from oncehook_links l join oncehook_objects o on o.seq = l.object
            where l.target {in}";
        let targets: Vec<_> = recounts.keys().map(|seq| values![*seq]).collect();
        for (subject, state) in sql.query_each::<(i64, Vec<u8>), 1>(text, &targets).await? {
            recounts.entry(subject).and_modify(|recount| recount.add(&state));
        }
        let facts = recounts.into_values().map(Recount::into_fact).collect();
        self.fold(sql, Entry { facts, ..Entry::default() }).await
    }
}

fn next_objects() -> String {
    format!("select o.seq, {KEY} from oncehook_objects o where o.seq > ?1 order by o.seq limit ?2")
}

impl Ledger {
    /// Reads every kept payload again and refolds every object, in both modes, in batches that let receiving go on.
    ///
    /// On a healthy ledger it changes nothing and sends no notice. It can be interrupted and run again.
    /// `progress` is told how much of how much is done.
    pub async fn rebuild(&self, mut progress: impl FnMut(u64, u64) + Send) -> Result<Rebuilt> {
        let (engine, store) = (&self.engine, &self.engine.0.store);
        engine.register().await?;
        let setup = engine.0.books.stored(store).await?;
        let text = "select (select coalesce(max(seq), 0) from oncehook_events), (select coalesce(max(seq), 0) from oncehook_objects)";
        let (events, objects): (i64, i64) = store.read(text, &[]).await?.pop().unwrap_or_default();
        let total = events + 2 * objects;
        let mut report = |done: i64| progress(done.min(total) as u64, total as u64);
        let mut rebuilt = Rebuilt::default();

        let text = format!("{SELECT_STORED} where p.event > ?1 and p.event <= ?2 order by p.event limit ?3");
        let mut cursor = 0;
        while let batch @ [.., last] =
            &store.scan::<StoredEvent>(&text, &values![cursor, events, PAYLOAD_BATCH]).await?[..]
        {
            cursor = last.seq;
            let mut readings = Vec::new();
            for stored in
                batch.iter().filter(|stored| engine.0.inlets.get(&stored.source).is_none_or(|inlet| inlet.ledger))
            {
                readings.push((stored.seq, oncehook_ledger::read(&stored.unpack()?, &setup.subject_keys)));
            }
            rebuilt.events += readings.len() as u64;
            let fold = async move |engine: Engine, sql: Sql| {
                let entry = Entry::of_events(readings.iter().map(|(seq, reading)| (*seq, reading)).collect::<Vec<_>>());
                engine.fold(&sql, entry).await
            };
            rebuilt.changed += engine.write_ledger(fold).await? as u64;
            report(cursor);
        }

        // Every link is repaired before any subject is counted, or a missing one would revoke what was paid for.
        for (recount, done) in [(false, events), (true, events + objects)] {
            let mut cursor = 0;
            loop {
                let batch: Vec<(i64, Key)> = store.scan(&next_objects(), &values![cursor, BATCH]).await?;
                let Some((last, _)) = batch.last() else { break };
                cursor = *last;
                rebuilt.objects += if recount { 0 } else { batch.len() as u64 };
                let fold = async move |engine: Engine, sql: Sql| match recount {
                    false => engine.repair(&sql, batch).await,
                    true => engine.recount(&sql, batch).await,
                };
                rebuilt.changed += engine.write_ledger(fold).await? as u64;
                report(done + cursor.min(objects));
            }
        }
        Ok(rebuilt)
    }
}
