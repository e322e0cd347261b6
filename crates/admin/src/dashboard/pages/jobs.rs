//! Work that is owed, and replaying what has failed.

use axum::response::Response;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use oncehook::{JobFilter, JobRecord, ReplayFilter, Status};

use crate::dashboard::format::{moment, number, relative};
use crate::dashboard::layout;
use crate::dashboard::parts::{self, badge, event_url, heading, link, or_dash, pager, table, text};
use crate::dashboard::visit::{PAGE_SIZE, Visit};
use crate::error::{ApiError, Result};

const WINDOWS: [(&str, i64); 4] = [("1 hour", 1), ("24 hours", 24), ("7 days", 7 * 24), ("30 days", 30 * 24)];

pub async fn list(visit: &Visit) -> Result<Response> {
    let filter = JobFilter {
        status: visit.typed("status"),
        queue: visit.typed("queue"),
        limit: Some(PAGE_SIZE),
        cursor: visit.typed("cursor"),
    };
    let (page, queues) = (visit.engine.jobs(&filter).await?, visit.engine.queue_names().await?);
    let hint = html! { "Nothing is owed. A delivery, notice or task shows here until it succeeds." };
    let content = html! {
        (heading(None, "Jobs", html! {
            a .button href=(visit.carry("replay", &[("status", "")])) { "Replay failed…" }
        }))
        (parts::filters(visit, html! {
            (parts::select(visit, "Queue", "queue", queues.iter().map(String::as_str)))
            (parts::select(visit, "Status", "status", ["received", "processing", "failed", "dead"]))
        }))
        (table(
            ["Type", "Status", "Queue", "Last error", "#Attempts", "#Next attempt", "#Queued", "#Action"],
            page.data.iter().map(|job| row(visit, job)),
            parts::nothing(visit, "jobs", hint),
        ))
        (pager(visit, page.next_cursor.as_deref()))
    };
    Ok(layout::page(visit, "Jobs", content))
}

fn row(visit: &Visit, job: &JobRecord) -> [Markup; 8] {
    let replay = visit.post(&visit.carry("replay-job", &[("id", &job.id)]), html! { button .small { "Replay" } });
    [
        match job.source.as_ref().zip(job.event.as_ref()) {
            Some((source, id)) => link(event_url(visit, source, id), if job.kind.is_empty() { id } else { &job.kind }),
            None => text(&job.kind),
        },
        badge(if job.dead { "dead" } else { job.status.as_str() }),
        text(&job.queue),
        or_dash(job.error.as_ref().map(|error| html! { span .error title=(error) { (error) } })),
        text(job.attempts.len()),
        or_dash(job.next_attempt_at.map(relative)),
        moment(job.created_at),
        or_dash((job.status == Status::Failed).then_some(replay)),
    ]
}

pub fn replay_filter(visit: &Visit) -> Result<ReplayFilter> {
    let since = |name: &str| {
        let window = WINDOWS.iter().find(|window| window.0 == name);
        let (_, hours) = window.ok_or_else(|| ApiError::invalid("`within` must be one of the form's choices."))?;
        Ok::<_, ApiError>(Timestamp::now() - SignedDuration::from_hours(*hours))
    };
    Ok(ReplayFilter {
        since: visit.get("within").map(since).transpose()?,
        source: visit.typed("source"),
        kind: visit.typed("type"),
        queue: visit.typed("queue"),
    })
}

pub async fn confirm_replay(visit: &Visit) -> Result<Response> {
    let engine = &visit.engine;
    let jobs = engine.replay_failed(&replay_filter(visit)?, true, |_, _| {}).await?.total();
    let (sources, queues) = (engine.source_names().await?, engine.queue_names().await?);
    let noun = if jobs == 1 { "job" } else { "jobs" };
    let content = html! {
        (heading(Some("Jobs"), "Replay failed jobs", html! {}))
        (parts::filters(visit, html! {
            (parts::select(visit, "Source", "source", sources.iter().map(String::as_str)))
            (parts::input(visit, "Type", "type", "invoice.paid"))
            (parts::select(visit, "Queue", "queue", queues.iter().map(String::as_str)))
            (parts::select(visit, "Queued within", "within", WINDOWS.map(|window| window.0)))
        }))
        .card.empty {
            @if jobs == 0 { (parts::nothing(visit, "failed jobs", html! { "There is nothing to replay." })) } @else {
                strong { (number(jobs as i64)) " failed " (noun) }
                p {
                    "Each starts again with all its attempts. Settled transactions and superseded notices are left out."
                }
                (visit.post(&visit.with(&[]), html! { button .primary { "Replay " (number(jobs as i64)) " " (noun) } }))
            }
        }
    };
    Ok(layout::page(visit, "Replay", content))
}
