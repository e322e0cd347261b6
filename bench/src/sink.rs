//! The app behind a gateway: it reads each delivery, counts it and answers 200.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use axum::body::Bytes;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

pub struct Sink {
    pub url: String,
    delivered: Arc<AtomicU64>,
    held: watch::Sender<bool>,
    _runtime: Runtime,
}

impl Sink {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}/", listener.local_addr()?);
        let (delivered, (held, mut gate)) = (Arc::new(AtomicU64::new(0)), watch::channel(false));
        let count = delivered.clone();
        let take = move |_: Bytes| async move {
            if gate.wait_for(|held| !held).await.is_ok() {
                count.fetch_add(1, Relaxed);
            }
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Ok(Self { url, delivered, held, _runtime: runtime })
    }

    /// While it is held it answers nothing, so a backlog grows.
    pub fn hold(&self, held: bool) {
        self.held.send_replace(held);
    }

    pub fn delivered(&self) -> u64 {
        self.delivered.load(Relaxed)
    }
}
