//! The accept loop. It owns every connection, and closes those that hold a place without using it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::Method;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};

use super::routes::Routes;

const MOST_CONNECTIONS: usize = 4096;
const LARGEST_HEAD_BYTES: usize = 32 * 1024;
const FIRST_HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the minute of common load balancers, so that they close first and lose no request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// A backstop: reading a body, committing and waiting each have a shorter limit of their own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Raises the limit on open files, and returns how many connections leave enough of them for the store and deliveries.
pub fn limit() -> usize {
    let files = rlimit::increase_nofile_limit(4 * MOST_CONNECTIONS as u64).unwrap_or(1024);
    usize::try_from(files / 2).unwrap_or(usize::MAX).clamp(1, MOST_CONNECTIONS)
}

/// Serves until `stop`, then finishes the requests in flight.
pub async fn serve(listener: TcpListener, routes: Routes, limit: usize, stop: impl Future<Output = ()>) {
    let mut connections = Connections::new(routes);
    let mut sweep = tokio::time::interval(Duration::from_secs(1));
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(ended) = connections.tasks.join_next_with_id() => connections.forget(ended),
            _ = sweep.tick() => connections.sweep(),
            // Closed connections count until their tasks have ended, and so have given their files back.
            accepted = listener.accept(), if connections.tasks.len() <= limit => match accepted {
                Ok((stream, _)) => {
                    if connections.open.len() >= limit {
                        connections.make_room();
                    }
                    connections.add(stream);
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                // Out of files or memory, most likely.
                Err(error) => {
                    connections.accept_error = Some(error);
                    connections.make_room();
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            },
        }
    }
    drop(listener);
    connections.stopping.send_replace(());
    if tokio::time::timeout(DRAIN_TIMEOUT, connections.stopping.closed()).await.is_err() {
        tracing::warn!("closing connections whose requests did not finish in time");
    }
}

/// Discards what the client still sends. Closing on unread bytes would reset the connection, and a sender that was
/// refused before its body was read would see that instead of the refusal.
async fn linger(mut stream: TcpStream) -> std::io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

/// What a connection is doing.
#[derive(Clone, Copy)]
enum Phase {
    /// Yet to send its first request's head.
    New,
    /// Taking an answer, or between requests.
    Idle,
    /// In a request that the client may be slow to send.
    Sending,
    /// In a request that is complete, such as a waiting read.
    Waiting,
}

/// A connection's phase and when it began. One sweep a second reads these, which spares each request a timer.
struct Activity {
    epoch: Instant,
    since_ms: AtomicU64,
    phase: AtomicU8,
}

impl Activity {
    fn enter(&self, phase: Phase) {
        self.since_ms.store(self.epoch.elapsed().as_millis() as u64, Relaxed);
        self.phase.store(phase as u8, Relaxed);
    }

    fn is(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    fn since(&self) -> Instant {
        self.epoch + Duration::from_millis(self.since_ms.load(Relaxed))
    }

    fn deadline(&self) -> Instant {
        let timeout = if self.is(Phase::New) {
            FIRST_HEAD_TIMEOUT
        } else if self.is(Phase::Idle) {
            IDLE_TIMEOUT
        } else {
            REQUEST_TIMEOUT
        };
        self.since() + timeout
    }
}

struct Connections {
    routes: Arc<Routes>,
    http: http1::Builder,
    /// Each connection holds a receiver for as long as it may still answer.
    stopping: watch::Sender<()>,
    tasks: JoinSet<()>,
    open: HashMap<task::Id, (AbortHandle, Arc<Activity>)>,
    /// Kept for the next sweep to log, so that a flood makes one line a second.
    crowded_out: usize,
    accept_error: Option<std::io::Error>,
}

impl Connections {
    fn new(routes: Routes) -> Self {
        let mut http = http1::Builder::new();
        http.max_buf_size(LARGEST_HEAD_BYTES).header_read_timeout(None);
        Self {
            routes: Arc::new(routes),
            http,
            stopping: watch::Sender::new(()),
            tasks: JoinSet::new(),
            open: HashMap::new(),
            crowded_out: 0,
            accept_error: None,
        }
    }

    fn add(&mut self, mut stream: TcpStream) {
        // It fails only on a connection that is already gone, which the first read finds out.
        _ = stream.set_nodelay(true);
        let activity =
            Arc::new(Activity { epoch: Instant::now(), since_ms: 0.into(), phase: (Phase::New as u8).into() });
        let shared = Arc::new((self.routes.clone(), activity.clone()));
        let service = service_fn(move |request| {
            let shared = shared.clone();
            async move {
                let (routes, activity) = &*shared;
                activity.enter(if request.method() == Method::GET { Phase::Waiting } else { Phase::Sending });
                let response = routes.answer(request).await;
                activity.enter(Phase::Idle);
                Ok::<_, Infallible>(response)
            }
        });
        let (http, mut stopping) = (self.http.clone(), self.stopping.subscribe());
        let task = self.tasks.spawn(async move {
            let mut connection = http.serve_connection(TokioIo::new(&mut stream), service);
            let ended = tokio::select! {
                biased;
                ended = &mut connection => ended,
                _ = stopping.changed() => {
                    std::pin::Pin::new(&mut connection).graceful_shutdown();
                    (&mut connection).await
                }
            };
            drop((connection, stopping));
            if let Err(error) = ended {
                tracing::debug!(%error, "a connection ended badly");
            }
            _ = tokio::time::timeout(LINGER_TIMEOUT, linger(stream)).await;
        });
        self.open.insert(task.id(), (task, activity));
    }

    fn forget(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    fn close(&mut self, ids: impl IntoIterator<Item = task::Id>) {
        ids.into_iter().filter_map(|id| self.open.remove(&id)).for_each(|(task, _)| task.abort());
    }

    /// Closes the connections that have gone longest without starting or finishing a request.
    ///
    /// A real webhook is over in moments, so it is never among them while idle or trickling ones fill the places.
    /// Closing a sixteenth at a time spreads the cost of finding them.
    fn make_room(&mut self) {
        let mut oldest_first: Vec<_> =
            self.open.iter().map(|(id, (_, activity))| (activity.is(Phase::Waiting), activity.since(), *id)).collect();
        oldest_first.sort_unstable_by_key(|&(waiting, since, _)| (waiting, since));
        oldest_first.truncate(oldest_first.len().div_ceil(16));
        self.crowded_out += oldest_first.len();
        self.close(oldest_first.into_iter().map(|(_, _, id)| id));
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        let late = self.open.iter().filter(|(_, (_, activity))| activity.deadline() < now);
        self.close(late.map(|(id, _)| *id).collect::<Vec<_>>());
        if let Some(error) = self.accept_error.take() {
            tracing::warn!(%error, "cannot accept a connection; check the limit on open files (ulimit -n)");
        }
        if self.crowded_out > 0 {
            tracing::warn!(
                closed = std::mem::take(&mut self.crowded_out),
                "too many connections: closed the longest idle"
            );
        }
    }
}
