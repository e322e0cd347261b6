//! One connection. If no pooler shares its server process, it prepares the statements that it runs often.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::try_join;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use super::direct::is_direct;
use super::url::Server;
use crate::error::Result;

/// A plan suits the size that its tables had, and a burst outgrows that long before Postgres takes new statistics.
const PLAN_LIFE: Duration = Duration::from_secs(2);

pub(super) type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

pub(super) struct Connection {
    client: Client,
    socket: AbortHandle,
    /// `None` behind a pooler, where a named statement would be lost, or taken for another client's.
    recent: Option<Mutex<Recent>>,
}

struct Recent {
    since: Instant,
    /// By text and parameter types. One that has run only once is not prepared yet.
    statements: HashMap<(String, Vec<Type>), Option<Statement>>,
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self> {
        let (client, socket) = server.config.connect(server.tls.clone()).await?;
        let mut connection = Self { client, socket: tokio::spawn(socket).abort_handle(), recent: None };
        if is_direct(&connection.client).await? {
            connection.recent = Some(Mutex::new(Recent { since: Instant::now(), statements: HashMap::new() }));
        }
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs statements without parameters. The first poll sends them.
    pub async fn script(&self, text: &str) -> Result<()> {
        Ok(self.client.batch_execute(text).await?)
    }

    /// Runs a statement in one round trip. The first poll sends it.
    pub async fn query(&self, text: String, parameters: Vec<Parameter<'_>>) -> Result<Vec<Row>> {
        let Some(recent) = &self.recent else { return self.query_once(&text, parameters).await };
        let key = (text, parameters.iter().map(|(_, kind)| kind.clone()).collect::<Vec<_>>());
        let known = recent.lock().get(&key);
        let (rows, prepared) = match known {
            Some(Some(prepared)) => {
                let rows = self.client.query_raw(&prepared, parameters.into_iter().map(|(value, _)| value)).await?;
                return Ok(rows.try_collect().await?);
            }
            Some(None) => {
                let prepare = async { Ok(Some(self.client.prepare_typed(&key.0, &key.1).await?)) };
                try_join(self.query_once(&key.0, parameters), prepare).await?
            }
            None => (self.query_once(&key.0, parameters).await?, None),
        };
        recent.lock().statements.insert(key, prepared);
        Ok(rows)
    }

    /// Like [`query`](Self::query), but always with a plan for these very parameters.
    pub async fn query_once(&self, text: &str, parameters: Vec<Parameter<'_>>) -> Result<Vec<Row>> {
        // Read whole, since rows that nobody takes hold up every later answer.
        Ok(self.client.query_typed_raw(text, parameters).await?.try_collect().await?)
    }
}

impl Recent {
    fn get(&mut self, key: &(String, Vec<Type>)) -> Option<Option<Statement>> {
        if self.since.elapsed() > PLAN_LIFE {
            self.statements.clear();
            self.since = Instant::now();
        }
        self.statements.get(key).cloned()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Left alone, the task would wait for the answer to a stalled statement.
        self.socket.abort();
    }
}
