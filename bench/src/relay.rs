//! Puts a service on loopback a network away.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use crate::database::service;
use crate::table::Figure;

/// Timers end up to a millisecond late each way, so counts come out a little high.
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub struct Relay {
    pub port: u16,
    sent: Arc<AtomicU64>,
    _runtime: Runtime,
}

/// A time as a number of round trips.
pub fn trips(time: Duration) -> Figure {
    Figure::plain(time.div_duration_f64(ROUND_TRIP))
}

impl Relay {
    /// `variable` holds the URL of the service, on 127.0.0.1.
    pub fn to(variable: &str) -> Result<Self> {
        let url = service(variable)?;
        let target: u16 = url.rsplit(':').next().and_then(|rest| rest.split('/').next()).context("no port")?.parse()?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (port, sent) = (listener.local_addr()?.port(), Arc::<AtomicU64>::default());
        let counted = sent.clone();
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(connect(near, target, counted.clone()));
            }
        });
        Ok(Self { port, sent, _runtime: runtime })
    }

    /// How many messages have been sent to the service.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }
}

async fn connect(near: TcpStream, target: u16, sent: Arc<AtomicU64>) -> std::io::Result<()> {
    // TCP's own handshake.
    sleep(ROUND_TRIP).await;
    let far = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (near, far) = (near.into_split(), far.into_split());
    tokio::join!(carry(near.0, far.1, sent), carry(far.0, near.1, Arc::default()));
    Ok(())
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, count: Arc<AtomicU64>) {
    let (under_way, mut arriving) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            count.fetch_add(1, Relaxed);
            _ = under_way.send((Instant::now() + ROUND_TRIP / 2, buffer[..length].to_vec()));
        }
    });
    while let Some((due, message)) = arriving.recv().await {
        sleep_until(due).await;
        _ = to.write_all(&message).await;
    }
}
