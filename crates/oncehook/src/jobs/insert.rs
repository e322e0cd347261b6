use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::store::{Sql, values};

pub(crate) struct NewJob<'a> {
    pub key: &'a str,
    pub queue: &'a str,
    pub kind: &'a str,
    pub event: Option<i64>,
    pub payload: Option<&'a [u8]>,
    pub stream: Option<&'a str>,
    /// A token and a length in milliseconds, for a job that starts out claimed.
    pub lease: Option<(i64, i64)>,
}

impl<'a> NewJob<'a> {
    pub fn for_event(key: &'a str, queue: &'a str, kind: &'a str, event: i64) -> Self {
        Self { key, queue, kind, event: Some(event), payload: None, stream: None, lease: None }
    }
}

/// The key of an event's job: the same on every attempt and replay, and in a restored or rebuilt store.
/// Each queue has its own, so that two destinations on one database do not settle each other's work.
pub(crate) fn job_key(queue: &str, source: &str, id: &str) -> String {
    let digest = Sha256::digest([queue, source, id].join("\n"));
    format!("msg_{}", hex::encode(&digest[..16]))
}

/// Returns each job's `seq`, or `None` if its event already has a job in that queue.
/// Jobs with a stream need the lock.
pub(crate) async fn insert_jobs(sql: &Sql, jobs: &[NewJob<'_>]) -> Result<Vec<Option<i64>>> {
    let rows = jobs.iter().map(|job| {
        let (lease, due_at) = (job.lease.map(|(token, _)| token), sql.now_ms + job.lease.map_or(0, |(_, ms)| ms));
        let behind = job.stream.is_some();
        values![job.key, job.queue, job.kind, job.event, job.payload, job.stream, behind, due_at, lease, sql.now_ms]
    });
    let text = "insert into oncehook_jobs (key, queue, type, event, payload, stream, state, due_at, lease, created_at)
        {rows} on conflict do nothing";
    let streams = jobs.iter().filter_map(|job| Some((job.queue, job.stream?))).collect();
    let rows: Vec<_> = rows.collect();
    Ok(futures_util::future::try_join(sql.insert_new(text, ["key", "queue"], &rows), promote(sql, streams)).await?.0)
}

/// Makes the oldest waiting job of each queue and stream ready, unless one is ready already. It needs the lock:
/// without, a job that is queued while the last one ends would wait for good.
pub(super) async fn promote(sql: &Sql, mut streams: Vec<(&str, &str)>) -> Result<()> {
    streams.sort_unstable();
    streams.dedup();
    let text = "update oncehook_jobs set state = 0 where state = 1 and seq in (
        select (select j.seq from oncehook_jobs j where j.queue = r.column1 and j.stream = r.column2
                order by j.state, j.seq limit 1)
        from {table})";
    sql.execute_each(text, &streams.into_iter().map(|(queue, stream)| values![queue, stream]).collect::<Vec<_>>()).await
}
