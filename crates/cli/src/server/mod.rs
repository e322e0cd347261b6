//! The server: an engine, its worker and its API on one port.

mod connections;
mod routes;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use oncehook::{Engine, Error, Worker};
use tokio::net::{TcpListener, TcpSocket};

use self::routes::Routes;
use crate::config::Config;

/// Connections that the kernel holds until they are accepted.
const BACKLOG: u32 = 4096;

/// A server that has its port, and has not started to answer yet.
pub struct Server {
    pub engine: Engine,
    config: Config,
    listener: TcpListener,
}

impl Server {
    /// The port is taken first, so that a second copy started by mistake records nothing in the database.
    pub fn new(config: Config, listener: TcpListener) -> Result<Self> {
        Ok(Self { engine: config.engine()?, config, listener })
    }

    /// Serves until `stop`, or until the database turns out to be unusable.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let Self { engine, config, listener } = self;
        let (address, connections) = (listener.local_addr()?, connections::limit());
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!(database = %config.database, mode = %config.mode.as_str(), connections, "listening on http://{address}");
        tracing::info!("the dashboard is at that address; it asks for the API token");
        for source in &config.sources {
            tracing::info!("receiving {} at POST /webhooks/{}", source.source.provider(), source.source.name());
        }

        let stop = stop.boxed().shared();
        let api = oncehook_admin::router_with_shutdown(engine.clone(), config.api_token.clone(), stop.clone());
        let routes = Routes { engine: engine.clone(), api };
        let serving = tokio::spawn(connections::serve(listener, routes, connections, stop.clone()));
        let connected = tokio::select! {
            connected = connect(&engine, &config) => Some(connected),
            () = stop.clone() => None,
        };
        let worker = connected.transpose()?.map(|()| engine.spawn_worker());

        stop.await;
        tracing::info!("stopping: finishing the requests and deliveries in flight");
        let (served, _) = tokio::join!(serving, OptionFuture::from(worker.as_ref().map(Worker::stop)));
        engine.close().await;
        Ok(served?)
    }
}

/// Takes the port of a `host:port`.
pub async fn listen(listen: &str) -> Result<TcpListener> {
    bind(listen).await.with_context(|| format!("cannot listen on {listen} (--listen sets another)"))
}

async fn bind(listen: &str) -> Result<TcpListener> {
    // `localhost` names two addresses, and clients that try only one try IPv4.
    let address = tokio::net::lookup_host(listen).await?.min_by_key(SocketAddr::is_ipv6).context("no such host")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restart take the port at once. On Windows it would let two servers share it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

/// Waits for a database that is down for now. Meanwhile webhooks and `/readyz` are answered 503.
async fn connect(engine: &Engine, config: &Config) -> Result<()> {
    for attempt in 0_u64.. {
        match engine.connect().await {
            Ok(()) => break,
            Err(error @ Error::Unavailable(_)) if attempt % 60 == 0 => {
                tracing::warn!("waiting for {}: {error}", config.database);
            }
            Err(Error::Unavailable(_)) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot use {}", config.database)),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    tracing::info!("ready");
    Ok(())
}

/// Ends at SIGTERM or Ctrl-C, counting from this call. A second Ctrl-C ends the process at once.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + 'static> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tokio::spawn(async move {
            interrupt.recv().await;
            std::process::exit(130);
        });
    })
}
