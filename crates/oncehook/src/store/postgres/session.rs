//! Sends a write's statements together, without waiting for the answer to any of them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join, join_all, try_join};
use tokio_postgres::SimpleQueryMessage;

use super::pool::{Pool, Pooled};
use super::query;
use crate::error::Result;
use crate::store::clock::system_ms;
use crate::store::{PATIENCE, Rows, Session, Skew, Statement, TIME_LIMIT, millis, within};

/// How long a connection that was idle may take to answer before it counts as lost.
const REUSE_PATIENCE: Duration = Duration::from_millis(1500);

/// The functions set the transaction up, and tell the time.
const BEGIN_READING: &str = "begin isolation level read committed; select oncehook.reading()";

fn begin_writing(wait: Duration) -> String {
    format!("begin isolation level read committed; select oncehook.writing({})", millis(wait.min(PATIENCE)).max(1))
}

pub(super) struct Writer {
    pool: Arc<Pool>,
    skew: Arc<Skew>,
    /// It is kept from the first read to the commit.
    client: Option<Pooled>,
    locks: Option<(Vec<Statement>, Duration)>,
    in_transaction: bool,
}

impl Writer {
    pub fn new(pool: Arc<Pool>, skew: Arc<Skew>) -> Self {
        Self { pool, skew, client: None, locks: None, in_transaction: false }
    }

    /// Runs `begin` unless a transaction is open, then the statements, and then perhaps the commit.
    async fn send(&mut self, begin: &str, statements: &[Statement], commit: bool) -> Result<Vec<Rows>> {
        loop {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => self.pool.get().await?,
            };
            client.reusable = false;
            let patience = if client.was_idle { REUSE_PATIENCE } else { TIME_LIMIT };
            let begun = within(patience, async {
                if !self.in_transaction {
                    let asked_ms = system_ms();
                    told_time(client.simple_query(begin).await?).inspect(|ms| self.skew.correct(asked_ms, *ms));
                }
                Ok(())
            });
            // Each is sent when it is first polled, so all go in this order.
            let answers = join_all(statements.iter().map(|statement| query::run(&client, statement)));
            let ended = async { if commit { client.batch_execute("commit").await } else { Ok(()) } };
            let sent = try_join(begun, async { Ok(join(answers, ended).await) }).await;
            if client.was_lost_while_idle(&sent) {
                continue;
            }
            let ((), (answers, ended)) = sent?;
            // After an error, `commit` rolls back and reports none, and the later statements only echo the first.
            let rows = answers.into_iter().collect::<Result<Vec<_>>>().and_then(|rows| Ok(ended.map(|()| rows)?));
            client.reusable = commit && rows.as_ref().err().is_none_or(|error| error.is_conflict());
            client.was_idle = false;
            (self.client, self.in_transaction) = (Some(client), !commit);
            return rows;
        }
    }
}

impl Session for Writer {
    fn lock_first(&mut self, locks: Vec<Statement>, wait: Duration) {
        self.locks = (!locks.is_empty()).then_some((locks, wait));
    }

    fn read(&mut self, statements: Vec<Statement>) -> BoxFuture<'_, Result<Vec<Rows>>> {
        Box::pin(async move {
            let Some((mut all, wait)) = self.locks.take() else {
                return self.send(BEGIN_READING, &statements, !self.in_transaction).await;
            };
            let locks = all.len();
            all.extend(statements);
            Ok(self.send(&begin_writing(wait), &all, false).await?.split_off(locks))
        })
    }

    fn commit(&mut self, statements: Vec<Statement>) -> BoxFuture<'_, Result<Vec<Rows>>> {
        Box::pin(async move {
            if statements.is_empty() && !self.in_transaction {
                return Ok(Vec::new());
            }
            self.send(&begin_writing(PATIENCE), &statements, true).await
        })
    }
}

fn told_time(answer: Vec<SimpleQueryMessage>) -> Option<i64> {
    answer
        .iter()
        .find_map(|message| if let SimpleQueryMessage::Row(row) = message { row.get(0)?.parse().ok() } else { None })
}
