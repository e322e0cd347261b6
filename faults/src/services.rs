//! Postgres and Redis of the harness's own, since it crashes them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use anyhow::Result;
use parking_lot::Mutex;
use rustix::process::{Signal, geteuid};

use crate::process::{Process, run, until};

/// Where a service listens now, or 0 while it is down.
pub type Port = Arc<AtomicU16>;

pub struct Service {
    /// A command whose last word is to be the port.
    words: Vec<&'static str>,
    log: PathBuf,
    ready: &'static str,
    crash: Signal,
    process: Mutex<Option<Process>>,
    pub port: Port,
}

impl Service {
    /// Its default is not to wait for the disk, and it seldom writes by itself, so a crash loses every commit that
    /// did not ask to be durable.
    pub fn postgres(dir: &Path) -> Result<Self> {
        let home = dir.join("postgres");
        std::fs::create_dir(&home)?;
        let mut user = Vec::new();
        if geteuid().is_root() {
            run(Command::new("chown").arg("nobody").arg(&home))?;
            user = vec!["--reuid=nobody", "--regid=65534", "--clear-groups"];
        }
        let initdb = "initdb --no-sync -U postgres -A trust -E UTF8 --locale=C -D data".split(' ');
        run(Command::new("setpriv").args(&user).args(initdb).current_dir(&home))?;
        let server = "postgres -D data -h 127.0.0.1 -c unix_socket_directories= -c fsync=on -c max_connections=300 \
            -c synchronous_commit=off -c wal_writer_delay=10s -p";
        let words = user.into_iter().chain(server.split(' ')).collect();
        // SIGQUIT is its immediate shutdown: no checkpoint, and crash recovery at the next start.
        Self::new(words, home.join("postgres.log"), "database system is ready", Signal::QUIT)
    }

    /// It syncs each write, since a Redis that forgets cannot keep the promise.
    pub fn redis(dir: &Path) -> Result<Self> {
        let words = "redis-server --bind 127.0.0.1 --appendonly yes --appendfsync always --port".split(' ').collect();
        Self::new(words, dir.join("redis.log"), "Ready to accept connections", Signal::KILL)
    }

    fn new(words: Vec<&'static str>, log: PathBuf, ready: &'static str, crash: Signal) -> Result<Self> {
        let service = Self { words, log, ready, crash, process: Mutex::default(), port: Port::default() };
        service.start().map(|()| service)
    }

    /// Tries again if another process takes the port between its choice and its use.
    pub fn start(&self) -> Result<()> {
        let attempt = || {
            let (_, port) = crate::http::listen()?;
            let mut process = Process::start(&[&self.words[..], &[&port.to_string()]].concat(), &self.log)?;
            process.says(self.ready)?;
            *self.process.lock() = Some(process);
            self.port.store(port, SeqCst);
            anyhow::Ok(())
        };
        attempt().or_else(|_| attempt()).or_else(|_| attempt())
    }

    pub fn crash(&self) -> Result<()> {
        self.port.store(0, SeqCst);
        let Some(mut process) = self.process.lock().take() else { return Ok(()) };
        process.signal(self.crash)?;
        until("a service to end", || process.ended().is_some())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.lock().as_mut().map_or(Ok(()), |process| process.signal(signal))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.crash();
    }
}

/// A client whose commits are durable.
pub fn postgres_client(port: &Port) -> Result<postgres::Client> {
    let port = port.load(SeqCst);
    anyhow::ensure!(port != 0, "Postgres is down");
    let mut config = postgres::Config::new();
    Ok(config
        .host("127.0.0.1")
        .port(port)
        .user("postgres")
        .options("-c synchronous_commit=on")
        .connect(postgres::NoTls)?)
}
