use std::time::Duration;

use futures_util::future::BoxFuture;
use oncehook_core::claim::{Answer, Call};

/// Your own claim store: a set of keys that expire.
///
/// An event takes a *done* key, and while it is handled a few lock keys, which are named after the time. Instances that
/// share a store must have the same lease, and clocks that agree to within a sixth of it (10 seconds by default).
///
/// A call that fails, or is not over in about three seconds, makes the answer 503.
pub trait IdempotencyStore: Send + Sync + 'static {
    /// Adds `key` for `ttl` unless it is there, **in one atomic step**, and returns whether it was added.
    fn add(&self, key: &str, ttl: Duration) -> impl Future<Output = anyhow::Result<bool>> + Send;

    /// Removes `key`, if it is there.
    fn remove(&self, key: &str) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Whether `key` is there. The default, `None`, says that the store cannot tell.
    ///
    /// Implement it if you can. Without it the *done* key is looked for by adding it for a sixth of the lease and
    /// removing it again. If the process dies between the two, and the store keeps the key longer than it was asked
    /// to, the event looks handled and is lost. With `has`, nothing but a success ever writes that key, and a
    /// duplicate costs one call instead of five.
    fn has(&self, key: &str) -> impl Future<Output = anyhow::Result<Option<bool>>> + Send {
        let _ = key;
        async { Ok(None) }
    }
}

/// [`IdempotencyStore`] as a trait object.
pub(super) trait Custom: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, anyhow::Result<Answer>>;
}

impl<S: IdempotencyStore> Custom for S {
    fn call(&self, call: Call) -> BoxFuture<'_, anyhow::Result<Answer>> {
        Box::pin(async move {
            Ok(match call {
                Call::Add { key, ttl_ms } => {
                    Answer::Flag { value: self.add(&key, Duration::from_millis(ttl_ms)).await? }
                }
                Call::Remove { key } => self.remove(&key).await.map(|()| Answer::Ready)?,
                Call::Has { key } => self.has(&key).await?.map_or(Answer::Unsupported, |value| Answer::Flag { value }),
                other => anyhow::bail!("a custom store cannot take {other:?}"),
            })
        })
    }
}
