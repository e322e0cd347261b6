//! The engine: sources, routes and a SQL store, and the calls that every door is built on.

mod builder;
mod commit;
mod counts;
mod receive;
mod retention;
mod setup;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use oncehook_core::{Mode, Source};
use tokio::sync::OnceCell;

pub use self::builder::EngineBuilder;
use self::commit::{Committed, Incoming};
use self::counts::Counts;
pub(crate) use self::counts::{Counted, HOUR_MS, MINUTE_MS};
pub use self::receive::Begun;
pub(crate) use self::setup::Inlet;
pub(crate) use self::worker::Crew;
pub use self::worker::Worker;
use crate::error::Result;
use crate::jobs::Jobs;
use crate::store::{Batcher, PATIENCE, Store, values, within};

/// Receives webhooks into a SQL store, and hands out the work that they cause. Clones share everything.
///
/// The server and the npm package are built on it. A Rust app usually starts from [`Webhook`](crate::Webhook), and
/// uses its engine to read the event log and the ledger. Its calls need a tokio runtime with timers.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: Store,
    pub mode: Mode,
    sources: HashMap<String, Source>,
    /// Where each source's events go. An attached engine has these and no `sources`.
    pub inlets: BTreeMap<String, Inlet>,
    pub jobs: Jobs,
    #[cfg(feature = "deliveries")]
    pub destinations: Vec<crate::Destination>,
    #[cfg(feature = "ledger")]
    pub books: crate::ledger::Books,
    retention: Option<Duration>,
    incoming: Batcher<Incoming, Committed>,
    pub counts: Counts,
    registered: OnceCell<()>,
}

impl Engine {
    /// Starts to set up an engine.
    pub fn builder(store: Store) -> EngineBuilder {
        EngineBuilder::new(store)
    }

    /// Connects, migrates, records the set-up, and checks that the store answers. Other calls do what they need of
    /// this by themselves; call it to learn of a fault early.
    pub async fn ready(&self) -> Result<()> {
        within(PATIENCE, async {
            self.register().await?;
            self.0.store.scan::<i64>("select 1 from oncehook_meta limit 1", &[]).await.map(drop)
        })
        .await
    }

    /// Whose purchases count.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// The source with this name.
    pub fn source(&self, name: &str) -> Option<&Source> {
        self.0.sources.get(name)
    }

    /// Each source's name and provider. An [attached](Self::attach) engine knows these too.
    pub fn providers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.inlets.iter().map(|(name, inlet)| (&**name, &*inlet.provider))
    }

    /// The time by the database's clock, which leases and deadlines go by. It fails if events cannot be written.
    pub async fn database_time(&self) -> Result<jiff::Timestamp> {
        let ask = async |sql: crate::store::Sql| {
            sql.execute("insert into oncehook_events select * from oncehook_events where 1 = 0", &[]).await?;
            Ok(crate::clock::timestamp(sql.now_ms))
        };
        self.0.store.write(ask).await
    }

    /// The API token that is kept in the store, which the first call generates.
    pub async fn api_token(&self) -> Result<String> {
        let generate = async |sql: crate::store::Sql| {
            let text = "insert into oncehook_meta as kept values ('api_token', ?1)
                on conflict (key) do update set value = kept.value returning value";
            let mut token = sql.query(text, &values![format!("oh_{}", crate::random::hex::<24>())]).await?;
            Ok(token.remove(0))
        };
        match self.0.store.meta("api_token").await? {
            Some(token) => Ok(token),
            None => self.0.store.write(generate).await,
        }
    }

    /// Writes what is still only in memory: counters, and the ends of jobs. Call it before the process exits.
    pub async fn close(&self) {
        let flushed = within(PATIENCE, async {
            self.0.jobs.flush().await?;
            self.flush_counts().await
        });
        if let Err(error) = flushed.await {
            tracing::warn!("could not save counters before stopping: {error}");
        }
    }

    /// Runs `chore` on the store's thread now and then, for as long as the engine lives.
    fn every<F>(&self, pause: Duration, what: &'static str, chore: impl Fn(Self) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let engine = Arc::downgrade(&self.0);
        self.0.store.spawn(async move {
            loop {
                tokio::time::sleep(pause).await;
                let Some(engine) = engine.upgrade() else { return };
                if let Err(error) = chore(Self(engine)).await {
                    tracing::warn!("could not {what}: {error}");
                }
            }
        });
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("sources", &self.0.inlets.keys()).finish_non_exhaustive()
    }
}
