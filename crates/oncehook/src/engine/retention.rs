use super::Engine;
use crate::clock::millis;
use crate::error::Result;
use crate::store::values;

const BATCH: i64 = 500;

/// The oldest payloads on which no work is owed. A dead job counts as owed, since it can be replayed.
const OLDEST: &str = "select p.event, e.received_at from oncehook_payloads p join oncehook_events e on e.seq = p.event
    where not exists (select 1 from oncehook_jobs j where j.event = p.event) order by p.event limit ?1";

impl Engine {
    /// Drops one batch of expired payloads, and says whether there may be more.
    pub(super) async fn prune(&self) -> Result<bool> {
        let Some(retention) = self.0.retention else { return Ok(false) };
        let cutoff = self.0.store.clock().now_ms() - millis(retention);
        let oldest: Vec<(i64, i64)> = self.0.store.scan(OLDEST, &values![BATCH]).await?;
        let expired: Vec<_> = oldest.iter().filter(|(_, at)| *at < cutoff).map(|(event, _)| values![*event]).collect();
        let more = expired.len() as i64 == BATCH;
        if !expired.is_empty() {
            let delete = "delete from oncehook_payloads as p where event {in}
                and not exists (select 1 from oncehook_jobs j where j.event = p.event)";
            let pruned = self.0.store.write(async move |sql| {
                // Without it, this and a replay would each miss the other's uncommitted work.
                sql.lock().await?;
                sql.execute_each(delete, &expired).await
            });
            pruned.await?;
        }
        Ok(more)
    }
}
