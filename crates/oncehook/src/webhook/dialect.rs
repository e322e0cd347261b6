//! What a handler's transaction does differently on each database.

use std::sync::Arc;

use sqlx::{Pool, Transaction};

use crate::error::Result;
use crate::jobs::{Outcome, Settlement};
use crate::store::Store;

/// `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait Database: Dialect {}

/// Seals [`Database`].
pub trait Dialect: sqlx::Database {
    const BEGIN: &str;
    /// Where one lock covers the database, settling first costs nothing. Elsewhere it would let a stalled handler
    /// block its successor.
    const SETTLES_FIRST: bool;

    /// The engine has connections of its own, so that handlers that fill the pool cannot hold up receiving.
    fn store(pool: &Pool<Self>) -> Result<Store>;

    fn settle(connection: &mut Self::Connection, key: &str) -> impl Query<bool>;

    /// The arguments are from [`Settlement::task`].
    fn enqueue(connection: &mut Self::Connection, arguments: [String; 4]) -> impl Query<String>;

    /// Commits with `key` settled, unless another transaction has settled it. It fails if a swallowed error has ended
    /// this one. `ban` is what [`forbid_commits`](Self::forbid_commits) gave.
    fn commit(
        transaction: Transaction<'static, Self>,
        key: &str,
        settlement: &Settlement,
        ban: Option<Arc<()>>,
    ) -> impl Query<Outcome>;

    /// Lets nothing on this connection commit for as long as the result lives.
    fn forbid_commits(_: &mut Self::Connection) -> impl Query<Option<Arc<()>>> {
        async { Ok(None) }
    }
}

pub trait Query<T>: Future<Output = sqlx::Result<T>> + Send {}
impl<T, F: Future<Output = sqlx::Result<T>> + Send> Query<T> for F {}

#[cfg(feature = "sqlx-postgres")]
mod postgres {
    use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool, Postgres, Row};

    use super::{Arc, Database, Dialect, Outcome, Result, Settlement, Store, Transaction};

    impl Database for Postgres {}

    impl Dialect for Postgres {
        const BEGIN: &str = "begin";
        const SETTLES_FIRST: bool = false;

        fn store(pool: &PgPool) -> Result<Store> {
            // sqlx writes its URL without escaping, and panics on a host that is a socket's folder or an IPv6 address.
            let options = pool.connect_options();
            let located = match (options.get_socket(), options.get_host()) {
                (None, folder) if folder.starts_with('/') => (*options).clone().socket(folder),
                (None, address) if address.parse::<std::net::Ipv6Addr>().is_ok() => {
                    (*options).clone().host(&format!("[{address}]"))
                }
                _ => (*options).clone(),
            };
            let mut url = located.username("user").to_url_lossy();
            let _ = url.set_username(&options.get_username().replace('%', "%25"));
            // They can name the role, or the server behind a proxy.
            let startup = options.get_options().unwrap_or_default();
            let startup: String = startup.bytes().map(|byte| format!("%{byte:02x}")).collect();
            Store::open(&if startup.is_empty() { url.into() } else { format!("{url}&options={startup}") })
        }

        async fn settle(connection: &mut PgConnection, key: &str) -> sqlx::Result<bool> {
            select(connection, format!("oncehook.settle({})", literal(key))).await?.try_get(0)
        }

        async fn enqueue(connection: &mut PgConnection, arguments: [String; 4]) -> sqlx::Result<String> {
            select(connection, format!("oncehook.enqueue({})", arguments.map(|text| literal(&text)).join(", ")))
                .await?
                .try_get(0)
        }

        /// In one round trip. sqlx then rolls the empty chained transaction back, with the ping that it sends anyway.
        async fn commit(
            mut transaction: Transaction<'static, Self>,
            key: &str,
            settlement: &Settlement,
            _: Option<Arc<()>>,
        ) -> sqlx::Result<Outcome> {
            let (key, end) = (literal(key), settlement.end().map(|text| literal(&text)).join(", "));
            let text = format!(
                "insert into oncehook.settled values ({key}); select oncehook.end_job({end}); commit and chain"
            );
            match sqlx::Executor::fetch_all(&mut *transaction, sqlx::raw_sql(AssertSqlSafe(text))).await {
                Ok(rows) if rows.first().is_some_and(|row| row.get(0)) => Ok(Outcome::Ended),
                Err(sqlx::Error::Database(error)) if is_overtaken(&*error) => Ok(Outcome::Settled),
                committed => committed.map(|_| Outcome::Settled),
            }
        }
    }

    fn is_overtaken(error: &dyn sqlx::error::DatabaseError) -> bool {
        let place = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>().map(|at| (at.schema(), at.table()));
        error.is_unique_violation() && place == Some((Some("oncehook"), Some("settled")))
    }

    /// Without parameters: with them, sqlx takes two round trips, or names a statement that a pooler then loses.
    async fn select(connection: &mut PgConnection, call: String) -> sqlx::Result<sqlx::postgres::PgRow> {
        let rows = sqlx::Executor::fetch_all(connection, sqlx::raw_sql(AssertSqlSafe(format!("select {call}"))));
        rows.await?.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Plain words and hex need no escaping, whatever the session's settings.
    fn literal(text: &str) -> String {
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return format!("'{text}'");
        }
        format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text))
    }
}

#[cfg(feature = "sqlx-sqlite")]
mod sqlite {
    use sqlx::{Sqlite, SqliteConnection, SqlitePool};

    use super::{Arc, Database, Dialect, Outcome, Result, Settlement, Store, Transaction};

    impl Database for Sqlite {}

    impl Dialect for Sqlite {
        const BEGIN: &str = "begin immediate";
        const SETTLES_FIRST: bool = true;

        fn store(pool: &SqlitePool) -> Result<Store> {
            Store::in_apps_file(pool.connect_options().get_filename())
        }

        async fn settle(connection: &mut SqliteConnection, key: &str) -> sqlx::Result<bool> {
            let insert = sqlx::query("insert into oncehook_settled values (?1) on conflict do nothing").bind(key);
            Ok(insert.execute(connection).await?.rows_affected() == 1)
        }

        async fn commit(
            mut transaction: Transaction<'static, Self>,
            key: &str,
            _: &Settlement,
            ban: Option<Arc<()>>,
        ) -> sqlx::Result<Outcome> {
            // If the transaction has ended, this write would commit by itself, which the ban refuses.
            Self::settle(&mut transaction, key).await?;
            drop(ban);
            transaction.commit().await.map(|()| Outcome::Succeeded)
        }

        async fn enqueue(
            connection: &mut SqliteConnection,
            [task, json, mode, preview]: [String; 4],
        ) -> sqlx::Result<String> {
            let text = "insert into oncehook_jobs (key, queue, type, mode, preview, payload, ready_at, created_at)
                values (?1, ?2, ?3, ?4, nullif(?5, ''), ?6, ?7, ?7)";
            let key = format!("task_{}", crate::random::hex::<16>());
            let insert = sqlx::query(text).bind(&key).bind(crate::jobs::queue::task(&task)).bind(task).bind(mode);
            let insert = insert.bind(preview).bind(json.into_bytes()).bind(jiff::Timestamp::now().as_millisecond());
            insert.execute(connection).await.map(|_| key)
        }

        /// Some errors, such as a full disk, end a SQLite transaction, and each later write would commit by itself.
        async fn forbid_commits(connection: &mut SqliteConnection) -> sqlx::Result<Option<Arc<()>>> {
            let ban = Arc::new(());
            let watched = Arc::downgrade(&ban);
            connection.lock_handle().await?.set_commit_hook(move || watched.strong_count() == 0);
            Ok(Some(ban))
        }
    }
}
