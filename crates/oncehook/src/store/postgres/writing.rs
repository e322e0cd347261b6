//! A write transaction that sends statements ahead of their answers, since each round trip is time under the lock.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join, ready, try_join_all};
use parking_lot::Mutex;

use super::pool::Pooled;
use super::query;
use crate::error::Result;
use crate::store::Value;
use crate::store::sql::{OwnedStatement, Row, Statement, Transaction, decode};

/// The key is "oncehook" in ASCII.
const LOCK: &str = "select from pg_advisory_xact_lock(8029464472843153259)";

/// Alone, `commit` would roll an aborted transaction back and report no error.
const COMMIT: &str = "select; commit";

/// Unless it commits, its connection is closed, which rolls back.
pub(super) struct Writing {
    client: Arc<Pooled>,
    began_ms: i64,
    unanswered: Mutex<Vec<BoxFuture<'static, Result<()>>>>,
}

impl Writing {
    pub fn new(client: Pooled, began_ms: i64) -> Self {
        Self { client: Arc::new(client), began_ms, unanswered: Mutex::default() }
    }

    /// An earlier statement's error comes first: it is the cause of any later one.
    async fn ask<T>(&self, statement: impl Future<Output = Result<T>>) -> Result<T> {
        let earlier = std::mem::take(&mut *self.unanswered.lock());
        let (earlier, answer) = join(try_join_all(earlier), statement).await;
        earlier.and(answer)
    }
}

impl Transaction for Writing {
    fn began_ms(&self) -> i64 {
        self.began_ms
    }

    fn run<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        self.ask(query::run(&self.client, statement)).boxed()
    }

    fn execute<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<()>> {
        let (client, statement) = (self.client.clone(), OwnedStatement::new(statement));
        let mut running = async move { query::run(&client, statement.get()).await.map(drop) }.boxed();
        // The first poll sends it. Its answer is left to the next call that waits.
        let answer = (&mut running).now_or_never();
        self.unanswered.lock().extend(answer.is_none().then_some(running));
        ready(answer.unwrap_or(Ok(()))).boxed()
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
        self.ask(self.client.script(text)).boxed()
    }

    fn lock(&self) -> BoxFuture<'_, Result<()>> {
        self.execute(Statement::plain(LOCK))
    }

    fn commit(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.script(COMMIT).await.inspect(|()| self.client.keep()) })
    }
}
