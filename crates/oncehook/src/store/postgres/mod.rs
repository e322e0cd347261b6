//! Postgres. Nothing outlives a transaction (no named statement, session setting or session lock), so a
//! transaction-mode pooler needs no setting.

mod pool;
mod query;
mod tls;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_postgres::SimpleQueryMessage;

use self::pool::Pool;
use self::writing::Writing;
use super::sql::{Row, Statement, Transaction};
use super::{Driver, TIME_LIMIT, within};
use crate::error::{Error, Result, describe};

const WRITERS: usize = 4;
const READERS: usize = 6;
/// How long a connection that was idle may take to answer before it counts as lost.
const REUSE_PATIENCE: Duration = Duration::from_millis(1500);

/// - The idle timeout frees the lock that a frozen instance holds, before others give up on it.
/// - Every statement has an index to use, and a young table's statistics would suggest otherwise.
/// - A 200 must be durable even where the server's default is not.
const BEGIN: &str = "begin isolation level read committed;
    select (extract(epoch from clock_timestamp()) * 1000)::bigint,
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
        let server = Arc::new(tls::Server::parse(address)?);
        Ok(Self {
            writers: Pool::new(server.clone(), WRITERS, runtime.clone()),
            readers: Pool::new(server, READERS, runtime),
        })
    }
}

impl Driver for Postgres {
    fn begin(&self) -> BoxFuture<'_, Result<Arc<dyn Transaction>>> {
        Box::pin(async {
            loop {
                let client = self.writers.get().await?;
                let patience = if client.reused { REUSE_PATIENCE } else { TIME_LIMIT };
                let answer = match within(patience, async { Ok(client.simple_query(BEGIN).await?) }).await {
                    Err(_) if client.reused => {
                        self.writers.forget_idle();
                        continue;
                    }
                    answer => answer?,
                };
                let began_ms = answer.iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                    _ => None,
                });
                let began_ms = began_ms.ok_or_else(|| Error::unavailable("Postgres did not tell the time"))?;
                return Ok(Arc::new(Writing::new(client, began_ms)) as _);
            }
        })
    }

    fn read<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(within(TIME_LIMIT, async move {
            loop {
                let client = self.readers.get().await?;
                match query::run(&client, statement).await {
                    Err(Error::Unavailable(_)) if client.reused => self.readers.forget_idle(),
                    rows => return rows.inspect(|_| client.keep()),
                }
            }
        }))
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
