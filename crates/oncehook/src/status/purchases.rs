//! Purchases that need a look.

use jiff::Timestamp;
use oncehook_core::Mode;

use super::problems::{counted, pastable};
use super::{COUNT_LIMIT, Count, LedgerReport, Problem, Severity, count};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::store::values;

const HELD: &str = "oncehook_objects where kind = 2 and mode = ?1 and status = 'held' order by created_at desc";
const UNMATCHED: &str = "oncehook_objects where mode = ?1 and attention = 1";
const FLAGGED: &str = "oncehook_objects where refetch_at <= ?2 and mode || '' = ?1";
/// The providers that `sync` reads.
const FETCHABLE: &str = "('stripe', 'lemonsqueezy')";

/// How many there are, and the id of one that somebody has paid for.
type Found = (i64, Option<String>);

impl Engine {
    pub(super) async fn purchase_report(&self, mode: Mode, now: Timestamp) -> Result<(LedgerReport, Vec<Problem>)> {
        let any = |rows: &str| format!("{}, (select id from {rows} limit 1)", count(rows, COUNT_LIMIT));
        // An abandoned checkout or an ended subscription that has no owner is no problem.
        let unowned = |kind: u8, paid: &str| {
            let rows =
                format!("oncehook_objects where kind = {kind} and mode = ?1 and unowned = 1 order by created_at desc");
            let newest = format!("(select id, status, view from {rows} limit 100) newest");
            format!("{}, (select id from {newest} where {paid} limit 1)", count(&rows, COUNT_LIMIT))
        };
        let text = format!(
            "select {}, {}, {}, {}, {}, {}",
            any(HELD),
            unowned(2, "status = 'paid'"),
            unowned(1, r#"view like '%"access":true%'"#),
            any(UNMATCHED),
            any(&format!("{FLAGGED} and provider in {FETCHABLE} order by refetch_at")),
            any(&format!("{FLAGGED} and provider not in {FETCHABLE} order by refetch_at")),
        );
        let found = self.0.store.scan(&text, &values![mode, now.as_millisecond()]).await?.pop();
        let found: (Found, Found, Found, Found, Found, Found) =
            found.ok_or_else(|| Error::data("a count gave no row"))?;

        let mut problems = Vec::new();
        let mut note = |(found, id): Found, code, one, many, command: Option<&str>| {
            let count = Count::up_to(COUNT_LIMIT, found);
            problems.extend(id.map(|id| Problem {
                code,
                severity: Severity::Warning,
                about: None,
                message: counted(count, one, many),
                command: command.map_or_else(|| format!("oncehook explain {}", pastable(&id)), Into::into),
            }));
            count
        };
        let flagged = Count::up_to(COUNT_LIMIT, found.4.0 + found.5.0);
        let link = Some("oncehook link customers.csv");
        let report = LedgerReport {
            held: note(
                found.0,
                "held",
                "order is paid but held, and grants nothing.",
                "orders are paid but held, and grant nothing.",
                None,
            ),
            unowned_orders: note(found.1, "unowned_orders", "order has no owner.", "orders have no owner.", link),
            unowned_subscriptions: note(
                found.2,
                "unowned_subscriptions",
                "subscription has no owner.",
                "subscriptions have no owner.",
                link,
            ),
            unmatched: note(
                found.3,
                "unmatched",
                "subscription matches no product, and grants nothing.",
                "subscriptions match no product, and grant nothing.",
                None,
            ),
            flagged,
        };
        note(
            found.4,
            "flagged",
            "object is stale or in doubt, and should be fetched again.",
            "objects are stale or in doubt, and should be fetched again.",
            Some("oncehook sync --flagged"),
        );
        note(
            found.5,
            "stale",
            "subscription is past its renewal, and keeps its access. Resend its newest event from the provider.",
            "subscriptions are past their renewal, and keep their access. Resend their newest events from the provider.",
            None,
        );
        Ok((report, problems))
    }
}
