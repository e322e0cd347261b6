//! Objects that should be fetched from their provider: stale, ambiguous, cut short, or named by a thin event.

use oncehook_ledger::Key;

use super::Ledger;
use super::objects::KEY;
use crate::engine::Engine;
use crate::error::Result;
use crate::page::{Page, Window};
use crate::store::{row, values};

const FIRST_PAUSE_MS: i64 = 60_000;
const LONGEST_PAUSE_MS: i64 = 86_400_000;

/// The flagged objects of provider `?2` that source `?3` has not tried lately.
const DUE: &str = "oncehook_objects o
    left join oncehook_refetches r on r.object = o.seq and r.source = ?3 and r.flagged_at = o.refetch_at
    where o.refetch_at <= ?1 and o.provider = ?2 and coalesce(r.due_at, 0) <= ?1";

row! {
    struct Due {
        object: i64,
        flagged_at: i64,
        last_pause: Option<i64>,
        key: Key,
        state: Vec<u8>,
    }
}

/// An object that should be fetched from its provider.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Flagged {
    /// Which. [`Key::api_path`] says where it is served.
    pub key: Key,
    /// The connected account on whose behalf to ask.
    pub account: Option<String>,
}

impl Flagged {
    fn new(key: Key, state: &[u8]) -> Self {
        Self { key, account: oncehook_ledger::connected_account(state) }
    }
}

impl Ledger {
    /// Lists a provider's flagged objects, 100 at a time.
    pub async fn flagged(&self, provider: &str, cursor: Option<&str>) -> Result<Page<Flagged>> {
        let window = Window::<2>::new(None, cursor)?;
        let text = format!(
            "select o.refetch_at, o.seq, {KEY}, o.state from oncehook_objects o
            where o.refetch_at <= ?1 and o.provider = ?2 and o.mode || '' = ?3 and (o.refetch_at, o.seq) < (?4, ?5)
            order by o.refetch_at desc, o.seq desc limit ?6"
        );
        let (store, [at, seq]) = (&self.engine.0.store, window.before);
        let values = values![store.clock().now_ms().min(at), provider, self.mode, at, seq, window.rows()];
        let mut rows: Vec<(i64, i64, Key, Vec<u8>)> = store.scan(&text, &values).await?;
        let next_cursor = window.cut(&mut rows, |row| [row.0, row.1]);
        Ok(Page { data: rows.into_iter().map(|(.., key, state)| Flagged::new(key, &state)).collect(), next_cursor })
    }
}

impl Engine {
    /// Takes up to `limit` flagged objects, of either mode, to be fetched with a source's API key.
    ///
    /// No instance is given them again for a minute. While an object stays flagged, each pause is four times the last,
    /// up to a day. Each source has its own turn, since only one of several keys may know the object.
    pub async fn claim_flagged(&self, source: &str, limit: u32) -> Result<Vec<Flagged>> {
        let store = &self.0.store;
        let Some(provider) = self.0.inlets.get(source).map(|inlet| inlet.provider.clone()) else {
            return Ok(Vec::new());
        };
        let look = format!("select o.seq from {DUE} order by o.refetch_at limit 1");
        if store.scan::<i64>(&look, &values![store.clock().now_ms(), &provider, source]).await?.is_empty() {
            return Ok(Vec::new());
        }
        let source = source.to_owned();
        let claim = store.write(async move |sql| {
            sql.lock().await?;
            let settled = "delete from oncehook_refetches as r where not exists (
                select 1 from oncehook_objects o where o.seq = r.object and o.refetch_at = r.flagged_at)";
            sql.execute(settled, &[]).await?;
            let text = format!(
                "select o.seq, o.refetch_at, r.pause_ms, {KEY}, o.state from {DUE} order by o.refetch_at limit ?4"
            );
            let due: Vec<Due> = sql.query(&text, &values![sql.now_ms, &provider, &source, i64::from(limit)]).await?;
            let turns = due.iter().map(|Due { object, flagged_at, last_pause, .. }| {
                let pause = last_pause.map_or(FIRST_PAUSE_MS, |last| (4 * last).min(LONGEST_PAUSE_MS));
                values![*object, &source, *flagged_at, pause, sql.now_ms + pause]
            });
            let text = "insert into oncehook_refetches {rows}
                on conflict (object, source) do update set pause_ms = excluded.pause_ms, due_at = excluded.due_at";
            sql.execute_each(text, &turns.collect::<Vec<_>>()).await?;
            Ok(due.into_iter().map(|due| Flagged::new(due.key, &due.state)).collect())
        });
        claim.await
    }
}
