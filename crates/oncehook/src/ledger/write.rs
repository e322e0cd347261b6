//! Changes the ledger: take the lock, fold, write the rows, and queue the differences as notices.

use std::collections::BTreeSet;

use futures_util::future::try_join;
use oncehook_core::{Event, Mode};
use oncehook_ledger::{ApplyError, Changes, Expectation, Fact, Grant, InvalidInput, Key, Kind, Notice, Reading};

use super::Ledger;
use super::books::VERSION;
use super::family::{self, Via};
use super::objects::{IS_KEY, Rows, key_values};
use crate::clock::timestamp;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::jobs::{NewJob, Route, insert_jobs};
use crate::store::Sql;

const ACCOUNT_UPDATED: &str = "account.updated";

/// What to fold in one transaction.
#[derive(Default)]
pub(crate) struct Entry<'a> {
    pub facts: Vec<Fact>,
    pub refold: Vec<Key>,
    /// Also rewrites the rows and links that do not follow from their object's state. It takes no `facts`.
    pub repair: bool,
    /// An event's `seq`, and an object that it is found under.
    pub mentions: Vec<(i64, &'a Key)>,
    pub events: Vec<(i64, &'a Reading)>,
}

/// What folding did.
#[derive(Default)]
pub(crate) struct Folded {
    pub changed: usize,
    /// The queues that were given notices. Wake them after the commit.
    pub queues: Vec<String>,
    pub notices: usize,
    /// Events that an earlier erasure covers. Drop their payloads.
    pub erased: Vec<i64>,
}

impl<'a> Entry<'a> {
    pub fn of_events(readings: impl IntoIterator<Item = (i64, &'a Reading)>) -> Self {
        let mut entry = Self::default();
        for (event, reading) in readings {
            entry.facts.extend_from_slice(&reading.facts);
            entry.mentions.extend(reading.mentions.iter().map(|key| (event, key)));
            entry.events.push((event, reading));
        }
        entry
    }
}

impl Engine {
    /// `None` if the event's source does not feed the ledger.
    pub(crate) async fn read_facts(&self, event: &Event) -> Result<Option<Reading>> {
        if let Some(keys) = self.0.books.own_subject_keys() {
            return Ok(Some(oncehook_ledger::read(event, keys)));
        }
        if !self.0.inlets.get(&event.source).is_some_and(|inlet| inlet.ledger) {
            return Ok(None);
        }
        Ok(Some(oncehook_ledger::read(event, &Box::pin(self.0.books.stored(&self.0.store)).await?.subject_keys)))
    }

    pub(crate) async fn fold(&self, sql: &Sql, entry: Entry<'_>) -> Result<Folded> {
        if entry.facts.is_empty() && entry.refold.is_empty() && entry.mentions.is_empty() {
            return Ok(Folded::default());
        }
        let subjects = entry.events.iter().flat_map(|(_, reading)| &reading.subjects);
        let named = entry.mentions.iter().map(|(_, key)| &key.id).chain(subjects).map(String::as_str).collect();
        sql.lock().await?;
        let (version, mut rows) = try_join(sql.meta(VERSION), Rows::new(sql, named)).await?;
        let setup = self.0.books.current(sql, version).await?;

        let (rules, now) = (&setup.rules, timestamp(sql.now_ms));
        let changes = if entry.repair {
            let whole = Box::pin(oncehook_ledger::restate(&mut rows, rules, now, entry.refold)).await?;
            Changes { rows: super::repair::differing(sql, whole.rows).await?, ..whole }
        } else {
            oncehook_ledger::apply(&mut rows, rules, now, entry.facts, entry.refold).await?
        };
        rows.save(&changes.rows, &entry.mentions).await?;
        let mut notices: Vec<_> = changes.notices.into_iter().filter(|notice| notice.mode == self.mode()).collect();
        let queues = queue_notices(sql, &setup.notices, &mut notices).await?;
        let erased = match setup.erased_until {
            Some(until) => Box::pin(Self::uphold_erasures(sql, until, &entry.events, &changes.rows)).await?,
            None => Vec::new(),
        };
        Ok(Folded { changed: changes.rows.len(), queues, notices: notices.len(), erased })
    }

    /// Runs a transaction that folds, and returns how many rows it changed.
    pub(crate) async fn write_ledger<F>(&self, work: impl FnOnce(Self, Sql) -> F + Send + 'static) -> Result<usize>
    where
        F: Future<Output = Result<Folded>> + Send,
    {
        Ok(self.write_folded(work).await?.changed)
    }

    pub(super) async fn write_folded<F>(&self, work: impl FnOnce(Self, Sql) -> F + Send + 'static) -> Result<Folded>
    where
        F: Future<Output = Result<Folded>> + Send,
    {
        self.register().await?;
        let engine = self.clone();
        let folded = self.0.store.write(move |sql| work(engine, sql)).await?;
        self.0.jobs.wake(folded.queues.iter().map(String::as_str));
        Ok(folded)
    }
}

async fn queue_notices(sql: &Sql, routes: &[Route], notices: &mut [Notice]) -> Result<Vec<String>> {
    if routes.iter().any(|route| route.matches(ACCOUNT_UPDATED)) {
        for notice in notices.iter_mut().filter(|notice| notice.kind == ACCOUNT_UPDATED) {
            add_account_lists(sql, notice).await?;
        }
    }
    let routed = notices.iter().flat_map(|notice| {
        let routes = routes.iter().filter(|route| route.matches(notice.kind));
        routes.map(move |route| (format!("msg_{}", crate::random::hex::<16>()), &route.queue, notice))
    });
    let routed: Vec<_> = routed.collect();
    let jobs = routed.iter().map(|(key, queue, notice)| NewJob {
        key,
        queue,
        kind: notice.kind,
        event: None,
        payload: Some(notice.body.as_bytes()),
        stream: Some(&notice.stream),
        lease: None,
    });
    insert_jobs(sql, &jobs.collect::<Vec<_>>()).await?;
    Ok(routed.iter().map(|(_, queue, _)| *queue).collect::<BTreeSet<_>>().into_iter().cloned().collect())
}

/// The fold sees one object, and the API shows an account with its payouts and transfers.
async fn add_account_lists(sql: &Sql, notice: &mut Notice) -> Result<()> {
    let mut body: serde_json::Value = serde_json::from_str(&notice.body)?;
    let id = body["data"]["id"].as_str().unwrap_or_default().to_owned();
    let key = Key { id, kind: Kind::Account, provider: "stripe", mode: notice.mode };
    if let Some(account) = family::account(Via::Transaction(sql), &key, timestamp(sql.now_ms)).await? {
        body["data"] = serde_json::to_value(account)?;
        notice.body = body.to_string();
    }
    Ok(())
}

/// Whether this is an entitlement notice, and a later one has followed.
pub(crate) async fn notice_is_superseded(sql: &Sql, mode: Mode, body: &[u8]) -> Result<bool> {
    let body = String::from_utf8_lossy(body);
    let Some(id) = oncehook_ledger::notice_subject(&body) else { return Ok(false) };
    let key = Key { id, kind: Kind::Subject, provider: "", mode };
    let text = format!("select o.state from oncehook_objects o where {IS_KEY}");
    let state = sql.query::<Vec<u8>>(&text, &key_values(&key)).await?.pop();
    Ok(state.is_some_and(|state| oncehook_ledger::is_superseded(&body, &state)))
}

impl From<ApplyError<Error>> for Error {
    fn from(error: ApplyError<Error>) -> Self {
        match error {
            ApplyError::Objects(error) => error,
            error => Self::data(error),
        }
    }
}

impl From<InvalidInput> for Error {
    fn from(error: InvalidInput) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Ledger {
    /// Says what an order must cost and whose it is, before or after the payment.
    pub async fn expect_order(&self, provider: &str, id: &str, expectation: Expectation) -> Result<()> {
        self.record_one(Fact::expect(self.mode, provider, id, expectation)?).await
    }

    /// Makes a subject the owner of a customer's purchases, where they name none themselves.
    pub async fn link_customer(&self, provider: &str, customer: &str, subject: &str) -> Result<()> {
        self.record_one(Fact::link(self.mode, provider, customer, subject)?).await
    }

    /// Grants an entitlement by hand, replacing an earlier manual grant of it.
    pub async fn grant(&self, subject: &str, entitlement: &str, grant: Grant) -> Result<()> {
        self.record_one(Fact::grant(self.mode, subject, entitlement, grant)?).await
    }

    /// Takes back a manual grant. What was bought stays.
    pub async fn revoke(&self, subject: &str, entitlement: &str) -> Result<()> {
        self.record_one(Fact::revoke(self.mode, subject, entitlement)?).await
    }

    /// Accepts a held order as it was paid.
    pub async fn release_order(&self, provider: &str, id: &str) -> Result<()> {
        self.record_one(Fact::release(self.mode, provider, id)?).await
    }

    /// Gives an owner to a subscription or order that has none.
    pub async fn assign(&self, kind: Kind, provider: &str, id: &str, subject: &str) -> Result<()> {
        self.record_one(Fact::assign(self.key(kind, provider, id)?, subject)?).await
    }

    /// Folds facts in one transaction, and returns how many rows changed. Pass a few hundred at a time: receiving
    /// waits meanwhile.
    pub async fn record(&self, facts: Vec<Fact>) -> Result<usize> {
        self.engine
            .write_ledger(async move |engine, sql| engine.fold(&sql, Entry { facts, ..Entry::default() }).await)
            .await
    }

    async fn record_one(&self, fact: Fact) -> Result<()> {
        self.record(vec![fact]).await.map(drop)
    }
}
