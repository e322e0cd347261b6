//! Group commit: whatever queued up during one transaction shares the next, and its one sync to disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Store;
use crate::error::{Error, Result};

const MAX_WAITING: usize = 8192;
const MAX_WAITING_BYTES: usize = 64 << 20;
const MAX_BATCH: usize = 512;
/// A smaller batch does better to wait for the one ahead, and grow.
const WORTH_OVERLAPPING: usize = 32;

const MAX_GATHERED: usize = 16;
const MAX_GATHERING: Duration = Duration::from_millis(8);

/// How many items to gather before a commit: one, unless they keep coming in company.
///
/// Where something else sets the pace, such as the app's pool, items trickle in and each would pay for a transaction of
/// its own, with processor time that the app needs. The number creeps up while batches fill, and halves when one does not.
#[derive(Default)]
struct Gathering {
    sixteenths: usize,
}

impl Gathering {
    fn wanted(&self) -> usize {
        1 + self.sixteenths / 16
    }

    fn started(&mut self, items: usize) {
        self.sixteenths = (self.sixteenths + usize::from(items > 1)).min((MAX_GATHERED - 1) * 16);
    }

    fn gave_up(&mut self, items: usize) {
        self.sixteenths = (items - 1) * 8;
    }
}

pub(crate) struct Batcher<I, O> {
    queue: mpsc::Sender<Waiting<I, O>>,
    bytes: Arc<Semaphore>,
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
        let (queue, mut waiting) = mpsc::channel::<Waiting<I, O>>(MAX_WAITING);
        store.spawn(async move {
            let (mut batch, mut running) = (Vec::<Waiting<I, O>>::new(), FuturesUnordered::new());
            let mut gathering = Gathering::default();
            loop {
                let room = running.len() < at_once;
                let wanted = if running.is_empty() { gathering.wanted() } else { WORTH_OVERLAPPING };
                if room && batch.len() >= wanted {
                    batch.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(MAX_BATCH - batch.len()));
                    gathering.started(batch.len());
                    running.push(answer_all(std::mem::take(&mut batch), shelf_life, &commit));
                    continue;
                }
                let space = MAX_BATCH - batch.len();
                let oldest = batch.first().filter(|_| running.is_empty()).map(|first| first.since);
                let patience = oldest.map(|since| tokio::time::sleep_until((since + MAX_GATHERING).into()));
                tokio::select! {
                    Some(()) = running.next() => {}
                    1.. = waiting.recv_many(&mut batch, space), if room => {}
                    Some(()) = OptionFuture::from(patience) => gathering.gave_up(batch.len()),
                    else => return,
                }
            }
        });
        Self { queue, bytes: Arc::new(Semaphore::new(MAX_WAITING_BYTES)) }
    }

    /// Queues the item at once, or refuses it if the queue is full. It is committed even if the result is not awaited.
    pub fn submit(&self, item: I, bytes: usize) -> impl Future<Output = Result<O>> + use<I, O> {
        let (answer, answered) = oneshot::channel();
        if let Ok(_bytes) = self.bytes.clone().try_acquire_many_owned(bytes.min(MAX_WAITING_BYTES) as u32) {
            let _ = self.queue.try_send(Waiting { item: Arc::new(item), since: Instant::now(), answer, _bytes });
        }
        async { answered.await.unwrap_or_else(|_| Err(Error::unavailable("it is too far behind"))) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_company_is_waited_for() {
        let mut gathering = Gathering::default();
        (0..1000).for_each(|_| gathering.started(1));
        assert_eq!(gathering.wanted(), 1);
        (0..1000).for_each(|_| gathering.started(40));
        assert_eq!(gathering.wanted(), MAX_GATHERED);
        for items in (1..MAX_GATHERED).rev() {
            gathering.gave_up(items);
            assert!(gathering.wanted() <= items, "{items} would wait again");
        }
    }
}
