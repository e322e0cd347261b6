//! What is owed to each queue.

use std::collections::{BTreeMap, BTreeSet};

use super::{COUNT_LIMIT, Count, QueueReport, count};
use crate::clock::timestamp;
use crate::engine::{Engine, Inlet};
use crate::error::Result;
use crate::store::{row, values};

/// A backlog is worth counting further than the rest: its trend is what an operator watches.
const BACKLOG_LIMIT: i64 = 10_000;

/// Hops from name to name in the index, where `distinct` would read every job.
const NAMES: &str = "with recursive names (name) as (
        select min(queue) from oncehook_jobs
        union all select (select min(queue) from oncehook_jobs where queue > name) from names where name is not null
    ) select name from names where name is not null limit 200";

row! {
    struct Counted {
        name: String,
        ready: i64,
        behind: i64,
        failing: i64,
        dead: i64,
        oldest: (Option<i64>, Option<i64>),
        due_at: Option<i64>,
        errors: (Option<String>, Option<String>),
    }
}

impl Engine {
    /// The names of the queues that have jobs, up to 200.
    pub async fn queue_names(&self) -> Result<Vec<String>> {
        self.0.store.scan(NAMES, &[]).await
    }

    pub(super) async fn queue_reports(&self, inlets: &BTreeMap<String, Inlet>) -> Result<Vec<QueueReport>> {
        let routed = inlets.values().flat_map(|inlet| &inlet.routes).map(|route| route.queue.clone());
        let names: BTreeSet<String> = routed.chain(self.queue_names().await?).collect();
        // With `state =`, Postgres may seek a queue's first or last job by walking all jobs in the order of `seq`.
        let jobs = |state: u8| format!("oncehook_jobs where queue = r.column1 and state between {state} and {state}");
        let by_due = |state| format!("{} order by state, due_at", jobs(state));
        let failed = |state, way| format!("{} and error is not null order by state {way}, seq {way}", jobs(state));
        // A job that has never failed is due in the order queued, so the oldest is among the first due or failed.
        let text = format!(
            "select r.column1, {}, {}, {}, {},
                (select min(created_at) from (select created_at from {ready} limit 100) first),
                (select created_at from {failing} limit 1), (select due_at from {ready} limit 1),
                (select error from {last_failing} limit 1), (select error from {last_dead} limit 1)
            from {{table}}",
            count(&by_due(0), BACKLOG_LIMIT),
            count(&by_due(1), BACKLOG_LIMIT),
            count(&failed(0, "asc"), COUNT_LIMIT),
            count(&by_due(2), COUNT_LIMIT),
            ready = by_due(0),
            failing = failed(0, "asc"),
            last_failing = failed(0, "desc"),
            last_dead = failed(2, "desc"),
        );
        let names: Vec<_> = names.iter().map(|name| values![name]).collect();
        let report = |row: Counted| QueueReport {
            name: row.name,
            waiting: Count::up_to(BACKLOG_LIMIT, row.ready + row.behind),
            failing: Count::up_to(COUNT_LIMIT, row.failing),
            dead: Count::up_to(COUNT_LIMIT, row.dead),
            oldest_at: row.oldest.0.into_iter().chain(row.oldest.1).min().map(timestamp),
            due_at: row.due_at.map(timestamp),
            last_error: row.errors.0.or(row.errors.1),
        };
        Ok(self.0.store.scan_each(&text, &names).await?.into_iter().map(report).collect())
    }
}
