//! A pool whose connections are kept only on request, so that one in an unknown state is never used again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::Connection;
use super::url::Server;
use crate::error::{Error, Result};
use crate::store::within;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A NAT or a frozen serverless instance drops idle connections without a word.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub(super) struct Pool {
    server: Arc<Server>,
    places: Arc<Semaphore>,
    /// Wall-clock times, since a monotonic clock may stand still while the process is frozen.
    idle: Mutex<Vec<(Connection, SystemTime)>>,
    runtime: Handle,
}

pub(super) struct Pooled {
    connection: Option<Connection>,
    pub reused: bool,
    kept: AtomicBool,
    pool: Arc<Pool>,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(server: Arc<Server>, size: usize, runtime: Handle) -> Arc<Self> {
        Arc::new(Self { server, places: Arc::new(Semaphore::new(size)), idle: Mutex::default(), runtime })
    }

    pub async fn get(self: &Arc<Self>) -> Result<Pooled> {
        let _place = self.places.clone().acquire_owned().await.map_err(Error::unavailable)?;
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|(idle, since)| !idle.is_closed() && since.elapsed().is_ok_and(|age| age < MAX_IDLE));
            idle.pop()
        };
        let reused = idle.is_some();
        let connection = match idle {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        Ok(Pooled { connection: Some(connection), reused, kept: false.into(), pool: self.clone(), _place })
    }

    /// When one idle connection turns out to be lost, the others are too.
    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    /// On the store's runtime, which outlives the caller's.
    async fn connect(&self) -> Result<Connection> {
        let server = self.server.clone();
        let connecting = self.runtime.spawn(within(CONNECT_TIMEOUT, async move { Connection::open(&server).await }));
        connecting.await.map_err(Error::unavailable)?
    }
}

impl Pooled {
    /// Says that the connection is outside any transaction, and may serve again.
    pub fn keep(&self) {
        self.kept.store(true, Relaxed);
    }
}

impl std::ops::Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("taken only by `drop`")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| self.kept.load(Relaxed)) {
            self.pool.idle.lock().push((connection, SystemTime::now()));
        }
    }
}
