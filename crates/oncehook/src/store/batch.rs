//! Group commit: whatever queued up during one transaction shares the next, and its one sync to disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use super::Store;
use super::gathering::{Gathering, LULL};
use crate::error::{Error, Result};

const MAX_WAITING: usize = 8192;
const MAX_WAITING_BYTES: usize = 64 << 20;
const MAX_BATCH: usize = 512;
/// A smaller batch does better to wait for the one ahead, and grow.
const WORTH_OVERLAPPING: usize = 32;

pub(crate) struct Batcher<I, O> {
    line: Arc<Mutex<Line<I, O>>>,
    bell: Arc<Notify>,
    bytes: Arc<Semaphore>,
}

/// Not a channel, which would wake the store's thread for every item.
struct Line<I, O> {
    waiting: VecDeque<Waiting<I, O>>,
    /// The length at which there is something to do.
    ring_at: usize,
    closed: bool,
}

struct Waiting<I, O> {
    item: Arc<I>,
    since: Instant,
    answer: oneshot::Sender<Result<O>>,
    _bytes: OwnedSemaphorePermit,
}

impl<I: Send + Sync + 'static, O: Send + 'static> Batcher<I, O> {
    /// `commit` gives one result for each item. Items that have waited longer than `shelf_life` are dropped.
    /// Up to `at_once` batches are under way together; with one, items are committed in order.
    pub fn new<F>(
        store: &Store,
        shelf_life: Duration,
        at_once: usize,
        commit: impl Fn(Vec<Arc<I>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<O>>> + Send,
    {
        let line = Arc::new(Mutex::new(Line { waiting: VecDeque::new(), ring_at: 1, closed: false }));
        let bell = Arc::new(Notify::new());
        let batcher = Self { line: line.clone(), bell: bell.clone(), bytes: Semaphore::new(MAX_WAITING_BYTES).into() };
        store.spawn(async move {
            let (mut running, mut gathering) = (FuturesUnordered::new(), Gathering::new(Instant::now()));
            loop {
                let wanted = match running.len() {
                    0 => gathering.wanted(Instant::now()),
                    batches if batches < at_once => WORTH_OVERLAPPING,
                    _ => usize::MAX,
                };
                let gathered = {
                    let mut line = line.lock();
                    let items = line.waiting.len().min(MAX_BATCH);
                    if items >= wanted {
                        gathering.started(items, Instant::now());
                        running.push(answer_all(line.waiting.drain(..items).collect(), shelf_life, &commit));
                        continue;
                    }
                    let idle = items == 0 && running.is_empty();
                    if idle && line.closed {
                        return;
                    }
                    line.ring_at = if idle { 1 } else { wanted };
                    line.waiting.front().filter(|_| running.is_empty()).map(|first| (items, first.since))
                };
                let lull = gathered.map(|gathered| tokio::time::sleep(LULL).map(move |()| gathered));
                tokio::select! {
                    Some(()) = running.next() => {}
                    () = bell.notified() => {}
                    Some((before, since)) = OptionFuture::from(lull) => {
                        gathering.waited(line.lock().waiting.len() > before, since.elapsed());
                    }
                }
            }
        });
        batcher
    }

    /// Queues the item at once, or refuses it if the queue is full. It is committed even if the result is not awaited.
    pub fn submit(&self, item: I, bytes: usize) -> impl Future<Output = Result<O>> + use<I, O> {
        let (answer, answered) = oneshot::channel();
        if let Ok(_bytes) = self.bytes.clone().try_acquire_many_owned(bytes.min(MAX_WAITING_BYTES) as u32) {
            let one = Waiting { item: Arc::new(item), since: Instant::now(), answer, _bytes };
            if self.line.lock().join(one) {
                self.bell.notify_one();
            }
        }
        async { answered.await.unwrap_or_else(|_| Err(Error::unavailable("it is too far behind"))) }
    }
}

impl<I, O> Drop for Batcher<I, O> {
    fn drop(&mut self) {
        self.line.lock().closed = true;
        self.bell.notify_one();
    }
}

impl<I, O> Line<I, O> {
    /// Says whether to ring. A full line drops the item.
    fn join(&mut self, one: Waiting<I, O>) -> bool {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(one);
        }
        self.waiting.len() == self.ring_at
    }
}

async fn answer_all<I, O, F>(mut batch: Vec<Waiting<I, O>>, shelf_life: Duration, commit: impl Fn(Vec<Arc<I>>) -> F)
where
    F: Future<Output = Result<Vec<O>>>,
{
    let now = Instant::now();
    batch.retain(|one| now - one.since < shelf_life);
    if batch.is_empty() {
        return;
    }
    match commit(batch.iter().map(|one| one.item.clone()).collect()).await {
        Ok(results) => batch.into_iter().zip(results).for_each(|(one, result)| one.answer(Ok(result))),
        // One bad row must not fail its neighbours.
        Err(Error::Data(_)) if batch.len() > 1 => {
            for one in batch {
                let result = commit(vec![one.item.clone()]).await;
                one.answer(result.map(|mut results| results.remove(0)));
            }
        }
        Err(error) => batch.into_iter().for_each(|one| one.answer(Err(error.clone()))),
    }
}

impl<I, O> Waiting<I, O> {
    fn answer(self, result: Result<O>) {
        let _ = self.answer.send(result);
    }
}
