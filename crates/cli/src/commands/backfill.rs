//! `oncehook backfill`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use oncehook::{Arrival, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::config::Settings;
use crate::fetch::{self, Api, Item, List, Provider, Refused};
use crate::output::{self, Format, count, safe, say, time};
use crate::units;

/// How far back Stripe lists events.
const REACH: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// A Stripe source
    source: String,
    /// How far back, such as 5d; or since when, such as 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = units::since)]
    since: Timestamp,
    /// Also take the events of every connected account
    #[arg(long)]
    connected: bool,
    /// Take only those, for a source that is a Connect endpoint alone
    #[arg(long, conflicts_with = "connected")]
    only_connected: bool,
    /// Only these types, such as 'invoice.*'. Stripe lists all, not just those that the endpoint is sent
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kinds: Vec<String>,
    /// Count what was missed, but change nothing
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
    /// Where the range really began.
    since: Timestamp,
    /// More was asked for than Stripe keeps.
    past_30_days: bool,
    new: u64,
    duplicate: u64,
    connected_accounts: u64,
    /// Why each of these could not be read, by account.
    failed_accounts: BTreeMap<String, String>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (engine, source) = (settings.attach().await?, &args.source);
    if fetch::provider_of(&engine, source)? != Provider::Stripe {
        bail!("Lemon Squeezy lists no past events: `oncehook sync {source}` fetches the present state instead");
    }
    let (api, _) = args.api.connect(settings, &engine, source).await?;
    let earliest = Timestamp::now() - REACH;
    // `30d` was counted from a moment ago.
    let past_30_days = args.since < earliest - SignedDuration::from_mins(1);
    let report = Report { dry_run: args.dry_run, since: args.since.max(earliest), past_30_days, ..Report::default() };
    let mut backfill = Backfill { args: &args, engine: &engine, api, report };
    if !args.only_connected {
        backfill.take(None).await?;
    }
    if args.connected || args.only_connected {
        backfill.take_connected().await?;
    }
    if !args.dry_run {
        engine.finish_erasures().await?;
    }
    let report = backfill.report;
    if args.format.json {
        output::json(&report)?
    } else {
        print(&report, source)?
    }
    match report.failed_accounts.len() {
        0 => Ok(()),
        failed => bail!("{} could not be read; the rest is done", count(failed as u64, "connected account")),
    }
}

struct Backfill<'a> {
    args: &'a Args,
    engine: &'a Engine,
    api: Api,
    report: Report,
}

impl Backfill<'_> {
    async fn take_connected(&mut self) -> Result<()> {
        let mut accounts = List::new("/v1/accounts");
        while let Some(page) = accounts.next(&mut self.api).await? {
            for Item { id, .. } in page.items {
                self.report.connected_accounts += 1;
                if let Err(error) = self.take(Some(&id)).await {
                    let why = Refused::of_one(&error, Some(&id)).map(ToString::to_string).ok_or(error)?;
                    self.report.failed_accounts.insert(id, why);
                }
            }
        }
        Ok(())
    }

    /// Stripe lists the newest first. Apps do better with the oldest first, which are also the next to expire, so this
    /// walks to the end of the list and takes the pages on the way back.
    async fn take(&mut self, account: Option<&str>) -> Result<()> {
        let mut list = List::new("/v1/events").with("created[gte]", self.report.since.as_second()).of(account);
        let (mut bar, mut oldest) = (output::counter("Listing events"), Vec::new());
        while let Some(page) = list.next(&mut self.api).await? {
            bar.inc(page.items.len() as u64);
            if self.args.dry_run {
                self.ingest(&page.items, account).await?;
            } else if !page.items.is_empty() {
                oldest = page.items;
            }
        }
        let (Some(turn), total) = (oldest.first(), bar.position()) else { return Ok(()) };
        bar.finish_and_clear();
        bar = output::progress("Taking events");
        bar.set_length(total);
        self.ingest(&oldest, account).await?;
        bar.inc(oldest.len() as u64);
        list = list.newer_than(&turn.id);
        // Events that happen meanwhile shift no page, and are left to their webhooks once the count is reached.
        while bar.position() < total
            && let Some(page) = list.next(&mut self.api).await?
        {
            self.ingest(&page.items, account).await?;
            bar.inc(page.items.len() as u64);
        }
        Ok(())
    }

    /// All at once, so that a page shares a commit.
    async fn ingest(&mut self, items: &[Item], account: Option<&str>) -> Result<()> {
        let Args { source, kinds, dry_run, .. } = self.args;
        let globs: Vec<_> = kinds.iter().map(|glob| wildmatch::WildMatch::new(glob.trim())).collect();
        let mut arrivals = items.iter().rev().map(|item| arrival(source, item, account)).collect::<Result<Vec<_>>>()?;
        arrivals.retain(|arrival| globs.is_empty() || globs.iter().any(|glob| glob.matches(&arrival.event.kind)));
        let is_new = async |arrival: Arrival| match dry_run {
            true => Ok(self.engine.event(source, &arrival.event.id).await?.is_none()),
            false => self.engine.ingest(arrival).await,
        };
        for new in try_join_all(arrivals.into_iter().map(is_new)).await? {
            *if new { &mut self.report.new } else { &mut self.report.duplicate } += 1;
        }
        Ok(())
    }
}

/// An event as its webhook would have been. One that does not name its account would pass for the platform's own.
fn arrival(source: &str, item: &Item, account: Option<&str>) -> Result<Arrival> {
    let mut body = item.json.get().to_owned();
    if let Some(account) = account {
        let mut event: Map<String, Value> = serde_json::from_str(&body)?;
        if event.insert("account".into(), account.into()).is_none_or(|named| named != account) {
            body = serde_json::to_string(&event)?;
        }
    }
    Arrival::trusted(source, "stripe", body.into(), || item.id.clone()).context("Stripe's events cannot be identified")
}

fn print(report: &Report, source: &str) -> Result<()> {
    let (missed, known, since) = (count(report.new, "missed event"), report.duplicate, time(report.since));
    match report.dry_run {
        true => say!("Found {missed} since {since}, besides {known} already stored. This was a dry run.")?,
        false => say!("Stored {missed} since {since}, besides {known} already stored.")?,
    }
    if report.new > 0 && !report.dry_run {
        say!("The running server or app now handles and delivers them.")?;
    }
    if report.past_30_days {
        say!("Stripe lists events for only 30 days. For what came before, run `oncehook sync {source}` next.")?;
    }
    Ok(report.failed_accounts.iter().try_for_each(|(id, why)| say!("{}", safe(format_args!("{id}: {why}"))))?)
}
