//! Postgres. Nothing outlives a transaction (no named statement, session setting or session lock), so a
//! transaction-mode pooler needs no setting.

mod pool;
mod query;
mod tls;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_postgres::SimpleQueryMessage;

use self::pool::{Pool, Pooled};
use super::sql::{Row, Statement, Transaction, decode};
use super::{Driver, TIME_LIMIT, Value, within};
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

/// The key is "oncehook" in ASCII.
const LOCK: &str = "select pg_advisory_xact_lock(8029464472843153259)";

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
                return Ok(Arc::new(Writing { client, began_ms }) as _);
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

/// Unless it commits, its connection is closed, which rolls back.
struct Writing {
    client: Pooled,
    began_ms: i64,
}

impl Transaction for Writing {
    fn began_ms(&self) -> i64 {
        self.began_ms
    }

    fn run<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        query::run(&self.client, statement).boxed()
    }

    fn insert_new<'a>(
        &'a self,
        statement: Statement<'a>,
        key: [&'a str; 2],
    ) -> BoxFuture<'a, Result<Vec<Option<i64>>>> {
        Box::pin(async move {
            let text = format!("{} returning {}, {}, seq", statement.text, key[0], key[1]);
            let inserted = decode::<(String, String, i64)>(self.run(Statement { text: &text, ..statement }).await?)?;
            let mut seqs: HashMap<_, _> = inserted.iter().map(|(a, b, seq)| ((&**a, &**b), *seq)).collect();
            let rows = statement.values.chunks(statement.width.unwrap_or(1));
            let seq = |row: &'a [Value<'a>]| match row {
                [Value::Text(Some(a)), Value::Text(Some(b)), ..] => seqs.remove(&(&**a, &**b)),
                _ => None,
            };
            Ok(rows.map(seq).collect())
        })
    }

    fn script<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(self.client.batch_execute(text).await?) })
    }

    fn lock(&self) -> BoxFuture<'_, Result<()>> {
        self.script(LOCK)
    }

    fn commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.script("commit").await.inspect(|()| self.client.keep()) })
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
