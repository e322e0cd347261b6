//! Takes the email out of the notices that are still owed.

use std::collections::HashSet;

use oncehook_ledger::{Key, Kind, NoticeBody, NoticeData};

use super::{BATCH, ERASED_ERROR, Erasure, rows};
use crate::error::Result;
use crate::store::values;

impl Erasure<'_> {
    /// Also clears the errors of all the subject's notices. Returns how many held an email.
    pub(super) async fn scrub_notices(self, objects: &HashSet<Key>) -> Result<u64> {
        let store = &self.engine.0.store;
        let text = "select seq, payload from oncehook_jobs where stream is not null and seq > ?1 order by seq limit ?2";
        let (mut after, mut scrubbed) = (0, 0);
        while let page @ [.., (last, _)] = &store.scan::<(i64, Vec<u8>)>(text, &values![after, BATCH as i64]).await?[..]
        {
            after = *last;
            let (mut own, mut bodies) = (Vec::new(), Vec::new());
            for (job, body) in page {
                let mut notice: NoticeBody = serde_json::from_slice(body)?;
                if self.concerns(&notice, objects) {
                    own.push(*job);
                    if let NoticeData::Order(order) = &mut notice.data
                        && order.email.take().is_some()
                    {
                        bodies.push((*job, serde_json::to_vec(&notice)?));
                    }
                }
            }
            scrubbed += bodies.len() as u64;
            if self.dry_run || own.is_empty() {
                continue;
            }
            let scrub = store.write(async move |sql| {
                let bodies: Vec<_> = bodies.iter().map(|(job, body)| values![*job, &body[..]]).collect();
                let text = "update oncehook_jobs set payload = r.column2 from {table} where seq = r.column1";
                sql.execute_each(text, &bodies).await?;
                for (table, job) in [("jobs", "seq"), ("attempts", "event is null and job")] {
                    let set = format!("update oncehook_{table} set error = '{ERASED_ERROR}'");
                    sql.execute_each(&format!("{set} where {job} {{in}} and error is not null"), &rows(&own)).await?;
                }
                Ok(())
            });
            scrub.await?;
        }
        Ok(scrubbed)
    }

    fn concerns(self, notice: &NoticeBody, objects: &HashSet<Key>) -> bool {
        let has = |kind, provider: &str, id: &str| {
            let key = |provider| Key::new(self.engine.mode(), provider, kind, id);
            oncehook_ledger::provider(provider).is_some_and(|provider| objects.contains(&key(provider)))
        };
        let names = |subject: Option<&str>| subject == Some(self.subject) && notice.timestamp <= self.at;
        match &notice.data {
            NoticeData::Entitlement(change) => names(Some(&change.subject)),
            NoticeData::Order(order) => has(Kind::Order, &order.provider, &order.id) || names(order.subject.as_deref()),
            NoticeData::Subscription(of) => has(Kind::Subscription, &of.provider, &of.id),
            NoticeData::Account(account) => has(Kind::Account, "stripe", &account.id),
            NoticeData::Payout(payout) => payout.account.as_ref().is_some_and(|id| has(Kind::Account, "stripe", id)),
        }
    }
}
