//! Runs work again by hand. A handler or task whose key is settled does not run: claiming sees to that.

use super::insert::promote;
use super::{NewJob, insert_jobs, job_key, queue};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::events::IS_EVENT;
use crate::store::{Sql, values};

/// A dead notice goes back in line, so that it never runs beside another of its stream.
pub(super) const FRESH_START: &str =
    "lease = null, failures = 0, error = null, state = case when stream is null or state = 0 then 0 else 1 end";

impl Engine {
    /// Runs an event's deliveries again, and its handler if that has not succeeded. Returns how many jobs it made due.
    pub async fn replay(&self, source: &str, id: &str) -> Result<usize> {
        let (engine, source, id) = (self.clone(), source.to_owned(), id.to_owned());
        let queues = self.0.store.write(async move |sql| {
            // Retention and erasure must not take the payload between the look at it and the commit.
            sql.lock().await?;
            let text = format!(
                "select e.seq, e.type, e.stray, exists (select 1 from oncehook_payloads p where p.event = e.seq)
                from oncehook_events e where {IS_EVENT}"
            );
            let Some((event, kind, stray, kept)) =
                sql.query::<(i64, String, bool, bool)>(&text, &values![&source, &id]).await?.pop()
            else {
                return Err(Error::NotFound(format!("source {source:?} has no event {id:?}")));
            };
            if !kept {
                return Err(Error::Invalid("the event's payload was erased or has passed its retention".into()));
            }
            let mut queues = revive(&sql, "event", event).await?;
            let destinations = engine.event_queues(&source, &kind, stray).filter(|name| queue::is_destination(name));
            let keys: Vec<_> = destinations.map(|queue| (queue, job_key(queue, &source, &id))).collect();
            let jobs: Vec<_> = keys.iter().map(|(queue, key)| NewJob::for_event(key, queue, &kind, event)).collect();
            let inserted = insert_jobs(&sql, &jobs).await?;
            queues.extend(jobs.iter().zip(inserted).filter_map(|(job, seq)| seq.map(|_| job.queue.to_owned())));
            Ok(queues)
        });
        let queues = queues.await?;
        self.0.jobs.wake(queues.iter().map(String::as_str));
        Ok(queues.len())
    }

    /// Makes a job due now, with all its attempts. A dead entitlement notice that a later one has superseded is
    /// refused, since the app would end on the wrong state.
    pub async fn replay_job(&self, id: &str) -> Result<()> {
        let missing = Error::NotFound(format!("no job {id:?} is owed: it may have succeeded since"));
        let seq: i64 = id.parse().map_err(|_| missing.clone())?;
        let _mode = self.mode();
        let queue = self.0.store.write(async move |sql| {
            sql.lock().await?;
            // A notice that is not dead still holds later ones back, so hurrying it keeps the order.
            let text = "select queue, stream, case when state = 2 then payload end from oncehook_jobs where seq = ?1";
            let found = sql.query::<(String, Option<String>, Option<Vec<u8>>)>(text, &values![seq]).await?.pop();
            let (queue, stream, _payload) = found.ok_or(missing)?;
            #[cfg(feature = "ledger")]
            if let Some((_, body)) = stream.as_ref().zip(_payload)
                && crate::ledger::notice_is_superseded(&sql, _mode, &body).await?
            {
                return Err(Error::Invalid("a later notice about this entitlement has superseded this one".into()));
            }
            revive(&sql, "seq", seq).await?;
            promote(&sql, stream.iter().map(|stream| (&*queue, &**stream)).collect()).await?;
            Ok(queue)
        });
        self.0.jobs.wake([&*queue.await?]);
        Ok(())
    }
}

/// Gives the jobs whose `column` is `value` a fresh start, unless they are running. Returns their queues.
async fn revive(sql: &Sql, column: &str, value: i64) -> Result<Vec<String>> {
    let text = format!(
        "update oncehook_jobs set due_at = ?1, {FRESH_START}
        where {column} = ?2 and (lease is null or due_at <= ?1) returning queue"
    );
    sql.query(&text, &values![sql.now_ms, value]).await
}
