//! Handlers that run in a transaction of the app's own sqlx pool.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use sqlx::{Pool, Transaction};
use tokio::sync::oneshot;

use super::dialect::Database;
use super::handler::{Call, Erased, Handler};
use super::storage::{Backend, Open, SqlStorage, Storage};
use crate::error::Result;
use crate::jobs::{Outcome, Settlement};

#[cfg(feature = "sqlx-postgres")]
type DefaultDatabase = sqlx::Postgres;
#[cfg(not(feature = "sqlx-postgres"))]
type DefaultDatabase = sqlx::Sqlite;

/// A handler's transaction. Run queries on `&mut *tx`.
///
/// If the handler returns `Ok`, its writes, its tasks and the event's settlement commit together, unless another
/// attempt has committed first. Otherwise all roll back. Anything that the handler does outside the transaction may
/// happen more than once: queue it with [`after`](Self::after).
///
/// `Tx` alone means Postgres if any crate turns the `sqlx-postgres` feature on, and else SQLite.
///
/// On SQLite it holds the file's one write lock, so keep it short, and write through nothing else meanwhile: neither
/// the pool nor the ledger. It also replaces the connection's commit hook.
pub struct Tx<DB: Database = DefaultDatabase> {
    /// The transaction, and where to hand it back.
    open: Option<(Ongoing<DB>, oneshot::Sender<Ongoing<DB>>)>,
    settlement: Settlement,
}

type Ongoing<DB> = Transaction<'static, DB>;

impl<DB: Database> Tx<DB> {
    /// Says whether this is the first transaction to settle `key`; if another is under way, it waits for that one.
    ///
    /// Stripe can send two events for one change. Settle on the object's id, and return early on `false`, to act once
    /// for each object. Keys are shared by the whole database and kept for good, so name the effect too:
    /// `licence:pi_123`.
    pub async fn settle(&mut self, key: &str) -> anyhow::Result<bool> {
        Settlement::check_key(key)?;
        DB::settle(self, key).await.with_context(|| format!("cannot settle {key:?}"))
    }

    /// Queues a task, which runs only if this transaction commits, and returns its key. The payload may take 1 MiB.
    pub async fn after(&mut self, task: &str, payload: &impl Serialize) -> anyhow::Result<String> {
        let arguments = self.settlement.task(task, serde_json::to_string(payload)?)?;
        DB::enqueue(self, arguments).await.with_context(|| format!("cannot queue task {task:?}"))
    }
}

impl<DB: Database> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        &self.open.as_ref().expect("taken only by `drop`").0
    }
}

impl<DB: Database> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.open.as_mut().expect("taken only by `drop`").0
    }
}

/// Hands the transaction back, to be committed.
impl<DB: Database> Drop for Tx<DB> {
    fn drop(&mut self) {
        if let Some((open, back)) = self.open.take() {
            let _ = back.send(open);
        }
    }
}

impl<DB: Database> std::fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tx").finish_non_exhaustive()
    }
}

/// The shape of a handler that takes a transaction.
pub struct InTransaction;

impl<F, Fut, Input, DB> Handler<Input, Pool<DB>, InTransaction> for F
where
    F: Fn(Input, Tx<DB>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    Input: Send + 'static,
    DB: Database,
{
    fn erase(self, pool: &Pool<DB>) -> Erased<Input> {
        let shared = Arc::new((self, pool.clone()));
        Arc::new(move |input, call| {
            let shared = shared.clone();
            Box::pin(async move { transact(&shared.1, call, |tx| shared.0(input, tx)).await })
        })
    }
}

async fn transact<DB: Database, Fut>(
    pool: &Pool<DB>,
    call: Call,
    handler: impl FnOnce(Tx<DB>) -> Fut,
) -> anyhow::Result<Outcome>
where
    Fut: Future<Output = anyhow::Result<()>>,
{
    let settlement = call.settlement.context("a pool has a store")?;
    let _turn = settlement.jobs.store.make_way().await;
    let mut transaction = pool.begin_with(DB::BEGIN).await.context("cannot begin the transaction")?;
    if DB::SETTLES_FIRST && !DB::settle(&mut transaction, &call.key).await? {
        return Ok(transaction.rollback().await.map(|()| Outcome::Succeeded)?);
    }

    let ban = DB::forbid_commits(&mut transaction).await?;
    let (back, mut returned) = oneshot::channel();
    let result = handler(Tx { open: Some((transaction, back)), settlement: settlement.clone() }).await;
    let Ok(transaction) = returned.try_recv() else {
        return result.and(Err(anyhow::anyhow!("the handler returned while its `Tx` was still held elsewhere")));
    };
    if let Err(error) = result {
        // If this fails the connection is gone, and the transaction with it.
        let _ = transaction.rollback().await;
        return Err(error);
    }
    (DB::commit(transaction, &call.key, &settlement, ban).await)
        .context("the handler returned Ok, but its transaction cannot commit; did it ignore a failed query?")
}

impl<DB: Database> Storage for Pool<DB> {}
impl<DB: Database> SqlStorage for Pool<DB> {}

impl<DB: Database> Open for Pool<DB> {
    fn backend(&self) -> Result<Backend> {
        DB::store(self)?.backend()
    }
}
