//! Finds the events about a subject, or about anything that a provider has an id for.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use oncehook_ledger::{Key, Kind};

use super::Ledger;
use super::objects::{IS_KEY, KEY, key_values};
use crate::engine::Engine;
use crate::error::Result;
use crate::events::{EventRecord, IS_EVENT, LoggedEvent, SELECT_LOGGED, SELECT_STORED, StoredEvent};
use crate::page::{Page, Window};
use crate::store::values;

const PAGE: u32 = 50;
/// Larger payloads, as stored, are not read for their time and objects: a page holds many.
const LARGEST_READ_BYTES: i64 = 256 * 1024;

/// An event, and what the ledger reads in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Happening {
    /// The event.
    pub event: EventRecord,
    /// When the provider says that it happened.
    pub occurred_at: Option<Timestamp>,
    /// The objects that it names. Empty once its payload is gone.
    pub objects: Vec<Key>,
}

/// What has an id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matches {
    /// The ledger's objects with this id, of any kind, provider and mode.
    pub objects: Vec<Key>,
    /// The events with this id, or about those objects and their newest 100 purchases of each kind; 50 to a page.
    pub events: Page<Happening>,
}

impl Ledger {
    /// The events about a subject, a purchase or an account, and about the newest 100 of each kind of object that
    /// belongs to it. Pages hold 50, last stored first. A subject's `provider` is empty.
    pub async fn timeline(
        &self,
        kind: Kind,
        provider: &str,
        id: &str,
        cursor: Option<&str>,
    ) -> Result<Page<Happening>> {
        let (key, text) =
            (self.key(kind, provider, id)?, format!("select o.seq from oncehook_objects o where {IS_KEY}"));
        let roots = self.engine.0.store.read(&text, &key_values(&key)).await?;
        self.engine.events_about(roots, Vec::new(), cursor).await
    }
}

impl Engine {
    /// Looks for an exact id: an event's, a subject's, or that of a provider's customer, purchase, invoice and so on.
    pub async fn search(&self, id: &str, cursor: Option<&str>) -> Result<Matches> {
        let named = self.0.store.read("select seq from oncehook_events where id = ?1", &values![id]).await?;
        let text = format!("select o.seq, {KEY} from oncehook_objects o where o.id = ?1");
        let (mut roots, objects): (Vec<i64>, Vec<Key>) =
            self.0.store.read::<(i64, Key)>(&text, &values![id]).await?.into_iter().unzip();

        // A purchase that names its own subject is not linked to its customer, but an invoice names both.
        if objects.iter().any(|key| key.kind == Kind::Customer) {
            let newest = self.events_about(roots.clone(), Vec::new(), None).await?.data;
            let purchases = newest.iter().flat_map(|happening| &happening.objects);
            let purchases: BTreeSet<_> = purchases.filter(|key| key.kind <= Kind::Order).collect();
            let text = "select seq from oncehook_objects where (id, kind, provider, mode) {in}";
            let keys: Vec<_> = purchases.into_iter().map(key_values).collect();
            roots.extend(self.0.store.scan_each::<i64, 4>(text, &keys).await?);
        }
        Ok(Matches { objects, events: self.events_about(roots, named, cursor).await? })
    }

    /// One event, with what the ledger reads in it.
    pub async fn happening(&self, source: &str, id: &str) -> Result<Option<Happening>> {
        let text = &format!("select e.seq from oncehook_events e where {IS_EVENT}");
        Ok(self.happenings(&self.0.store.read(text, &values![source, id]).await?).await?.pop())
    }

    async fn events_about(
        &self,
        roots: Vec<i64>,
        mut events: Vec<i64>,
        cursor: Option<&str>,
    ) -> Result<Page<Happening>> {
        let window = Window::<1>::new(Some(PAGE), cursor)?;
        let objects = self.with_belongings(roots).await?;
        let rows: Vec<_> = objects.into_iter().map(|object| values![object, window.before[0]]).collect();
        // A page's worth from each object, by a range: the two databases share no way to limit each row of a join.
        let text = format!(
            "select m.event from {{table}} cross join oncehook_mentions m
            where m.object = r.column1 and m.event < r.column2 and m.event >= coalesce((
                select event from oncehook_mentions where object = r.column1 and event < r.column2
                order by event desc limit 1 offset {PAGE}), 0)"
        );
        events.retain(|event| *event < window.before[0]);
        events.extend(self.0.store.scan_each::<i64, 2>(&text, &rows).await?);
        events.sort_unstable_by(|a, b| b.cmp(a));
        events.dedup();
        let next_cursor = window.cut(&mut events, |event| [*event]);
        Ok(Page { data: self.happenings(&events).await?, next_cursor })
    }

    /// The objects, the newest 100 of each kind that link to one, and the Checkout Sessions of the orders among those.
    async fn with_belongings(&self, roots: Vec<i64>) -> Result<BTreeSet<i64>> {
        let newest = |kind| {
            format!(
                "select * from (select object, kind from oncehook_links where target = ?1 and kind = {kind}
                order by created_at desc limit 100) l"
            )
        };
        let text =
            (Kind::Subscription.code()..=Kind::Transfer.code()).map(newest).collect::<Vec<_>>().join(" union all ");
        let mut linked = BTreeSet::<(i64, i64)>::new();
        for root in &roots {
            linked.extend(self.0.store.read::<(i64, i64)>(&text, &values![*root]).await?);
        }
        let orders = linked.iter().filter(|(_, kind)| *kind == Kind::Order.code());
        let orders: Vec<_> = orders.map(|(order, _)| values![*order]).collect();
        let sessions = self.0.store.scan_each("select object from oncehook_links where target {in}", &orders).await?;
        Ok(linked.into_iter().map(|(object, _)| object).chain(sessions).chain(roots).collect())
    }

    /// Last stored first.
    async fn happenings(&self, events: &[i64]) -> Result<Vec<Happening>> {
        let seqs: Vec<_> = events.iter().map(|event| values![*event]).collect();
        let text = format!("{SELECT_STORED} where p.event {{in}} and length(p.body) <= {LARGEST_READ_BYTES}");
        let mut readings = HashMap::new();
        for stored in self.0.store.scan_each::<StoredEvent, 1>(&text, &seqs).await? {
            readings.extend(self.read_facts(&stored.unpack()?).await?.map(|reading| (stored.seq, reading)));
        }
        let text = format!("{SELECT_LOGGED} where e.seq {{in}}");
        let mut rows: Vec<LoggedEvent> = self.0.store.scan_each(&text, &seqs).await?;
        rows.sort_unstable_by_key(|row| std::cmp::Reverse(row.seq));
        let readings: Vec<_> = rows.iter().map(|row| readings.remove(&row.seq).unwrap_or_default()).collect();
        let records = self.event_records(rows).await?.into_iter().zip(readings);
        Ok(records
            .map(|(event, reading)| Happening { event, occurred_at: reading.occurred_at, objects: reading.mentions })
            .collect())
    }
}
