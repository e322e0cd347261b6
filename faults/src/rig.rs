//! Servers on one SQL store, with the app that they deliver to.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::Options;
use crate::app::App;
use crate::http::{Connection, Message};
use crate::instance::Instance;
use crate::process::until;
use crate::proxy::Proxy;
use crate::report::Report;
use crate::services::Service;
use crate::traffic::Traffic;
use crate::truth::{self, SECRET};

const TOKEN: &str = "the-api-token-of-the-fault-harness";
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Store {
    Sqlite(PathBuf),
    /// With a proxy for each instance.
    Postgres(Service, Vec<Arc<Proxy>>),
}

impl Store {
    pub fn postgres(dir: &Path, instances: usize) -> Result<Self> {
        let server = Service::postgres(dir)?;
        let proxies = (0..instances).map(|_| Proxy::postgres(server.port.clone())).collect::<Result<_>>()?;
        Ok(Self::Postgres(server, proxies))
    }

    /// One for each instance.
    fn urls(&self) -> Vec<String> {
        let through =
            |proxy: &Arc<Proxy>| format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", proxy.port);
        match self {
            Self::Sqlite(file) => vec![format!("sqlite://{}", file.display())],
            Self::Postgres(_, proxies) => proxies.iter().map(through).collect(),
        }
    }
}

pub struct Rig<'a> {
    pub options: &'a Options,
    pub report: &'a Report,
    pub traffic: Traffic<'a>,
    pub instances: Vec<Instance>,
    pub app: Arc<App>,
    pub store: Store,
    /// A server that has had more than this resident would have been killed under such a limit.
    pub memory_cap_mib: u64,
}

impl<'a> Rig<'a> {
    /// `wrapper` is a command that runs each server in its own process.
    pub fn start(options: &'a Options, dir: &Path, report: &'a Report, store: Store, wrapper: &[&str]) -> Result<Self> {
        let app = App::start(match &store {
            Store::Postgres(server, _) => Some(server.port.clone()),
            Store::Sqlite(_) => None,
        })?;
        // More attempts than any fault can use up.
        let retry = ["\"500ms\""; 500].join(", ");
        let (settings, port, timeout) = (truth::settings(), app.port, DELIVERY_TIMEOUT.as_secs());
        let config = format!(
            "api_token = \"{TOKEN}\"\n{settings}[destinations.app]\nurl = \"http://127.0.0.1:{port}/\"\n\
            secret = \"{SECRET}\"\nnotices = [\"*\"]\nretry = [{retry}]\ntimeout = \"{timeout}s\"\n"
        );
        std::fs::write(dir.join("oncehook.toml"), config)?;
        let start = |(url, number): (String, u32)| {
            let binary = options.binary.to_string_lossy();
            let serve = [&*binary, "serve", "--listen", "127.0.0.1:0", "--database", &url];
            let words = wrapper.iter().chain(&serve).map(|word| word.to_string()).collect();
            Instance::start(words, dir.join(format!("instance-{number}.log")))
        };
        let instances = store.urls().into_iter().zip(1..).map(start).collect::<Result<Vec<_>>>()?;
        for instance in &instances {
            until("a server to be ready", || Api::open(instance).and_then(|mut api| api.json("/readyz")).is_ok())?;
        }
        Ok(Self { options, report, traffic: Traffic::new(options, report), instances, app, store, memory_cap_mib: 200 })
    }
}

/// The server's own API, which is all that the checker reads the store through.
pub struct Api(Connection);

impl Api {
    pub fn open(instance: &Instance) -> Result<Self> {
        Ok(Self(Connection::open(instance.port())?))
    }

    pub fn get(&mut self, path: &str) -> Result<Message> {
        let request = format!("GET {path} HTTP/1.1\r\nhost: faults\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        Ok(self.0.ask(request.as_bytes())?)
    }

    pub fn json(&mut self, path: &str) -> Result<serde_json::Value> {
        let answer = self.get(path)?;
        ensure!(answer.status() == 200, "GET {path} was answered {}: {}", answer.status(), answer.json());
        Ok(answer.json())
    }
}
