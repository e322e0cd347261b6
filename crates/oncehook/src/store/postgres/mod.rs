//! Postgres. Nothing needs to outlive a transaction (no session setting, session lock or `LISTEN`), so a
//! transaction-mode pooler needs no setting.

mod connection;
mod direct;
mod pool;
mod query;
mod tls;
mod url;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join};
use tokio::runtime::Handle;

use self::pool::Pool;
use self::writing::Writing;
use super::sql::{Row, Statement, Transaction, decode};
use super::{Driver, TIME_LIMIT, within};
use crate::error::{Error, Result, describe};

const WRITERS: usize = 4;
const READERS: usize = 6;
/// How long a connection that was idle may take to answer before it counts as lost.
const REUSE_PATIENCE: Duration = Duration::from_millis(1500);

const BEGIN: &str = "begin isolation level read committed";

/// - The idle timeout frees the lock that a frozen instance holds, before others give up on it.
/// - Every statement has an index to use, and a young table's statistics would suggest otherwise.
/// - A 200 must be durable even where the server's default is not.
const SETTINGS: &str = "select (extract(epoch from clock_timestamp()) * 1000)::bigint,
        set_config('idle_in_transaction_session_timeout', '3s', true),
        set_config('statement_timeout', '15s', true),
        set_config('enable_seqscan', 'off', true),
        set_config('jit', 'off', true),
        case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end";

pub(super) struct Postgres {
    /// Apart, so that slow reads never hold up receiving.
    writers: Arc<Pool>,
    readers: Arc<Pool>,
}

impl Postgres {
    /// `address` is the URL after its scheme.
    pub fn new(address: &str, runtime: Handle) -> Result<Self> {
        let server = Arc::new(url::Server::parse(address)?);
        Ok(Self {
            writers: Pool::new(server.clone(), WRITERS, runtime.clone()),
            readers: Pool::new(server, READERS, runtime),
        })
    }

    async fn ask_reader(&self, statement: Statement<'_>, scans: bool) -> Result<Vec<Row>> {
        loop {
            let client = self.readers.get().await?;
            let rows = if scans { query::scan(&client, statement).await } else { query::run(&client, statement).await };
            match rows {
                Err(Error::Unavailable(_)) if client.reused => self.readers.forget_idle(),
                rows => return rows.inspect(|_| client.keep()),
            }
        }
    }
}

impl Driver for Postgres {
    fn begin(&self) -> BoxFuture<'_, Result<Arc<dyn Transaction>>> {
        Box::pin(async {
            loop {
                let client = self.writers.get().await?;
                let patience = if client.reused { REUSE_PATIENCE } else { TIME_LIMIT };
                let begin = try_join(client.script(BEGIN), query::run(&client, Statement::plain(SETTINGS)));
                let ((), answer) = match within(patience, begin).await {
                    Err(_) if client.reused => {
                        self.writers.forget_idle();
                        continue;
                    }
                    answer => answer?,
                };
                let began_ms = decode(answer)?.pop();
                let began_ms = began_ms.ok_or_else(|| Error::unavailable("Postgres did not tell the time"))?;
                return Ok(Arc::new(Writing::new(client, began_ms)) as _);
            }
        })
    }

    fn read<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(within(TIME_LIMIT, self.ask_reader(statement, false)))
    }

    fn scan<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(within(TIME_LIMIT, self.ask_reader(statement, true)))
    }

    /// One inserts its events while the other holds the lock.
    fn batches_at_once(&self) -> usize {
        2
    }

    fn installed_query(&self) -> &'static str {
        // Not `to_regclass`, whose cache can miss a table that was made while this transaction waited for the lock.
        "select 1 from pg_catalog.pg_tables where schemaname = 'oncehook' and tablename = 'meta'"
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("1.sql")]
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let code = error.code().map_or("", |code| code.code());
        match code.get(..2) {
            // P0 is a trigger's refusal.
            Some("22" | "23" | "54" | "P0") => Self::data(error),
            // A wrong password, no such database, or a missing right.
            _ if code.starts_with("28") || code == "3D000" || code == "42501" => {
                Self::Setup(format!("Postgres refused ({}): check the database URL and its role", describe(&error)))
            }
            _ => Self::unavailable(error),
        }
    }
}
