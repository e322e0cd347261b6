//! Limits on waiting reads.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::Semaphore;

use crate::error::{ApiError, Result};

const MOST_WAITS: usize = 1024;
const LONGEST_WAIT_SECONDS: f64 = 60.0;

pub struct Waits {
    places: Semaphore,
    shutdown: Shared<BoxFuture<'static, ()>>,
}

impl Waits {
    pub fn new(shutdown: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { places: Semaphore::new(MOST_WAITS), shutdown: shutdown.boxed().shared() }
    }

    /// Runs `read` with the timeout that the caller asked for, or with none once the server is stopping.
    pub async fn run<T, F>(&self, seconds: f64, read: impl Fn(Duration) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, oncehook::Error>>,
    {
        if !(0.0..=LONGEST_WAIT_SECONDS).contains(&seconds) {
            return Err(ApiError::invalid(format_args!("timeout must be from 0 to {LONGEST_WAIT_SECONDS} seconds.")));
        }
        let _place = self.places.try_acquire().map_err(|_| {
            let message = format!("{MOST_WAITS} reads are waiting already. Read without waiting, or try again.");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_waits", message)
        })?;
        // Boxed, so that reads which do not wait do not carry these futures around.
        tokio::select! {
            answer = Box::pin(read(Duration::from_secs_f64(seconds))) => Ok(answer?),
            () = self.shutdown.clone() => Ok(Box::pin(read(Duration::ZERO)).await?),
        }
    }
}
