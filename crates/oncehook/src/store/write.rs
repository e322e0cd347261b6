//! How everything is written: read, decide, and commit only if what was read is still so.
//!
//! On Postgres the reads happen outside any transaction. The guards, the writes and the commit are then sent together,
//! so the database holds no lock while it waits for this process, and a frozen process holds up nobody.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::value::{FromRow, Rows};
use super::{MINUTE_MS, PATIENCE, Results, Statement, Statements, Store, TIME_LIMIT, sql, within};
use crate::error::Result;

/// After this many conflicts a write locks its rows before it reads, or a busy object could keep it failing for good.
const ATTEMPTS_WITHOUT_LOCKS: usize = 2;

/// The key in `oncehook_meta` of the latest time at which anything was written, to the minute. If that is in the
/// future, the clock was wrong.
pub(crate) const CLOCK_MARK: &str = "clock";

/// One connection, for one attempt at a write. Dropping it rolls back.
pub(super) trait Session: Send {
    /// Has the next read start the transaction with these statements, which may wait this long.
    fn lock_first(&mut self, _locks: Vec<Statement>, _wait: Duration) {}
    fn read(&mut self, statements: Vec<Statement>) -> BoxFuture<'_, Result<Vec<Rows>>>;
    fn commit(&mut self, statements: Vec<Statement>) -> BoxFuture<'_, Result<Vec<Rows>>>;
}

/// One attempt at a write. Its reads do not see its own changes, which are all made by [`commit`](Self::commit).
pub(crate) struct Transaction {
    pub store: Store,
    session: Box<dyn Session>,
    /// What the last attempt would lock.
    locks: Arc<Mutex<Vec<Statement>>>,
}

impl Transaction {
    /// Runs queries, in one round trip.
    pub async fn read_all(&mut self, queries: Statements) -> Result<Results> {
        if queries.list.is_empty() {
            return Ok(Results::default());
        }
        self.session.read(queries.list).await.map(Results)
    }

    pub async fn read<R: FromRow>(&mut self, query: Statement) -> Result<Vec<R>> {
        let mut queries = Statements::default();
        let place = queries.add(query);
        self.read_all(queries).await?.take(place)
    }

    /// Returns once the changes are on disk, in one round trip.
    pub async fn commit(mut self, Statements { list, mut bulky, locks }: Statements) -> Result<Results> {
        *self.locks.lock() = locks;
        let (ahead, now_ms, marked_ms) = (bulky.len(), self.store.now_ms(), &self.store.inner.marked_ms);
        bulky.extend(list);
        if !bulky.is_empty() && (now_ms - marked_ms.load(Relaxed)).abs() > MINUTE_MS {
            marked_ms.store(now_ms, Relaxed);
            let text = "update oncehook_meta set value = coalesce(@now, ?1) || '' where key = (select key from oncehook_meta
                where key = ?2 and coalesce(@now, ?1) - ?3 > (select cast(value as bigint) from oncehook_meta where key = ?2)
                @skip_locked)";
            bulky.push(sql!(text, now_ms, CLOCK_MARK, MINUTE_MS));
        }
        Ok(Results(self.session.commit(bulky).await?.split_off(ahead)))
    }
}

impl Store {
    /// Runs `work` on the store's thread, and again whenever one of its guards fails.
    pub(crate) async fn write<T, F>(&self, work: impl FnOnce(Transaction) -> F + Clone + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        self.write_by(Instant::now() + TIME_LIMIT, work).await
    }

    /// Like [`write`](Self::write), for a request that is answered by `deadline`. No attempt starts after that, and
    /// none waits for a lock: the process may be frozen by then.
    pub(crate) async fn write_by<T, F>(
        &self,
        deadline: Instant,
        work: impl FnOnce(Transaction) -> F + Clone + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        self.prepare().await?;
        let (store, locks) = (self.clone(), Arc::<Mutex<Vec<Statement>>>::default());
        let attempts = async move {
            let mut conflicts = 0;
            loop {
                let mut session = store.inner.driver.session().await?;
                if conflicts >= ATTEMPTS_WITHOUT_LOCKS {
                    session.lock_first(locks.lock().clone(), deadline.saturating_duration_since(Instant::now()));
                }
                let attempt = work.clone()(Transaction { store: store.clone(), session, locks: locks.clone() });
                match attempt.await {
                    Err(error) if error.is_conflict() && Instant::now() < deadline => conflicts += 1,
                    result => return result,
                }
            }
        };
        self.spawn(within(TIME_LIMIT, attempts)).await
    }

    /// Runs queries in one round trip.
    pub(crate) async fn read_all(&self, queries: Statements) -> Result<Results> {
        if queries.list.is_empty() {
            return Ok(Results::default());
        }
        self.prepare().await?;
        within(TIME_LIMIT, self.inner.driver.read_all(queries.list)).await.map(Results)
    }

    /// Makes changes that depend on no earlier read.
    pub(crate) async fn commit(&self, changes: impl Into<Statements>) -> Result<Results> {
        let changes = changes.into();
        self.write(|transaction| transaction.commit(changes)).await
    }

    /// Fails unless events could be written now. It writes nothing.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        let probe = async |mut transaction: Transaction| {
            let nothing = sql!("insert into oncehook_events select * from oncehook_events where 1 = 0");
            transaction.session.commit(vec![nothing]).await.map(drop)
        };
        within(PATIENCE, self.unnoticed().write(probe)).await
    }
}

pub(crate) fn set_meta(key: &str, value: impl ToString) -> Statement {
    let text = "insert into oncehook_meta values (?1, ?2) on conflict (key) do update set value = excluded.value";
    sql!(text, key, value.to_string())
}
