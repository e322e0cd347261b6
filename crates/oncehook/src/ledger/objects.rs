//! The ledger's rows within one transaction, under the lock.

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join;
use oncehook_core::Mode;
use oncehook_ledger::{Key, Kind, Link, Objects, Row};

use crate::error::{Error, Result};
use crate::store::{Cells, FromRow, Sql, Value, values};

/// The columns that make a [`Key`], of a table called `o`.
pub(crate) const KEY: &str = "o.id, o.kind, o.provider, o.mode";
/// Finds object `o` by the first four parameters, from [`key_values`].
pub(crate) const IS_KEY: &str = "o.id = ?1 and o.kind = ?2 and o.provider = ?3 and o.mode = ?4";

impl FromRow for Key {
    fn take(cells: &mut Cells) -> Option<Self> {
        let (id, kind, provider, mode): (String, i64, String, Mode) = FromRow::take(cells)?;
        Some(Self { id, kind: Kind::from_code(kind)?, provider: oncehook_ledger::provider(&provider)?, mode })
    }
}

pub(crate) fn key_values(key: &Key) -> [Value<'_>; 4] {
    values![&key.id, key.kind.code(), key.provider, key.mode]
}

pub(super) struct Rows<'a> {
    sql: &'a Sql,
    /// Every key that was looked for, and its `seq` if it has a row.
    seqs: HashMap<Key, Option<i64>>,
    /// Numbered here, which the lock makes safe, so that links need no second round trip.
    last_seq: i64,
    /// The ids that were searched for ahead of need.
    foreseen: HashSet<&'a str>,
    found: HashMap<Key, (i64, Vec<u8>)>,
}

impl Objects for Rows<'_> {
    type Error = Error;

    async fn load(&mut self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.search(keys.iter().map(|key| &*key.id).filter(|id| !self.foreseen.contains(id)).collect()).await?;
        let state = |key: &Key| {
            let row = self.found.get(key);
            self.seqs.insert(key.clone(), row.map(|(seq, _)| *seq));
            row.map(|(_, state)| state.clone())
        };
        Ok(keys.iter().map(state).collect())
    }

    async fn dependents(&mut self, keys: &[Key]) -> Result<Vec<Key>> {
        self.find(keys.iter()).await?;
        let targets: Vec<_> = keys.iter().filter_map(|key| Some(values![self.seqs[key]?])).collect();
        let text = format!(
            "select {KEY} from oncehook_links l join oncehook_objects o on o.seq = l.object where l.target {{in}}"
        );
        self.sql.query_each(&text, &targets).await
    }
}

impl<'a> Rows<'a> {
    /// Loads the objects with these ids in advance, which saves the fold its round trips.
    pub async fn new(sql: &'a Sql, foreseen: HashSet<&'a str>) -> Result<Self> {
        let ids = foreseen.iter().copied().collect();
        let mut rows = Self { sql, seqs: HashMap::default(), last_seq: 0, foreseen, found: HashMap::default() };
        let last = sql.query("select seq from oncehook_objects order by seq desc limit 1", &[]);
        let (mut last, ()) = try_join(last, rows.search(ids)).await?;
        Ok(Self { last_seq: last.pop().unwrap_or(0), ..rows })
    }

    /// Few objects share an id, and Postgres finds a list of ids faster than a list of whole keys.
    async fn search(&mut self, mut ids: Vec<&str>) -> Result<()> {
        ids.sort_unstable();
        ids.dedup();
        let text = format!("select {KEY}, o.seq, o.state from oncehook_objects o where o.id {{in}}");
        let ids: Vec<_> = ids.into_iter().map(|id| values![id]).collect();
        self.found.extend(self.sql.query_each::<(Key, (i64, Vec<u8>)), 1>(&text, &ids).await?);
        Ok(())
    }

    async fn find(&mut self, keys: impl Iterator<Item = &Key>) -> Result<()> {
        let unknown: Vec<Key> = keys.filter(|key| !self.seqs.contains_key(key)).cloned().collect();
        self.load(&unknown).await.map(drop)
    }

    /// The key's `seq`, and whether it has just been given one.
    fn number(&mut self, key: &Key) -> (i64, bool) {
        let seq = self.seqs.get_mut(key).expect("`save` looks for every key first");
        let fresh = seq.is_none();
        self.last_seq += i64::from(fresh);
        (*seq.get_or_insert(self.last_seq), fresh)
    }

    /// Writes changed rows, their links, and which events mention which objects.
    pub async fn save(&mut self, rows: &[Row], mentions: &[(i64, &Key)]) -> Result<()> {
        let targets = rows.iter().flat_map(|row| row.linked.iter().chain(&row.unlinked)).map(|link| &link.target);
        let named: Vec<&Key> = targets.chain(mentions.iter().map(|(_, key)| *key)).collect();
        self.find(rows.iter().map(|row| &row.key).chain(named.iter().copied())).await?;

        let last_old = self.last_seq;
        let (mut inserts, mut updates) = (Vec::new(), Vec::new());
        for row in rows {
            let (seq, fresh) = self.number(&row.key);
            if fresh { &mut inserts } else { &mut updates }.push(columns(seq, &row.key, Some(row)));
        }
        let mut named_are_new = true;
        for key in named {
            let (seq, fresh) = self.number(key);
            named_are_new &= seq > last_old;
            inserts.extend(fresh.then(|| columns(seq, key, None)));
        }
        let seq = |key: &Key| self.seqs[key];
        let links = |of: fn(&Row) -> &[Link]| -> Vec<_> {
            let link = |row: &Row, link: &Link| {
                values![seq(&link.target), row.key.kind.code(), link.created_at, seq(&row.key)]
            };
            rows.iter().flat_map(|row| of(row).iter().map(move |one| link(row, one))).collect()
        };
        let (linked, unlinked) = (links(|row| &row.linked), links(|row| &row.unlinked));
        let mut mentions: Vec<_> = mentions.iter().map(|(event, key)| (seq(key), *event)).collect();
        mentions.sort_unstable();
        mentions.dedup();
        let mentions: Vec<_> = mentions.into_iter().map(|(object, event)| values![object, event]).collect();
        // Rows about new objects cannot be there already, and Postgres inserts faster if it need not look.
        let all_new = updates.is_empty() && named_are_new;
        let insert =
            |table| format!("insert into {table} {{rows}} {}", if all_new { "" } else { "on conflict do nothing" });

        let update = "insert into oncehook_objects {rows} on conflict (seq) do update set state = excluded.state,
            view = excluded.view, status = excluded.status, attention = excluded.attention, unowned = excluded.unowned,
            created_at = excluded.created_at, wake_at = excluded.wake_at, refetch_at = excluded.refetch_at";
        self.sql.execute_each("insert into oncehook_objects {rows}", &inserts).await?;
        self.sql.execute_each(update, &updates).await?;
        self.sql
            .execute_each("delete from oncehook_links where (target, kind, created_at, object) {in}", &unlinked)
            .await?;
        self.sql.execute_each(&insert("oncehook_links"), &linked).await?;
        self.sql.execute_each(&insert("oncehook_mentions"), &mentions).await
    }
}

/// With no `row`, the object is only there to be pointed at.
fn columns<'a>(seq: i64, key: &'a Key, row: Option<&'a Row>) -> [Value<'a>; 13] {
    values![
        seq,
        &key.id,
        key.kind.code(),
        key.provider,
        key.mode,
        row.map_or(&[][..], |row| &row.state),
        row.and_then(|row| row.view.as_ref()),
        row.and_then(|row| row.status.as_deref()),
        row.and_then(|row| row.attention).map(|attention| attention as i64),
        row.is_some_and(|row| row.unowned),
        row.map_or(0, |row| row.created_at),
        row.and_then(|row| row.wake_at),
        row.and_then(|row| row.refetch_at),
    ]
}
