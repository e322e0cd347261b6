//! Erasure: drops a subject's payloads and email, and keeps its ids and amounts.
//!
//! The subject is marked first, then its objects, and only then are their events looked for. So an event that arrives
//! meanwhile is either found here, or meets a mark when it is committed.

mod late;
mod notices;
mod scope;

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use oncehook_core::Mode;
use oncehook_ledger::{Fact, Key, Kind, Parties};
use serde::Serialize;

pub(crate) use self::late::{ERASED_UNTIL, PENDING};
use self::scope::Scope;
use super::Entry;
use super::books::VERSION;
use super::objects::KEY;
use crate::engine::Engine;
use crate::error::Result;
use crate::store::{Sql, Value, values};

/// Small enough that receiving does not notice the lock.
const BATCH: usize = 256;
/// Takes the place of an error, which may quote what the app was sent.
const ERASED_ERROR: &str = "(erased)";
/// Logged as an attempt, so that nothing suggests that the job was done.
const CANCELLED: &str = "cancelled: its subject was erased";

/// What [`Engine::erase`] did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Erased {
    /// The subject's subscriptions and payments. They keep their ids and amounts, and lose their email.
    pub purchases: u64,
    /// Events that lost their payload.
    pub payloads: u64,
    /// Deliveries and handlers that were still owed on those events, and now never run.
    pub cancelled_jobs: u64,
    /// Owed notices that lost the email. They are still delivered.
    pub notices: u64,
    /// The subject's subscriptions that are set to renew. Their later events will be stored as usual.
    pub renewing: Vec<String>,
    /// Customers that also pay for other subjects. Events about these customers themselves are kept.
    pub shared_customers: Vec<SharedCustomer>,
    /// Other subjects that own the very same purchases, and so lose those payloads too: RevenueCat's aliases.
    pub aliases: BTreeSet<String>,
    /// Events on the subject's connected accounts that are kept, since they are about somebody else's purchase.
    pub kept_payloads: u64,
    /// A long read kept SQLite's write-ahead log from being emptied, so it may hold old copies. Erase again.
    pub log_in_use: bool,
    /// The SQLite file is the app's own, or too large to rewrite without holding up webhooks. Its unused space can hold
    /// a stray copy until `vacuum` is run on it.
    pub needs_vacuum: bool,
}

/// A customer that pays for an erased subject and for others.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SharedCustomer {
    /// Its provider.
    pub provider: &'static str,
    /// The provider's id for it.
    pub id: String,
    /// The others. Once they are erased too, so is the customer.
    pub subjects: BTreeSet<String>,
}

/// One run over one subject.
#[derive(Clone, Copy)]
struct Erasure<'a> {
    engine: &'a Engine,
    subject: &'a str,
    at: Timestamp,
    /// It finishes an earlier erasure, and so must leave alone what the subject has bought since.
    resumed: bool,
    dry_run: bool,
}

impl Engine {
    /// Drops the payloads of a subject's events and the email on its orders, in both modes. With `dry_run` it only counts.
    ///
    /// Ids, amounts and entitlements stay. Jobs that are still owed on those events are cancelled. An event from before
    /// now that arrives later is logged and folded, but neither kept nor delivered; what happens after now is stored as
    /// usual. It reads every purchase once, without holding up receiving, and can be interrupted and run again.
    pub async fn erase(&self, subject: &str, dry_run: bool) -> Result<Erased> {
        self.register().await?;
        let at = self.0.store.clock().now();
        let marks = [Mode::Live, Mode::Test].map(|mode| Fact::erase(Key::subject(mode, subject), at));
        let facts = marks.into_iter().collect::<Result<_, _>>()?;
        if !dry_run {
            self.write_ledger(async move |engine, sql| {
                let folded = engine.fold(&sql, Entry { facts, ..Entry::default() }).await?;
                let earlier = sql.meta(ERASED_UNTIL).await?.and_then(|earlier| earlier.parse().ok());
                sql.set_meta(ERASED_UNTIL, &at.max(earlier.unwrap_or(at)).to_string()).await?;
                sql.set_meta(VERSION, &crate::random::hex::<8>()).await?;
                Ok(folded)
            })
            .await?;
        }
        Erasure { engine: self, subject, at, resumed: false, dry_run }.run().await
    }
}

impl Erasure<'_> {
    async fn run(self) -> Result<Erased> {
        let store = &self.engine.0.store;
        let Scope { objects, events, mut erased } = Scope::find(self).await?;
        let events: Vec<i64> = events.into_iter().collect();
        for batch in events.chunks(BATCH) {
            let text = "select (select count(*) from oncehook_payloads p where p.event = r.column1),
                (select count(*) from oncehook_jobs j where j.event = r.column1) from {table}";
            for (payloads, jobs) in store.scan_each::<(i64, i64), 1>(text, &rows(batch)).await? {
                erased.payloads += payloads as u64;
                erased.cancelled_jobs += jobs as u64;
            }
            if !self.dry_run {
                let batch = batch.to_vec();
                let dropped = store.write(async move |sql| {
                    // A replay that is under way commits first, so that its job is cancelled too.
                    sql.lock().await?;
                    drop_payloads(&sql, &batch).await
                });
                dropped.await?;
            }
        }
        erased.notices = self.scrub_notices(&objects).await?;
        if !(self.dry_run || objects.is_empty()) {
            let left = store.drop_old_copies().await?;
            (erased.log_in_use, erased.needs_vacuum) = (left.in_log, left.in_pages);
        }
        Ok(erased)
    }
}

/// Drops events' payloads, with what may quote them and the jobs that would need them.
pub(crate) async fn drop_payloads(sql: &Sql, events: &[i64]) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let events = rows(events);
    let scrub =
        format!("update oncehook_attempts set error = '{ERASED_ERROR}' where event {{in}} and error <> '{CANCELLED}'");
    sql.execute_each(&scrub, &events).await?;
    let cancel = "delete from oncehook_jobs where event {in} returning event, seq, queue";
    let cancelled = sql.query_each::<(i64, i64, String), 1>(cancel, &events).await?;
    let attempts: Vec<_> =
        cancelled.into_iter().map(|(event, job, queue)| values![event, job, queue, sql.now_ms, 0, CANCELLED]).collect();
    sql.execute_each("insert into oncehook_attempts (event, job, queue, at, duration_ms, error) {rows}", &attempts)
        .await?;
    sql.execute_each("delete from oncehook_payloads where event {in}", &events).await
}

fn rows(seqs: &[i64]) -> Vec<[Value<'static>; 1]> {
    seqs.iter().map(|seq| values![*seq]).collect()
}

/// The query and its rows that find these objects, and perhaps others with their ids.
fn select_states<'a>(keys: impl Iterator<Item = &'a Key>) -> (String, Vec<[Value<'a>; 1]>) {
    let ids: BTreeSet<&str> = keys.map(|key| &*key.id).collect();
    let text = format!("select {KEY}, o.state from oncehook_objects o where o.id {{in}}");
    (text, ids.into_iter().map(|id| values![id]).collect())
}

fn read_parties(states: Vec<(Key, Vec<u8>)>) -> Result<HashMap<Key, Parties>> {
    states.into_iter().map(|(key, state)| Ok((key.clone(), oncehook_ledger::parties(&key, &state)?))).collect()
}

fn is_purchase(key: &Key) -> bool {
    matches!(key.kind, Kind::Subscription | Kind::Order)
}

/// Whose an object is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Whose {
    Erased,
    Others,
    Nobodys,
}

/// Whether an event that mentions these objects must lose its payload. Its purchase decides before its customer, whom
/// subjects can share; and a sale on an erased seller's account is the buyer's data.
fn must_go(mentions: &[Key], whose: impl Fn(&Key) -> Whose) -> bool {
    let any = |wanted, among: fn(&Key) -> bool| mentions.iter().any(|key| among(key) && whose(key) == wanted);
    let names_a_buyer = || mentions.iter().any(|key| is_purchase(key) || key.kind == Kind::Customer);
    if any(Whose::Erased, is_purchase) {
        return true;
    }
    !any(Whose::Others, is_purchase)
        && (any(Whose::Erased, |key| key.kind != Kind::Account) || any(Whose::Erased, |_| true) && !names_a_buyer())
}
