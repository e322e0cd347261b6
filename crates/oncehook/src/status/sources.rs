//! What each source has received.

use std::collections::BTreeMap;

use futures_util::future::try_join;
use jiff::Timestamp;

use super::{COUNT_LIMIT, Count, LastEvent, Problem, SourceReport, Tally, problems};
use crate::clock::timestamp;
use crate::engine::{Engine, HOUR_MS, Inlet};
use crate::error::Result;
use crate::store::values;

impl Engine {
    /// The names of the sources that receive into this store.
    pub async fn source_names(&self) -> Result<Vec<String>> {
        Ok(self.all_inlets().await?.into_keys().collect())
    }

    pub(super) async fn source_reports(
        &self,
        inlets: &BTreeMap<String, Inlet>,
        now: Timestamp,
    ) -> Result<Vec<SourceReport>> {
        let tallies = "select source, what, max(case when minute = 0 then count else 0 end),
                cast(sum(case when minute = 0 then 0 else count end) as bigint), max(last_at)
            from oncehook_counts where minute between ?1 and ?2 or minute = 0 group by source, what";
        let hour = now.as_millisecond() / HOUR_MS;
        let hours = values![-hour - 1, 23 - hour];
        // From the log, since counters miss what was backfilled, or still in memory at a crash.
        let newest = "select e.source, e.id, e.type, e.received_at from {table} cross join oncehook_events e
            where e.seq = (select seq from oncehook_events where source = r.column1 order by seq desc limit 1)";
        let names: Vec<_> = inlets.keys().map(|name| values![name]).collect();
        let (tallies, newest) = try_join(
            self.0.store.scan::<(String, String, i64, i64, i64)>(tallies, &hours),
            self.0.store.scan_each::<(String, String, String, i64), 1>(newest, &names),
        )
        .await?;

        let report = |(name, inlet): (&String, &Inlet)| {
            let tallies = tallies.iter().filter(|row| row.0 == *name).map(|&(_, ref what, total, recent, last_at)| {
                (&**what, Tally { total, recent, last_at: Some(timestamp(last_at)) })
            });
            let tallies: BTreeMap<_, _> = tallies.collect();
            let tally = |what: &str| tallies.get(what).copied().unwrap_or_default();
            let last_event = newest.iter().find(|row| row.0 == *name).cloned();
            SourceReport {
                name: name.clone(),
                provider: inlet.provider.clone(),
                last_event: last_event.map(|(_, id, kind, at)| LastEvent { id, kind, at: timestamp(at) }),
                accepted: tally("accepted"),
                duplicate: tally("duplicate"),
                failed: tally("failed"),
                refused: (tallies.iter())
                    .filter_map(|(what, tally)| Some((what.strip_prefix("refused:")?.to_owned(), *tally)))
                    .collect(),
                secrets: (0..inlet.secrets).map(|index| tally(&format!("secret:{index}"))).collect(),
            }
        };
        Ok(inlets.iter().map(report).collect())
    }

    pub(super) async fn warnings(&self, now: Timestamp) -> Result<(Count, Option<Problem>)> {
        let text = "select count(*), max(seq) from (
                select seq, received_at from oncehook_events where warning is not null order by seq desc limit ?2
            ) newest where received_at > ?1";
        let values = values![now.as_millisecond() - 24 * HOUR_MS, COUNT_LIMIT + 1];
        let Some((found, Some(seq))) = self.0.store.scan::<(i64, Option<i64>)>(text, &values).await?.pop() else {
            return Ok((Count::default(), None));
        };
        let text = "select source, id from oncehook_events where seq = ?1";
        let newest = self.0.store.read::<(String, String)>(text, &values![seq]).await?.pop();
        let count = Count::up_to(COUNT_LIMIT, found);
        Ok((count, newest.map(|(source, id)| problems::of_warnings(count, &source, &id))))
    }
}
