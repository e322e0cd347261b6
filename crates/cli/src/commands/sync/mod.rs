//! `oncehook sync`.

mod flagged;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use oncehook::Mode;
use oncehook::ledger::{Import, Key, Kind, Standing};
use serde::Serialize;
use serde_json::Value;

use crate::config::Settings;
use crate::fetch::{self, Api, INTENT_CHARGE, Item, List, Page, Provider, Reader, SESSION_PAYMENT};
use crate::output::{self, Format, count, safe, say};

/// How many ids are named for each kind of trouble.
const EXAMPLES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A Stripe or Lemon Squeezy source. With --flagged, the default is each that has an API key
    #[arg(required_unless_present = "flagged")]
    source: Option<String>,
    /// Fetch only what is stale, ambiguous, cut short or named by a thin event
    #[arg(long)]
    flagged: bool,
    /// Only this Lemon Squeezy store. A key reads all of its user's
    #[arg(long, value_name = "ID", conflicts_with = "flagged")]
    store: Option<u64>,
    /// Fetch and report, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    api: fetch::Options,
}

#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    subscriptions: Found,
    orders: Found,
    /// Caused by changes to what was already known.
    notices: u64,
    /// What the ledger could not read, by id.
    warnings: BTreeMap<String, String>,
}

#[derive(Default, Serialize)]
struct Found {
    found: u64,
    unowned: u64,
    unknown_price: u64,
    unowned_examples: Vec<String>,
    unknown_price_examples: Vec<String>,
}

impl Found {
    fn add(&mut self, Standing { key, unowned, unknown_price, .. }: Standing) {
        self.found += 1;
        for (holds, count, examples) in [
            (unowned, &mut self.unowned, &mut self.unowned_examples),
            (unknown_price, &mut self.unknown_price, &mut self.unknown_price_examples),
        ] {
            *count += u64::from(holds);
            examples.extend((holds && examples.len() < EXAMPLES).then(|| key.id.clone()));
        }
    }
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let engine = settings.attach().await?;
    let (Some(source), false) = (&args.source, args.flagged) else {
        return flagged::run(&args, settings, &engine).await;
    };
    let (api, mode) = args.api.connect(settings, &engine, source).await?;
    let lists = lists(api.provider, args.store)?;
    let import = engine.ledger(Some(mode)).import(args.dry_run).await?;
    let mut sync = Sync { api, mode, import, purchases: BTreeSet::new(), warnings: BTreeMap::new() };
    for (name, list) in lists {
        sync.walk(name, list).await?;
    }
    let report = sync.report(args.dry_run).await?;
    if !args.dry_run {
        engine.finish_erasures().await?;
    }
    if args.format.json {
        output::json(&report)?
    } else {
        print(&report)?
    }
    match report.warnings.len() {
        0 => Ok(()),
        unread => bail!("{} could not be read in full; the rest is done", count(unread as u64, "object")),
    }
}

/// Owners, refunds and disputes come before their purchases. A purchase is then complete when it is first seen, and
/// that sends no notice; and wherever a run is interrupted, the next finds it so too.
fn lists(provider: Provider, store: Option<u64>) -> Result<Vec<(&'static str, List)>> {
    let expanded = |path, field| List::new(path).with("expand[0]", format!("data.{field}"));
    let in_store = |path| store.iter().fold(List::new(path), |list, id| list.with("filter[store_id]", id));
    Ok(match provider {
        Provider::Stripe if store.is_some() => bail!("--store is for Lemon Squeezy"),
        Provider::Stripe => vec![
            ("Customers", List::new("/v1/customers")),
            ("Refunds", List::new("/v1/refunds")),
            ("Disputes", List::new("/v1/disputes")),
            ("Checkouts", expanded("/v1/checkout/sessions", SESSION_PAYMENT).with("status", "complete")),
            ("Subscriptions", List::new("/v1/subscriptions").with("status", "all")),
            ("Payments", expanded("/v1/payment_intents", INTENT_CHARGE)),
        ],
        // Only a subscription tells that an order was its first payment.
        Provider::LemonSqueezy => {
            vec![("Subscriptions", in_store("/v1/subscriptions")), ("Orders", in_store("/v1/orders"))]
        }
    })
}

struct Sync {
    api: Api,
    mode: Mode,
    import: Import,
    purchases: BTreeSet<Key>,
    warnings: BTreeMap<String, String>,
}

impl Sync {
    async fn walk(&mut self, name: &'static str, mut list: List) -> Result<()> {
        let bar = if self.api.provider == Provider::Stripe { output::counter(name) } else { output::progress(name) };
        while let Some(Page { items, at, total }) = list.next(&mut self.api).await? {
            total.inspect(|total| bar.set_length(*total));
            bar.inc(items.len() as u64);
            let mut facts = Vec::new();
            for Item { id, json } in self.without_plain_payments(items).await? {
                let reader = Reader { mode: self.mode, account: None, subject_keys: self.import.subject_keys() };
                let (read, warning) = reader.read(&mut self.api, json.get(), at).await?;
                facts.extend(read);
                self.warnings.extend(warning.map(|warning| (id, warning)));
            }
            let keys = facts.iter().map(|fact| fact.key());
            self.purchases.extend(keys.filter(|key| matches!(key.kind, Kind::Subscription | Kind::Order)).cloned());
            self.import.record(facts).await?;
        }
        Ok(())
    }

    /// Most PaymentIntents are renewals, which the ledger has no use for. One is kept if it is an order already, or
    /// has succeeded and names a product.
    async fn without_plain_payments(&self, mut items: Vec<Item>) -> Result<Vec<Item>> {
        let mut plain = BTreeSet::new();
        for item in items.iter().filter(|item| item.id.starts_with("pi_")) {
            let intent: Value = serde_json::from_str(item.json.get())?;
            if intent["status"] != "succeeded" || intent["metadata"]["sku"].is_null() {
                plain.insert(Key::new(self.mode, "stripe", Kind::Order, &item.id));
            }
        }
        self.import.standing(&plain).await?.iter().for_each(|order| _ = plain.remove(&order.key));
        items.retain(|item| !plain.iter().any(|key| key.id == item.id));
        Ok(items)
    }

    async fn report(self, dry_run: bool) -> Result<Report> {
        let mut report =
            Report { dry_run, notices: self.import.notices(), warnings: self.warnings, ..Report::default() };
        let mut keys = self.purchases.into_iter().peekable();
        while keys.peek().is_some() {
            for purchase in self.import.standing(&keys.by_ref().take(500).collect()).await? {
                if purchase.key.kind == Kind::Order { &mut report.orders } else { &mut report.subscriptions }
                    .add(purchase);
            }
        }
        Ok(report)
    }
}

fn print(report: &Report) -> Result<()> {
    let both = [("subscriptions", &report.subscriptions), ("orders", &report.orders)];
    let row = |(name, of): (&str, &Found)| {
        [name.into(), of.found.to_string(), of.unowned.to_string(), of.unknown_price.to_string()]
    };
    output::table(["", "found", "unowned", "unknown price"], both.map(row))?;
    say!("\n{}", outcome(report.dry_run, report.notices))?;
    let examples = |pick: fn(&Found) -> &Vec<String>| {
        let ids: Vec<_> = both.iter().flat_map(|(_, of)| pick(of)).map(safe).collect();
        Some(ids.join(", ")).filter(|ids| !ids.is_empty())
    };
    if let Some(ids) = examples(|of| &of.unowned_examples) {
        say!("Unowned, such as {ids}: give them owners with `oncehook link customers.csv`.")?;
    }
    if let Some(ids) = examples(|of| &of.unknown_price_examples) {
        say!("Of an unknown price, such as {ids}: add it to a product. `oncehook explain ID` names it.")?;
    }
    for (id, warning) in report.warnings.iter().take(EXAMPLES) {
        say!("{}", safe(format_args!("{id}: {warning}")))?;
    }
    Ok(())
}

/// What an import's changes mean for the app.
pub fn outcome(dry_run: bool, notices: u64) -> String {
    let notices = if notices == 0 { "no notice".into() } else { count(notices, "notice") };
    match dry_run {
        true => format!("This was a dry run. A real one would make {notices}."),
        false => format!("This made {notices}."),
    }
}
