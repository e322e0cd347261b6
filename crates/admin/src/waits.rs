//! Cuts waiting reads short at shutdown. The ledger itself limits their number and length.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::error::{ApiError, Result};

pub struct Waits {
    shutdown: Shared<BoxFuture<'static, ()>>,
}

impl Waits {
    pub fn new(shutdown: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { shutdown: shutdown.boxed().shared() }
    }

    /// Runs `read` with the timeout that the caller asked for, or with none once the server is stopping.
    pub async fn run<T, F>(&self, seconds: f64, read: impl Fn(Duration) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, oncehook::Error>>,
    {
        let timeout = Duration::try_from_secs_f64(seconds)
            .map_err(|_| ApiError::invalid("timeout must be a number of seconds, such as 20."))?;
        // Boxed, so that reads which do not wait do not carry these futures around.
        tokio::select! {
            answer = Box::pin(read(timeout)) => Ok(answer?),
            () = self.shutdown.clone() => Ok(Box::pin(read(Duration::ZERO)).await?),
        }
    }
}
