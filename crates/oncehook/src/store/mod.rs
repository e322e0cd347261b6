//! SQL stores: a driver for each database, behind transactions and reads that are bounded in time.

mod batch;
mod gathering;
mod migrate;
#[cfg(feature = "postgres")]
mod postgres;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, oneshot};

pub(crate) use self::batch::Batcher;
pub(crate) use self::sql::{Cells, FromRow, Sql, Value, row, values};
use self::sql::{Row, Statement, Transaction};
use crate::clock::Clock;
use crate::error::{Error, Result};

/// How long a request waits for the store before it is answered 503.
pub(crate) const PATIENCE: Duration = Duration::from_millis(3500);
/// How long a transaction or a read may take at all. Longer than `PATIENCE`, so that a large write still ends.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Where a SQLite store may still hold deleted data.
#[cfg(feature = "ledger")]
#[derive(Default)]
pub(crate) struct OldCopies {
    pub in_log: bool,
    pub in_pages: bool,
}

trait Driver: Send + Sync {
    fn begin(&self) -> BoxFuture<'_, Result<Arc<dyn Transaction>>>;
    /// Runs a read that touches few rows.
    fn read<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>>;
    /// Runs a read that may take a while.
    fn scan<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>>;
    /// Keeps this process's other writers out while the app writes, where the database has one lock for all.
    #[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
    fn make_way(&self) -> BoxFuture<'_, Box<dyn Send + Sync>> {
        Box::pin(async { Box::new(()) as _ })
    }
    /// See [`Store::drop_old_copies`].
    #[cfg(feature = "ledger")]
    fn drop_old_copies(&self) -> BoxFuture<'_, Result<OldCopies>> {
        Box::pin(async { Ok(OldCopies::default()) })
    }
    /// How many batches of events are worth writing at the same time.
    fn batches_at_once(&self) -> usize {
        1
    }
    /// A query that gives a row once the first migration has run.
    fn installed_query(&self) -> &'static str;
    /// The scripts that lead to each format version.
    fn migrations(&self) -> &'static [&'static str];
}

/// A SQLite or Postgres database that keeps events, jobs and the ledger.
///
/// It connects on first use, and creates or upgrades its own tables then. It has one thread of its own, where its
/// writes run to their end even if the caller goes away. Clones share everything.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    driver: Box<dyn Driver>,
    may_create: bool,
    migrated: OnceCell<()>,
    clock: Clock,
    runtime: Handle,
    _stop_thread: oneshot::Sender<()>,
}

impl Store {
    /// Opens `sqlite://relative.db`, `sqlite:///absolute.db` or `postgres://…`.
    pub fn open(url: &str) -> Result<Self> {
        Self::from_url(url, true)
    }

    /// Like [`open`](Self::open), but a database that oncehook has never used is an error, not a fresh start.
    pub fn open_existing(url: &str) -> Result<Self> {
        Self::from_url(url, false)
    }

    fn from_url(url: &str, may_create: bool) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        Self::start(may_create, |runtime| match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                Ok(Box::new(sqlite::Sqlite::new(path.as_ref(), may_create, sqlite::File::Own, runtime)?))
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => Ok(Box::new(postgres::Postgres::new(rest, runtime)?)),
            _ => Err(Error::Setup(format!(
                "the database must be a URL such as sqlite://oncehook.db or postgres://user@host/name{}",
                if cfg!(all(feature = "sqlite", feature = "postgres")) { "" } else { ", with its cargo feature on" }
            ))),
        })
    }

    /// Opens a SQLite file that also holds the app's tables.
    #[cfg(feature = "sqlx-sqlite")]
    pub(crate) fn in_apps_file(path: &std::path::Path) -> Result<Self> {
        Self::start(true, |runtime| Ok(Box::new(sqlite::Sqlite::new(path, true, sqlite::File::Apps, runtime)?)))
    }

    fn start(may_create: bool, driver: impl FnOnce(Handle) -> Result<Box<dyn Driver>>) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        // The runtime is made on its thread, since dropping one inside another panics.
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
            match runtime {
                Ok(runtime) => drop((started.send(Ok(runtime.handle().clone())), runtime.block_on(stopped))),
                Err(error) => drop(started.send(Err(error))),
            }
        };
        std::thread::Builder::new().name("oncehook-store".into()).spawn(run).map_err(Error::unavailable)?;
        let runtime = start.recv().map_err(Error::unavailable)?.map_err(Error::unavailable)?;
        let driver = driver(runtime.clone())?;
        let (migrated, clock) = Default::default();
        Ok(Self(Arc::new(Inner { driver, may_create, migrated, clock, runtime, _stop_thread: stop })))
    }

    pub(crate) fn batches_at_once(&self) -> usize {
        self.0.driver.batches_at_once()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// For tasks on the store's own thread, which would otherwise keep it alive for good.
    pub(crate) fn downgrade(&self) -> impl Fn() -> Result<Self> + use<> {
        let weak = Arc::downgrade(&self.0);
        move || weak.upgrade().map(Self).ok_or_else(|| Error::unavailable("it is closed"))
    }

    /// Runs a task on the store's thread, for as long as the store lives.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.runtime.spawn(task);
    }

    /// Runs `work` in a transaction, and returns once that is on disk.
    pub(crate) async fn write<T, F>(&self, work: impl FnOnce(Sql) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        self.migrate().await?;
        self.transact(work).await
    }

    async fn transact<T, F>(&self, work: impl FnOnce(Sql) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let store = self.clone();
        let task = self.0.runtime.spawn(within(TIME_LIMIT, async move {
            let transaction = store.0.driver.begin().await?;
            let now_ms = store.clock().shift(transaction.began_ms());
            let result = work(Sql { transaction: transaction.clone(), now_ms }).await?;
            transaction.commit().await?;
            Ok(result)
        }));
        task.await.map_err(|panic| Error::data(panic.to_string()))?
    }

    /// A read of a few rows by an index. On SQLite it runs on the caller's thread, which is cheaper than leaving it.
    pub(crate) async fn read<R: FromRow>(&self, text: &str, values: &[Value<'_>]) -> Result<Vec<R>> {
        self.migrate().await?;
        sql::decode(self.0.driver.read(Statement { text, values, width: None }).await?)
    }

    /// A read that may touch many rows.
    pub(crate) async fn scan<R: FromRow>(&self, text: &str, values: &[Value<'_>]) -> Result<Vec<R>> {
        self.migrate().await?;
        sql::decode(self.0.driver.scan(Statement { text, values, width: None }).await?)
    }

    /// A [`scan`](Self::scan) for many distinct rows; see [`Sql::query_each`].
    pub(crate) async fn scan_each<R: FromRow, const N: usize>(
        &self,
        text: &str,
        rows: &[[Value<'_>; N]],
    ) -> Result<Vec<R>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        self.migrate().await?;
        sql::decode(self.0.driver.scan(Statement { text, values: rows.as_flattened(), width: Some(N) }).await?)
    }

    /// Rids SQLite's files of deleted data, and says where some may be left.
    #[cfg(feature = "ledger")]
    pub(crate) async fn drop_old_copies(&self) -> Result<OldCopies> {
        let store = self.clone();
        let task = self.0.runtime.spawn(within(TIME_LIMIT, async move { store.0.driver.drop_old_copies().await }));
        task.await.map_err(Error::unavailable)?
    }

    pub(crate) async fn meta(&self, key: &str) -> Result<Option<String>> {
        Ok(self.read(sql::SELECT_META, &values![key]).await?.pop())
    }

    /// Hold the result during a transaction on the app's own pool.
    #[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
    pub(crate) async fn make_way(&self) -> Box<dyn Send + Sync> {
        self.0.driver.make_way().await
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::unavailable(format!("it gave no answer within {limit:?}")));
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}
