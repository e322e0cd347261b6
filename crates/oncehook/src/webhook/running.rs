//! A service whose set-up is final: it answers requests, and runs jobs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use http::Request;
use oncehook_core::{Mode, Reply, Source};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Plan;
use super::handler::{Call, Dispatch, Tasks};
use super::storage::Backend;
use crate::claims::{ClaimStore, Claimed};
use crate::clock::Clock;
use crate::engine::{Begun, Crew, Engine, Worker};
use crate::error::{Error, Result};
use crate::jobs::{Job, Outcome, Work};
use crate::request;

/// How many tasks, notices and retries a process runs at once.
const CONCURRENCY: usize = 16;

/// What [`Webhook::drain`](crate::Webhook::drain) did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// Jobs that succeeded.
    pub succeeded: usize,
    /// Attempts that failed. Their jobs are tried again later.
    pub failed: usize,
    /// Jobs that were still running when the time was up. They go on for as long as the process does.
    pub unfinished: usize,
}

pub(crate) struct Running {
    pub sources: Vec<Source>,
    pub clock: Clock,
    door: Door,
    starts_worker: bool,
    worker: OnceLock<Worker>,
}

enum Door {
    Claims { store: ClaimStore, mode: Mode, dispatch: Dispatch },
    Sql(Arc<Runner>),
}

/// Apart from `Running`, so that the worker does not keep itself alive.
struct Runner {
    engine: Engine,
    dispatch: Dispatch,
    tasks: Arc<Tasks>,
}

impl Running {
    pub(super) fn new<S>(plan: &Plan<S>) -> Result<Self> {
        let names: Vec<_> = plan.sources.iter().map(Source::name).collect();
        if let Some(name) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
            return Err(Error::Setup(format!("two sources are named {name:?}: rename one with `Source::with_name`")));
        }
        plan.handlers.events.iter().try_for_each(|(pattern, _)| check_pattern(pattern, &plan.sources))?;
        let dispatch = Dispatch::new(&plan.handlers, &names)?;
        let (clock, door) = match plan.backend.clone()? {
            Backend::Claims(store) => (Clock::default(), Door::Claims { store, mode: plan.mode, dispatch }),
            Backend::Sql(builder) => {
                let mut builder =
                    plan.sources.iter().cloned().fold(builder.mode(plan.mode), |all, one| all.source(one));
                // A process with no handler for a source must not use up the attempts of one that has.
                for (source, routes) in dispatch.events.iter().filter(|(_, routes)| routes.patterns().next().is_some())
                {
                    builder = builder.handle_events(source, routes.patterns());
                }
                #[cfg(feature = "ledger")]
                let builder = builder.handle_notices(dispatch.notices.patterns());
                let names: Vec<_> = dispatch.tasks.patterns().collect();
                let engine = names.iter().fold(builder, |builder, name| builder.handle_task(name)).build()?;
                let tasks = Arc::new(Tasks { names, lane: engine.0.jobs.own.clone() });
                (engine.0.store.clock().clone(), Door::Sql(Arc::new(Runner { engine, dispatch, tasks })))
            }
        };
        Ok(Self {
            sources: plan.sources.clone(),
            clock,
            door,
            starts_worker: plan.starts_worker,
            worker: OnceLock::new(),
        })
    }

    pub fn engine(&self) -> Option<&Engine> {
        if let Door::Sql(runner) = &self.door { Some(&runner.engine) } else { None }
    }

    pub async fn answer<B: http_body::Body>(&self, request: Request<B>) -> Reply {
        let source = match &self.sources[..] {
            [only] => only,
            several => {
                let name = request.uri().path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                let Some(source) = several.iter().find(|source| source.name() == name) else {
                    return Reply::unknown_source(name);
                };
                source
            }
        };
        match &self.door {
            Door::Claims { store, mode, dispatch } => self.claim_and_run(store, *mode, dispatch, source, request).await,
            Door::Sql(runner) => Box::pin(self.store_and_run(runner, source, request)).await,
        }
    }

    async fn claim_and_run<B: http_body::Body>(
        &self,
        store: &ClaimStore,
        mode: Mode,
        dispatch: &Dispatch,
        source: &Source,
        request: Request<B>,
    ) -> Reply {
        let read = request::read(source, request).await;
        let arrival = match read.and_then(|read| request::verify(source, &read.headers, read.body, self.clock.now())) {
            Ok(arrival) => arrival,
            Err(stop) => return stop.reply(source),
        };
        if arrival.stray && mode == Mode::Live || dispatch.of_source(source.name()).find(&arrival.event.kind).is_none()
        {
            return Reply::accepted(&arrival.event.id).to_sender_of(&arrival.event);
        }
        let claim = match store.begin(&arrival, &self.clock).await {
            Claimed::Run(claim) => claim,
            Claimed::Answer(reply) => return reply,
        };
        let id = arrival.event.id.clone();
        let result = dispatch.run(Work::Event(arrival.event), Call::default()).await;
        if let Err(error) = &result {
            tracing::warn!(target: "oncehook::job", source = source.name(), id, error = format!("{error:#}"), "an attempt failed");
        }
        claim.finish(result.is_ok()).await
    }

    async fn store_and_run<B: http_body::Body>(&self, runner: &Runner, source: &Source, request: Request<B>) -> Reply {
        if self.starts_worker {
            self.worker();
        }
        match runner.engine.receive(source.name(), request).await {
            Begun::Answer(reply) => reply,
            Begun::Run(job) => runner.run(job).await,
        }
    }

    pub fn worker(&self) -> &Worker {
        self.worker.get_or_init(|| self.engine().expect("a SQL store has an engine").spawn_crews(self.crews()))
    }

    fn crews(&self) -> Vec<Crew> {
        let Door::Sql(runner) = &self.door else { return Vec::new() };
        let (mut crews, lane, runner) = (runner.engine.delivery_crews(), runner.tasks.lane.clone(), runner.clone());
        let run = move |job| {
            let runner = runner.clone();
            Box::pin(async move { runner.run(job).await.status == 200 }) as _
        };
        crews.push(Crew { lane, concurrency: CONCURRENCY, run: Arc::new(run) });
        crews
    }

    pub async fn drain(&self, budget: Duration) -> Result<Drained> {
        let Some(engine) = self.engine() else { return Ok(Drained::default()) };
        let (deadline, crews) = (Instant::now() + budget.min(Duration::from_secs(86_400)), self.crews());
        // Detached when dropped: a job that has begun is not cut off.
        let mut running = Detaching(JoinSet::new());
        let (mut drained, mut busy) = (Drained::default(), vec![0; crews.len()]);
        let work = async {
            engine.upkeep(budget / 2).await?;
            loop {
                // A job that has just ended may be what lets the next of its stream go.
                engine.0.jobs.flush().await?;
                // Each has its own room, so that a slow destination holds up neither another nor the tasks.
                for (at, crew) in crews.iter().enumerate() {
                    for job in engine.claim_from(&crew.lane, crew.concurrency - busy[at]).await? {
                        busy[at] += 1;
                        running.0.spawn((crew.run)(job).map(move |succeeded| (at, succeeded)));
                    }
                }
                let Some(first) = running.0.join_next().await else { return Ok::<_, Error>(()) };
                for ended in std::iter::once(first).chain(std::iter::from_fn(|| running.0.try_join_next())) {
                    let (at, succeeded) = ended.map_err(Error::unavailable)?;
                    busy[at] -= 1;
                    *if succeeded { &mut drained.succeeded } else { &mut drained.failed } += 1;
                }
            }
        };
        timeout_at(deadline, work).await.unwrap_or(Ok(()))?;
        Ok(Drained { unfinished: running.0.len(), ..drained })
    }
}

/// An event that no handler matches is answered 200 and never comes again, so a pattern that cannot match is refused.
fn check_pattern(pattern: &str, sources: &[Source]) -> Result<()> {
    let names_a_notice = pattern == "order.paid" || pattern.starts_with("entitlement.");
    // Polar has an `order.paid` of its own, and other senders may have any type.
    let has_none = |source: &Source| ["stripe", "lemonsqueezy", "paddle", "revenuecat"].contains(&source.provider());
    if pattern.is_empty() || pattern.contains(',') || pattern.trim() != pattern {
        Err(Error::Setup(format!("{pattern:?} is no event type: call `on` once for each, such as \"invoice.paid\"")))
    } else if names_a_notice && sources.iter().all(has_none) {
        Err(Error::Setup(format!("{pattern:?} names the ledger's notices, not events: handle it with `on_notice`")))
    } else {
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.worker.get().inspect(|worker| worker.signal());
    }
}

impl Runner {
    async fn run(&self, job: Job) -> Reply {
        let (store, tasks) = (Some(self.engine.0.store.clone()), Some(self.tasks.clone()));
        let result = self.dispatch.run(job.work().clone(), Call { key: job.key().into(), store, tasks }).await;
        job.finish(result.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))).await
    }
}

struct Detaching(JoinSet<(usize, bool)>);

impl Drop for Detaching {
    fn drop(&mut self) {
        self.0.detach_all();
    }
}
