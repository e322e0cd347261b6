//! Results that JavaScript collects many at a time, since a native promise for each costs its thread dearly.

use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::{PromiseRaw, ToNapiValue, spawn};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Outbox<T> {
    /// By ticket.
    results: Mutex<Vec<(u32, T)>>,
    filled: Notify,
}

impl<T: ToNapiValue + Send + 'static> Outbox<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { results: Mutex::default(), filled: Notify::new() })
    }

    pub fn run(self: Arc<Self>, ticket: u32, work: impl Future<Output = T> + Send + 'static) {
        spawn(async move {
            let result = work.await;
            self.results.lock().push((ticket, result));
            self.filled.notify_one();
        });
    }

    /// Waits for a result, and gives all that there are by the time that JavaScript takes them.
    pub fn collect(self: Arc<Self>, env: &Env) -> napi::Result<PromiseRaw<'_, Vec<(u32, T)>>> {
        let filled = async move {
            while self.results.lock().is_empty() {
                self.filled.notified().await;
            }
            Ok(self)
        };
        env.spawn_future_with_callback(filled, |_, outbox| Ok(std::mem::take(&mut *outbox.results.lock())))
    }
}
