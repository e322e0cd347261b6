//! Reads the jobs that are still owed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::timestamp;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::events::{Attempt, Status};
use crate::page::{Page, Window};
use crate::store::{row, values};

/// Whether job `j` is a handler's that has committed, and only waits for its attempt to be recorded.
macro_rules! settled {
    () => {
        "(j.lease is not null and j.queue like 'handler:%'
            and (select 1 from oncehook_settled s where s.key = j.key) is not null)"
    };
}

/// The [`Status`] of job `j` at the time `?1`, as text.
pub(crate) const STATUS: &str = concat!(
    "case when ",
    settled!(),
    " then 'processed' when j.lease is not null and j.due_at > ?1 then 'processing'
    when j.error is not null then 'failed' else 'received' end"
);

row! {
    /// The columns of [`Owed::COLUMNS`].
    pub(crate) struct Owed {
        state: i64,
        lease: Option<i64>,
        due_at: i64,
        error: Option<String>,
        settled: bool,
    }
}

impl Owed {
    pub const COLUMNS: &str = concat!("j.state, j.lease, j.due_at, j.error, ", settled!());

    /// Agrees with [`STATUS`].
    pub fn status(&self, now_ms: i64) -> Status {
        match self {
            Self { settled: true, .. } => Status::Processed,
            Self { lease: Some(_), .. } if self.due_at > now_ms => Status::Processing,
            Self { error: Some(_), .. } => Status::Failed,
            _ => Status::Received,
        }
    }

    pub fn next_attempt_at(&self, now_ms: i64) -> Option<Timestamp> {
        (self.state == 0 && self.status(now_ms) != Status::Processing).then(|| timestamp(self.due_at))
    }
}

/// Work that is still owed. A job that has succeeded is gone.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct JobRecord {
    /// The job's id, for replaying it.
    pub id: String,
    /// What its handler or destination is told, as `webhook-id`, on every attempt.
    pub key: String,
    /// `destination:NAME`, `handler:SOURCE`, `task:NAME` or `notices`.
    pub queue: String,
    /// The type of its event or notice, or the task's name.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its event's source.
    pub source: Option<String>,
    /// Its event's id.
    pub event: Option<String>,
    /// Never `processed`.
    pub status: Status,
    /// Its attempts are used up.
    pub dead: bool,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// Null while it runs, waits for an earlier notice, or is dead.
    pub next_attempt_at: Option<Timestamp>,
    /// When it was queued.
    pub created_at: Timestamp,
    /// The newest 100, oldest first.
    pub attempts: Vec<Attempt>,
}

/// Which jobs to list.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct JobFilter {
    /// `received`, `processing`, `failed`, or `dead` for failed jobs whose attempts are used up.
    pub status: Option<String>,
    /// Only this queue, such as `destination:app`.
    pub queue: Option<String>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    /// An earlier page's `next_cursor`.
    pub cursor: Option<String>,
}

row! {
    struct Listed {
        seq: i64,
        key: String,
        queue: String,
        kind: String,
        created_at: i64,
        event: (Option<i64>, Option<String>, Option<String>),
        owed: Owed,
    }
}

impl Engine {
    /// Lists the jobs that are still owed, newest first.
    pub async fn jobs(&self, filter: &JobFilter) -> Result<Page<JobRecord>> {
        let window = Window::<1>::new(filter.limit, filter.cursor.as_deref())?;
        let status = match filter.status.as_deref() {
            None => concat!("and not ", settled!()).into(),
            Some("dead") => "and j.error is not null and j.state = 2".into(),
            Some("failed") => format!("and j.error is not null and {STATUS} = 'failed'"),
            Some(status @ ("received" | "processing")) => format!("and {STATUS} = '{status}'"),
            Some(_) => return Err(Error::Invalid("status must be received, processing, failed or dead".into())),
        };
        let text = format!(
            "select j.seq, j.key, j.queue, j.type, j.created_at, j.event, e.source, e.id, {}
            from oncehook_jobs j left join oncehook_events e on e.seq = j.event
            where j.seq < ?2 and (?3 is null or j.queue = ?3) {status} order by j.seq desc limit ?4",
            Owed::COLUMNS
        );
        let now_ms = self.0.store.clock().now_ms();
        let values = values![now_ms, window.before[0], filter.queue.as_ref(), window.rows()];
        let mut rows: Vec<Listed> = self.0.store.scan(&text, &values).await?;
        let next_cursor = window.cut(&mut rows, |row| [row.seq]);

        let mut of_events = self.attempts("event", rows.iter().filter_map(|row| row.event.0)).await?;
        let mut of_jobs = self.attempts("event is null and job", rows.iter().map(|row| row.seq)).await?;
        let record = |row: Listed| JobRecord {
            attempts: match row.event.0.and_then(|event| of_events.get_mut(&event)) {
                Some(attempts) => attempts.extract_if(.., |attempt| attempt.queue == row.queue).collect(),
                None => of_jobs.remove(&row.seq).unwrap_or_default(),
            },
            id: row.seq.to_string(),
            key: row.key,
            queue: row.queue,
            kind: row.kind,
            source: row.event.1,
            event: row.event.2,
            status: row.owed.status(now_ms),
            dead: row.owed.state == 2,
            next_attempt_at: row.owed.next_attempt_at(now_ms),
            error: row.owed.error,
            created_at: timestamp(row.created_at),
        };
        Ok(Page { data: rows.into_iter().map(record).collect(), next_cursor })
    }
}
