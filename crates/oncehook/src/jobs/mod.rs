//! Durable jobs: deliveries, handlers' attempts, notices and tasks.

mod claim;
mod finish;
mod insert;
mod job;
mod log;
pub(crate) mod queue;
mod replay;
mod replay_failed;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::claim::Handling;
use self::finish::Endings;
pub(crate) use self::insert::{NewJob, insert_jobs, job_key};
use self::job::Held;
pub(crate) use self::job::MAX_RUN;
pub use self::job::{Job, Outcome, Work};
pub use self::log::{JobFilter, JobRecord};
pub(crate) use self::log::{Owed, STATUS};
pub(crate) use self::queue::{Queue, Retry, Route};
pub use self::replay_failed::{ReplayFilter, Replayed};
use crate::clock::millis;
use crate::error::Result;
use crate::store::Store;

/// The queues that an engine runs, and the leases that it holds.
pub(crate) struct Jobs {
    lanes: HashMap<String, (Arc<Queue>, Lane)>,
    /// The queues of the app's own handlers, notices and tasks.
    pub own: Lane,
    /// By job and token.
    held: Mutex<HashMap<(i64, i64), Held>>,
    endings: Arc<Endings>,
    /// A key that a handler saw settled was found here too, so the app's pool is on this database.
    sees_settlements: AtomicBool,
}

/// Queues that one loop serves.
#[derive(Clone)]
pub(crate) struct Lane {
    queues: Arc<[Arc<Queue>]>,
    wake: Arc<Notify>,
}

impl Lane {
    fn new(queues: impl Iterator<Item = Arc<Queue>>) -> Self {
        Self { queues: queues.collect(), wake: Arc::default() }
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Returns once this process may have made a job due.
    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

impl Jobs {
    pub fn new(store: &Store, queues: Vec<Queue>) -> Self {
        let queues: Vec<_> = queues.into_iter().map(Arc::new).collect();
        let own = Lane::new(queues.iter().filter(|queue| !queue::is_destination(&queue.name)).cloned());
        let lane = |queue: Arc<Queue>| {
            let alone = queue::is_destination(&queue.name).then(|| Lane::new([queue.clone()].into_iter()));
            (queue.name.clone(), (queue, alone.unwrap_or_else(|| own.clone())))
        };
        Self {
            lanes: queues.into_iter().map(lane).collect(),
            own,
            held: Mutex::default(),
            endings: Endings::new(store),
            sees_settlements: AtomicBool::new(false),
        }
    }

    #[cfg(feature = "deliveries")]
    pub fn lane(&self, queue: &str) -> Lane {
        self.lanes[queue].1.clone()
    }

    pub fn lease_ms(&self, queue: &str) -> i64 {
        millis(self.lanes[queue].0.lease)
    }

    pub fn shortest_lease(&self) -> Duration {
        self.lanes.values().map(|(queue, _)| queue.lease).min().unwrap_or(Duration::from_secs(3600))
    }

    /// Call it after the commit that made jobs of these queues due.
    pub fn wake<'a>(&self, queues: impl IntoIterator<Item = &'a str>) {
        queues.into_iter().filter_map(|queue| self.lanes.get(queue)).for_each(|(_, lane)| lane.wake());
    }

    /// Returns once every job that has ended is recorded.
    pub async fn flush(&self) -> Result<()> {
        self.endings.record(None).await.map(drop)
    }
}
