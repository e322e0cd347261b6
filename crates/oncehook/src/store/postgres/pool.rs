//! A pool whose connections are kept only on request, so that one in an unknown state is never used again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio_postgres::Client;

use super::url::Server;
use crate::error::{Error, Obstacle, Result};
use crate::store::clock::system_ms;
use crate::store::{IDLE_MS, within};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_IDLE_EVERY: Duration = Duration::from_secs(5);
/// How long the pool stays smaller after the server has refused it another connection.
const SHRINK_FOR: Duration = Duration::from_secs(10);
/// How soon to ask again if the server refuses even a first one.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    server: Server,
    places: Arc<Semaphore>,
    /// With wall-clock times, since a monotonic clock may stand still while the process is frozen.
    idle: Mutex<Vec<(Connection, i64)>>,
    /// Each open connection holds a clone, which counts them.
    open: Arc<()>,
    runtime: Handle,
}

struct Connection {
    client: Client,
    socket: AbortHandle,
    _counted: Arc<()>,
}

pub(super) struct Pooled {
    connection: Option<Connection>,
    /// It has been waiting in the pool, where it may have been cut off without a word.
    pub was_idle: bool,
    /// Set it once the connection is outside any transaction, and has no statement under way.
    pub reusable: bool,
    pool: Arc<Pool>,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(server: Server, size: usize, runtime: Handle) -> Arc<Self> {
        let (places, (idle, open)) = (Arc::new(Semaphore::new(size)), Default::default());
        let pool = Arc::new(Self { server, places, idle, open, runtime });
        let weak = Arc::downgrade(&pool);
        pool.runtime.spawn(async move {
            while weak.upgrade().map(|pool| pool.close_old()).is_some() {
                tokio::time::sleep(CLOSE_IDLE_EVERY).await;
            }
        });
        pool
    }

    pub async fn get(self: &Arc<Self>) -> Result<Pooled> {
        loop {
            let place = self.places.clone().acquire_owned().await.map_err(Error::unavailable)?;
            self.close_old();
            let idle = self.idle.lock().pop();
            let (was_idle, connection) = match idle {
                Some((connection, _)) => (true, Ok(connection)),
                None => (false, self.connect().await),
            };
            match connection {
                Err(error) if matches!(error.obstacle(), Some(Obstacle::Crowded(_))) => {
                    if Arc::strong_count(&self.open) > 1 {
                        // Callers then wait for one of the connections that there are.
                        self.runtime.spawn(async { (tokio::time::sleep(SHRINK_FOR).await, drop(place)) });
                    } else {
                        tracing::warn!("waiting for a connection: {error}");
                        tokio::time::sleep(ASK_AGAIN_AFTER).await;
                    }
                }
                connection => {
                    let (connection, pool) = (Some(connection?), self.clone());
                    return Ok(Pooled { connection, was_idle, reusable: false, pool, _place: place });
                }
            }
        }
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    /// They take up the database's places, and a NAT may have dropped them.
    fn close_old(&self) {
        let now_ms = system_ms();
        self.idle.lock().retain(|(idle, since)| !idle.client.is_closed() && (0..IDLE_MS).contains(&(now_ms - since)));
    }

    /// On the store's runtime, which outlives the caller's. A connection that comes too late for its caller is kept,
    /// or a database that is slow to reach would never be.
    async fn connect(self: &Arc<Self>) -> Result<Connection> {
        let (pool, (send, receive)) = (self.clone(), tokio::sync::oneshot::channel());
        self.runtime.spawn(async move {
            let connected = within(CONNECT_TIMEOUT, async {
                let (client, socket) = pool.server.config.connect(pool.server.tls.clone()).await?;
                Ok(Connection { client, socket: tokio::spawn(socket).abort_handle(), _counted: pool.open.clone() })
            });
            if let Err(Ok(connection)) = send.send(connected.await) {
                let mut idle = pool.idle.lock();
                let first = idle.is_empty().then(|| (connection, system_ms()));
                idle.extend(first);
            }
        });
        receive.await.map_err(Error::unavailable)?
    }
}

impl Pooled {
    /// Whether this failure of its first statement may only mean that the connection died in the pool. If so, the other
    /// idle ones are closed too.
    pub fn was_lost_while_idle<T>(&self, result: &Result<T>) -> bool {
        let lost = self.was_idle && matches!(result, Err(error @ Error::Unavailable(_)) if error.obstacle().is_none());
        if lost {
            self.pool.close_idle();
        }
        lost
    }
}

impl std::ops::Deref for Pooled {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.connection.as_ref().expect("taken only by `drop`").client
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| self.reusable) {
            self.pool.idle.lock().push((connection, system_ms()));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Left alone, the task would wait for the answer to a stalled statement.
        self.socket.abort();
    }
}
