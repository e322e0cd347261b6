//! Claim stores: the tokio host of the protocol in `oncehook_core::claim`, which holds all of the rules.

mod backend;
mod custom;
#[cfg(feature = "redis")]
mod redis;
mod renewer;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use custom::IdempotencyStore;
use futures_util::FutureExt;
use oncehook_core::{
    Arrival, Reply,
    claim::{self, Answer, MemoryStore, Protocol, Step, Store},
};

use self::{backend::Backend, renewer::Renewer};
use crate::store::Clock;

/// A store that remembers only which events are being handled, and which have been.
///
/// A handler runs for one copy of an event at a time, and never again once it has succeeded, for as long as the store
/// remembers. There is no event log, no transaction, no task and no ledger. If the store is down, the answer is 503 and
/// the handler is not called.
///
/// Events are remembered by source name and id, so two endpoints that share a store need different source names.
#[derive(Clone)]
pub struct ClaimStore(Arc<Shared>);

struct Shared {
    protocol: Protocol,
    backend: Backend,
    /// Counts up from a random start, so that no two copies anywhere have the same token.
    tokens: AtomicU64,
    renewer: Arc<Renewer>,
}

/// What [`ClaimStore::begin`] decided.
#[derive(Debug)]
#[must_use]
pub enum Claimed {
    /// Run the handler, then call [`Claim::finish`].
    Run(Claim),
    /// Do not run the handler: send this.
    Answer(Reply),
}

impl ClaimStore {
    /// Keeps up to a million ids in this process. They are lost on a restart, and other instances do not see them.
    ///
    /// It never forgets a live id to make room: when it is full, new events are answered 503 until old ids expire.
    pub fn memory() -> Self {
        Self::memory_with_limit(MemoryStore::DEFAULT_LIMIT)
    }

    /// Like [`memory`](Self::memory), for at most `ids` ids. Each takes 40 to 80 bytes.
    pub fn memory_with_limit(ids: usize) -> Self {
        Self::new(Protocol::new(Store::Memory(MemoryStore::with_limit(ids))), Backend::None)
    }

    /// Uses Redis at a `redis://` or `rediss://` URL. It connects on first use, and again after a failure.
    ///
    /// A `rediss://` URL that ends with `#insecure` accepts any certificate, such as a self-signed one.
    #[cfg(feature = "redis")]
    pub fn redis(url: &str) -> Result<Self, crate::Error> {
        Ok(Self::new(Protocol::new(Store::Redis), Backend::Redis(Arc::new(redis::Redis::new(url)?))))
    }

    /// Uses Upstash, by its REST URL and token.
    #[cfg(feature = "upstash")]
    pub fn upstash(url: &str, token: &str) -> Result<Self, crate::Error> {
        Self::over_http(claim::Upstash::new(url, token))
    }

    /// Uses Upstash, from `UPSTASH_REDIS_REST_URL` and `UPSTASH_REDIS_REST_TOKEN`, or else `KV_REST_API_URL` and
    /// `KV_REST_API_TOKEN`.
    #[cfg(feature = "upstash")]
    pub fn upstash_from_env() -> Result<Self, crate::Error> {
        Self::over_http(claim::Upstash::from_env(|name| std::env::var(name).ok()))
    }

    #[cfg(feature = "upstash")]
    fn over_http(upstash: Result<claim::Upstash, claim::UpstashError>) -> Result<Self, crate::Error> {
        let setup = |error: &dyn std::error::Error| crate::Error::Setup(crate::error::describe(error));
        let upstash = upstash.map_err(|error| setup(&error))?;
        let client = crate::net::http_client().build().map_err(|error| setup(&error))?;
        Ok(Self::new(Protocol::new(Store::Upstash(upstash)), Backend::Http(client)))
    }

    /// Uses your own store.
    pub fn custom(store: impl IdempotencyStore) -> Self {
        Self::new(Protocol::new(Store::Custom), Backend::Custom(Arc::new(store)))
    }

    /// Remembers nothing: every copy of an event runs the handler.
    pub fn off() -> Self {
        Self::new(Protocol::new(Store::Off), Backend::None)
    }

    /// Sets how long a handled event is remembered. The default is 35 days, since Stripe resends for 30.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self::new(self.0.protocol.clone().with_ttl(ttl), self.0.backend.clone())
    }

    /// Sets how long the claim of a dead process blocks the retry. The default is 60 seconds, and the least is 100 ms.
    /// A running handler's claim is renewed, for up to 15 minutes.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self::new(self.0.protocol.clone().with_lease(lease), self.0.backend.clone())
    }

    fn new(protocol: Protocol, backend: Backend) -> Self {
        let tokens = AtomicU64::new(getrandom::u64().expect("the operating system provides randomness"));
        let renewer = Arc::new(Renewer::new(protocol.renewal_interval()));
        Self(Arc::new(Shared { protocol, backend, tokens, renewer }))
    }

    /// Claims an event, waiting up to three seconds for the outcome of a copy that is being handled.
    pub async fn begin(&self, arrival: &Arrival, clock: &Clock) -> Claimed {
        let token = self.0.tokens.fetch_add(1, Relaxed);
        let machine = tokio::sync::Mutex::new(self.0.protocol.claim(arrival, token));
        let attempt = Arc::new(Attempt { store: self.clone(), clock: clock.clone(), token, machine });
        // Made first, so that a caller who stops waiting leaves no lease behind.
        let mut claim = Claim { attempt, succeeded: false, renewing: false, over: false };
        match claim.attempt.drive(Answer::Ready).await {
            Pause::Handle { renew } => {
                claim.renewing = renew;
                if renew {
                    self.0.renewer.add(&claim.attempt);
                }
                Claimed::Run(claim)
            }
            Pause::Reply(reply) => {
                claim.over = true;
                Claimed::Answer(reply)
            }
        }
    }
}

impl fmt::Debug for ClaimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClaimStore").field(&self.0.protocol).finish()
    }
}

/// The right to run the handler for one event. It is renewed in the background; dropping it frees it for the retry.
#[must_use]
pub struct Claim {
    attempt: Arc<Attempt>,
    succeeded: bool,
    renewing: bool,
    over: bool,
}

impl Claim {
    /// Records the handler's outcome, and gives the reply: 200 after a success, else 500.
    pub async fn finish(mut self, succeeded: bool) -> Reply {
        self.succeeded = succeeded;
        self.stop_renewing();
        let reply = self.attempt.finish(succeeded).await;
        self.over = true;
        reply
    }

    fn stop_renewing(&mut self) {
        if std::mem::take(&mut self.renewing) {
            self.attempt.store.0.renewer.remove(self.attempt.token);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.stop_renewing();
        if self.over {
            return;
        }
        // `succeeded` is true if `finish` was cut short: the success must still be recorded.
        let (attempt, succeeded) = (self.attempt.clone(), self.succeeded);
        let in_process = matches!(attempt.store.0.backend, Backend::None);
        if in_process && attempt.finish(succeeded).now_or_never().is_some() {
            return;
        }
        // With no runtime left, the lease lapses by itself.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { attempt.finish(succeeded).await });
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").finish_non_exhaustive()
    }
}

/// One copy's state machine, which its [`Claim`] and the renewer take turns to drive.
struct Attempt {
    store: ClaimStore,
    clock: Clock,
    token: u64,
    machine: tokio::sync::Mutex<claim::Claim>,
}

/// The steps that are not this module's to take.
enum Pause {
    Handle { renew: bool },
    Reply(Reply),
}

impl Attempt {
    async fn drive(&self, answer: Answer) -> Pause {
        self.drive_locked(&mut *self.machine.lock().await, answer).await
    }

    async fn drive_locked(&self, machine: &mut claim::Claim, mut answer: Answer) -> Pause {
        loop {
            answer = match machine.next(answer, self.clock.now_ms().try_into().unwrap_or(0)) {
                // Boxed, or every request would carry the clients' large futures, on the memory store too.
                Step::Call { call, timeout_ms } => {
                    Box::pin(self.store.0.backend.call(call, Duration::from_millis(timeout_ms))).await
                }
                Step::Sleep { ms } => {
                    tokio::time::sleep(Duration::from_millis(ms)).await;
                    Answer::Ready
                }
                Step::Handle { renew_in_ms } => return Pause::Handle { renew: renew_in_ms.is_some() },
                Step::Reply { reply, warning } => {
                    if let Some(warning) = warning {
                        tracing::warn!(id = machine.id(), status = reply.status, "{warning}");
                    }
                    return Pause::Reply(reply);
                }
            };
        }
    }

    async fn finish(&self, succeeded: bool) -> Reply {
        match self.drive(Answer::Handled { succeeded }).await {
            Pause::Reply(reply) => reply,
            Pause::Handle { .. } => unreachable!("a claim does not ask for a handler that is over"),
        }
    }

    /// Does nothing if the last renewal, or the finish, is under way.
    async fn renew(&self) {
        if let Ok(mut machine) = self.machine.try_lock() {
            self.drive_locked(&mut machine, Answer::Ready).await;
        }
    }
}
