use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use oncehook_core::{Mode, Source};

use super::{Engine, Inlet, Inner, counts};
use crate::error::{Error, Result};
use crate::jobs::{Jobs, Queue, Retry, Route, queue};
use crate::store::{Batcher, PATIENCE, Store};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(60);
const MIN_LEASE: Duration = Duration::from_millis(100);

/// Sets up an [`Engine`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    store: Store,
    mode: Mode,
    sources: Vec<Source>,
    #[cfg(feature = "deliveries")]
    destinations: Vec<crate::Destination>,
    #[cfg(feature = "ledger")]
    billing: Option<crate::ledger::Billing>,
    retention: Option<Duration>,
    lease: Duration,
    retry: Retry,
    handled_events: BTreeMap<String, Vec<String>>,
    handled_notices: Vec<String>,
    tasks: Vec<String>,
}

impl EngineBuilder {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            mode: Mode::Live,
            sources: Vec::new(),
            #[cfg(feature = "deliveries")]
            destinations: Vec::new(),
            #[cfg(feature = "ledger")]
            billing: None,
            retention: None,
            lease: DEFAULT_LEASE,
            retry: Retry::Default,
            handled_events: BTreeMap::new(),
            handled_notices: Vec::new(),
            tasks: Vec::new(),
        }
    }

    /// Sets whose purchases count, and whether test events that reach live endpoints are handled. The default is live.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Adds a source.
    pub fn source(mut self, source: impl Into<Source>) -> Self {
        self.sources.push(source.into());
        self
    }

    /// Adds a destination. A [worker](Engine::spawn_worker) delivers to it.
    #[cfg(feature = "deliveries")]
    pub fn destination(mut self, destination: crate::Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// Turns the ledger on. A changed catalog applies to earlier purchases too, in the background.
    #[cfg(feature = "ledger")]
    pub fn billing(self, billing: crate::ledger::Billing) -> Self {
        Self { billing: Some(billing), ..self }
    }

    /// Drops the payloads of processed events after this long. By default they are kept.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Sets how long a handler's job stays claimed after its process dies. The default is 60 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets the pauses between the attempts of handlers and tasks. The default spans three days.
    pub fn retry(self, pauses: Vec<Duration>) -> Self {
        Self { retry: Retry::Pauses(pauses), ..self }
    }

    /// Says that the caller handles this source's events whose types match, as a [`Job`](crate::Job) from
    /// [`Engine::begin`], and from [`Engine::claim`] for retries.
    pub fn handle_events(mut self, source: &str, globs: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let globs = globs.into_iter().map(|glob| format!("{source}:{}", glob.as_ref()));
        self.handled_events.entry(source.into()).or_default().extend(globs);
        self
    }

    /// Says that the caller handles the notices whose types match, from [`Engine::claim`].
    #[cfg(feature = "ledger")]
    pub fn handle_notices(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.handled_notices.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Says that the caller runs the tasks of this name, from [`Engine::claim`].
    pub fn handle_task(mut self, name: &str) -> Self {
        self.tasks.push(name.into());
        self
    }

    /// Checks the set-up. It does not touch the store.
    pub fn build(self) -> Result<Engine> {
        self.build_with(None)
    }

    /// `stored` is an attached engine's inlets.
    pub(super) fn build_with(self, stored: Option<BTreeMap<String, Inlet>>) -> Result<Engine> {
        if self.lease < MIN_LEASE {
            return Err(Error::Setup(format!("the lease must be at least {MIN_LEASE:?}; the default is 60 seconds")));
        }
        let sources = self.sources_by_name()?;
        let queues = self.queues()?;
        let attached = stored.is_some();
        let inlets = stored.unwrap_or_else(|| self.inlets());
        #[cfg(feature = "ledger")]
        let books = crate::ledger::Books::new(self.billing.clone(), self.notice_routes())?;

        let engine = Engine(Arc::new_cyclic(|weak: &Weak<Inner>| {
            let engine = weak.clone();
            Inner {
                incoming: Batcher::new(&self.store, PATIENCE, self.store.batches_at_once(), move |batch| {
                    let engine = engine.upgrade().map(Engine);
                    async { engine.ok_or_else(|| Error::unavailable("it is closed"))?.commit(batch).await }
                }),
                jobs: Jobs::new(&self.store, queues),
                store: self.store.clone(),
                mode: self.mode,
                sources,
                inlets,
                #[cfg(feature = "deliveries")]
                destinations: self.destinations.clone(),
                #[cfg(feature = "ledger")]
                books,
                retention: self.retention,
                counts: Default::default(),
                registered: tokio::sync::OnceCell::new_with(attached.then_some(())),
            }
        }));
        engine.every(counts::FLUSH_EVERY, "save counters", async |engine| engine.flush_counts().await);
        engine.every(engine.0.jobs.shortest_lease() / 6, "renew leases", async |engine| engine.renew_leases().await);
        Ok(engine)
    }

    fn sources_by_name(&self) -> Result<HashMap<String, Source>> {
        let mut sources = HashMap::new();
        for source in &self.sources {
            if sources.insert(source.name().to_owned(), source.clone()).is_some() {
                return Err(Error::Setup(format!("two sources are named {:?}: rename one", source.name())));
            }
        }
        match self.handled_events.keys().find(|name| !sources.contains_key(*name)) {
            Some(name) => Err(Error::Setup(format!("a handler is set for {name:?}, but no source has that name"))),
            None => Ok(sources),
        }
    }

    fn queues(&self) -> Result<Vec<Queue>> {
        let handlers = self.handled_events.keys().map(|source| queue::handler(source));
        let notices = (!self.handled_notices.is_empty()).then(|| queue::NOTICES.to_owned());
        let tasks = self.tasks.iter().map(|name| queue::task(name));
        let own = handlers.chain(notices).chain(tasks).map(|name| Queue::new(name, self.lease, self.retry.clone()));
        #[cfg(feature = "deliveries")]
        let own = own.chain(self.destinations.iter().map(crate::Destination::queue).collect::<Result<Vec<_>>>()?);
        let queues: Vec<Queue> = own.collect();
        match queues.iter().enumerate().find(|(at, queue)| queues[..*at].iter().any(|other| other.name == queue.name)) {
            Some((_, queue)) => Err(Error::Setup(format!("{} is set up twice: rename one", queue.name))),
            None => Ok(queues),
        }
    }

    fn inlets(&self) -> BTreeMap<String, Inlet> {
        let inlet = |source: &Source| {
            let handler = self.handled_events.get(source.name());
            let routes = handler.map(|globs| Route::new(queue::handler(source.name()), globs.clone())).into_iter();
            #[cfg(feature = "deliveries")]
            let routes = routes.chain(self.destinations.iter().filter_map(crate::Destination::event_route));
            #[cfg(feature = "ledger")]
            let ledger = self.billing.is_some();
            #[cfg(not(feature = "ledger"))]
            let ledger = false;
            let (provider, mode, secrets) = (source.provider().into(), source.mode(), source.secrets());
            (source.name().to_owned(), Inlet { provider, mode, secrets, ledger, routes: routes.collect() })
        };
        self.sources.iter().map(inlet).collect()
    }

    #[cfg(feature = "ledger")]
    fn notice_routes(&self) -> Vec<Route> {
        let handler = Some(&self.handled_notices).filter(|globs| !globs.is_empty());
        let routes = handler.map(|globs| Route::new(queue::NOTICES.into(), globs.clone())).into_iter();
        #[cfg(feature = "deliveries")]
        let routes = routes.chain(self.destinations.iter().filter_map(crate::Destination::notice_route));
        routes.collect()
    }
}
