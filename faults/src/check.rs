//! Once all is quiet: compares the store and the app with what was sent, and with the true end state.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::process::{PATIENCE, at_once, until};
use crate::report::{Promise, Report};
use crate::rig::{Api, Rig, Store};
use crate::services::postgres_client;
use crate::truth::{Buyer, digest};

const READERS: usize = 6;

pub fn all(rig: &Rig<'_>) -> Result<()> {
    // The rest is worth knowing even if some jobs never end.
    let drained = drain(rig);
    events(rig)?;
    effects(rig)?;
    let told = Told::new(&rig.app.applied.lock().notices, rig.report);
    each(rig, &rig.traffic.buyers.lock(), |api, buyer| ledger(api, buyer, &told, rig.report))?;

    let peak = rig.instances.iter().map(|instance| instance.peak_mib()).max().unwrap_or(0);
    rig.report.require(Promise::Bounded, peak <= rig.memory_cap_mib, || format!("a server had {peak} MiB resident"));
    let (applied, buyers) = (rig.app.applied.lock(), rig.traffic.buyers.lock().len());
    let (notices, repeats) = (applied.notices.len(), applied.repeats);
    rig.report
        .note(format!("{buyers} buyers, {notices} notices, {repeats} repeats to the app; peak memory {peak} MiB"));
    drained
}

/// Waits until no job is owed, for as long as the app keeps getting something new.
fn drain(rig: &Rig<'_>) -> Result<()> {
    let mut api = Api::open(&rig.instances[0])?;
    let applied = || rig.app.applied.lock().keys.len();
    loop {
        let (before, started) = (applied(), Instant::now());
        let mut owed = Value::Null;
        let waited = until("the last jobs", || {
            std::thread::sleep(PATIENCE / 500);
            owed = api.json("/v1/jobs?limit=1").unwrap_or_default()["data"].take();
            owed == json!([])
        });
        if waited.is_ok() {
            return Ok(());
        }
        ensure!(applied() > before, "nothing was delivered for {:.0?}, while this is owed: {owed}", started.elapsed());
    }
}

/// Shares the reads among a few connections, and so among the instances.
fn each<T: Sync>(rig: &Rig<'_>, items: &[T], check: impl Fn(&mut Api, &T) -> Result<()> + Sync) -> Result<()> {
    let read = |reader: usize| {
        let mut api = Api::open(&rig.instances[reader % rig.readers])?;
        items.iter().skip(reader).step_by(READERS).try_for_each(|item| check(&mut api, item))
    };
    at_once(READERS, read).map(drop)
}

fn events(rig: &Rig<'_>) -> Result<()> {
    let (answered, applied, report) = (rig.traffic.answered.lock(), rig.app.applied.lock(), rig.report);
    each(rig, &answered.iter().collect::<Vec<_>>(), |api, &(sent, event)| {
        let raw = api.get(&format!("/v1/events/{}/{}/raw", event.source, event.id))?;
        let intact = raw.status() == 200 && digest(&raw.body) == *sent;
        report.require(Promise::NothingLost, intact, || format!("{} is gone or changed ({})", event.id, raw.status()));
        let reached = applied.events.contains_key(sent);
        report.require(Promise::Delivered, reached, || format!("{} never reached the app", event.id));
        Ok(())
    })?;
    let unsent = applied.events.keys().filter(|body| !answered.contains_key(body)).count();
    report.require(Promise::Delivered, unsent == 0, || format!("the app got {unsent} bodies that nobody sent"));
    let rekeyed = applied.rekeyed;
    report.require(Promise::EffectOnce, rekeyed == 0, || format!("{rekeyed} events came under a second webhook-id"));
    Ok(())
}

fn effects(rig: &Rig<'_>) -> Result<()> {
    let Store::Postgres(server, _) = &rig.store else { return Ok(()) };
    let rows = postgres_client(&server.port)?.query("select key, count(*) from effects group by key", &[])?;
    let counts: HashMap<&str, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    for key in &rig.app.applied.lock().keys {
        let count = counts.get(&**key).copied().unwrap_or(0);
        rig.report.require(Promise::EffectOnce, count == 1, || format!("{key} took effect {count} times"));
    }
    Ok(())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// What the app has been told about each thing.
struct Told(HashMap<String, Stream>);

#[derive(Default)]
struct Stream {
    sequence: Option<u64>,
    /// The `data` of the last notice.
    last: Value,
    paid: u32,
}

impl Told {
    fn new(notices: &[Vec<u8>], report: &Report) -> Self {
        let mut streams = HashMap::<_, Stream>::new();
        for notice in notices {
            let mut notice: Value = serde_json::from_slice(notice).unwrap_or_default();
            let (data, sequence) = (notice["data"].take(), notice["sequence"].as_u64());
            let topic = match data["entitlement"].as_str() {
                Some(entitlement) => format!("{} {entitlement}", text(&data["subject"])),
                None => format!("{} {}", text(&data["provider"]), text(&data["id"])),
            };
            let stream = streams.entry(topic.clone()).or_default();
            let case = || format!("{topic}: notice {sequence:?} came after {:?}", stream.sequence);
            report.require(Promise::NoticesInOrder, sequence > stream.sequence, case);
            *stream = Stream { sequence, last: data, paid: stream.paid + u32::from(notice["type"] == "order.paid") };
        }
        Self(streams)
    }

    fn about(&self, first: &str, second: &str) -> (&Value, u32) {
        self.0.get(&format!("{first} {second}")).map_or((&Value::Null, 0), |stream| (&stream.last, stream.paid))
    }
}

fn ledger(api: &mut Api, buyer: &Buyer, told: &Told, report: &Report) -> Result<()> {
    let Buyer { subject, .. } = buyer;
    let shown = api.json(&format!("/v1/subjects/{subject}"))?;
    let list = |name| shown[name].as_array().into_iter().flatten();
    let held = shown["entitlements"].as_object().into_iter().flatten();
    let held: BTreeMap<_, _> =
        held.map(|(name, held)| (name.clone(), held["quantity"].as_u64().unwrap_or(0))).collect();
    let mut subscriptions: Vec<_> =
        list("subscriptions").map(|one| (text(&one["provider"]), one["access"] == true)).collect();
    let mut orders: Vec<_> = list("orders").map(|one| (text(&one["provider"]), text(&one["status"]))).collect();
    subscriptions.sort();
    orders.sort();
    let found = (&held, &subscriptions, &orders);
    let is_true = found == (&buyer.entitlements, &buyer.subscriptions, &buyer.orders);
    report.require(Promise::LedgerTrue, is_true, || format!("{found:?} for {buyer:?}"));

    for name in ["pro", "lifetime"] {
        let (last, now) = (told.about(subject, name).0, held.get(name).copied().unwrap_or(0));
        let agrees = last["quantity"].as_u64().unwrap_or(0) == now;
        report.require(Promise::LastNoticeTrue, agrees, || format!("{subject} has {now} of {name}, and heard {last}"));
    }
    for order in list("orders") {
        let (last, paid) = told.about(&text(&order["provider"]), &text(&order["id"]));
        // If its refund or dispute came first, an order was never `paid`.
        let allowed = match order["status"].as_str() {
            Some("paid") => 1..=1,
            Some("held") => 0..=0,
            _ => 0..=1,
        };
        report.require(Promise::PaidOnce, allowed.contains(&paid), || format!("{paid} order.paid for {order}"));
        let agrees = ["status", "subject", "refunded"].iter().all(|field| last[field] == order[field]);
        report.require(Promise::LastNoticeTrue, agrees, || format!("{last} for {order}"));
    }
    for (id, paid_out) in &buyer.accounts {
        let account = api.json(&format!("/v1/accounts/{id}")).unwrap_or_default();
        let found = json!([account["subject"], account["payouts_enabled"], account["paid_out"]["usd"]]);
        report.require(Promise::LedgerTrue, found == json!([subject, true, paid_out]), || format!("{found} for {id}"));
        let last = told.about("", id).0;
        report.require(Promise::LastNoticeTrue, last["payouts_enabled"] == true, || format!("{last} for {id}"));
    }
    Ok(())
}
