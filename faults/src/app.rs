//! The destination: an app that applies each delivery once, remembers what it applied, and misbehaves when told to.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{sleep, spawn};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use postgres::types::Type;

use crate::http::{self, Connection, Message};
use crate::process::until;
use crate::services::{Port, postgres_client};
use crate::truth::digest;

/// One in so many deliveries is applied and then answered 500, so that it comes again.
const FAILS_ONE_IN: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mischief {
    /// It takes the request, and never answers.
    Hangs,
    /// It resets the connection, after applying the delivery.
    Resets,
    /// It applies the delivery, and its answer's body never ends.
    Rambles,
}

/// What the app has applied.
#[derive(Default)]
pub struct Applied {
    /// The `webhook-id` that each event's body came with.
    pub events: HashMap<u128, String>,
    /// Bodies that came with more than one.
    pub rekeyed: u64,
    pub keys: HashSet<String>,
    /// In the order in which they were applied.
    pub notices: Vec<Vec<u8>>,
    pub repeats: u64,
}

#[derive(Default)]
pub struct App {
    pub port: u16,
    /// The database that it shares with oncehook, if any.
    postgres: Option<Port>,
    idle: Mutex<Vec<postgres::Client>>,
    mischief: Mutex<Option<Mischief>>,
    struck: AtomicU64,
    pub applied: Mutex<Applied>,
}

impl App {
    pub fn start(postgres: Option<Port>) -> Result<Arc<Self>> {
        if let Some(port) = &postgres {
            // With no unique key, so that only `settle` stands between a repeat and a second row.
            postgres_client(port)?.batch_execute("create table effects (key text not null)")?;
        }
        let (listener, port) = http::listen()?;
        let app = Arc::new(Self { port, postgres, ..Self::default() });
        let shared = app.clone();
        spawn(move || {
            for stream in listener.incoming().flatten() {
                let app = shared.clone();
                spawn(move || app.serve(stream));
            }
        });
        Ok(app)
    }

    /// Misbehaves until a delivery has met with it, and `meanwhile` has returned.
    pub fn misbehave(&self, mischief: Mischief, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.struck.load(SeqCst);
        *self.mischief.lock() = Some(mischief);
        let result = until("a delivery to the app", || self.struck.load(SeqCst) > before).and_then(|()| meanwhile());
        *self.mischief.lock() = None;
        result
    }

    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(stream);
        loop {
            let request = connection.read()?;
            let (mischief, mut stream) = (*self.mischief.lock(), connection.stream());
            self.struck.fetch_add(mischief.is_some().into(), SeqCst);
            if mischief == Some(Mischief::Hangs) {
                drop(request);
                return io::copy(&mut stream, &mut io::sink()).map(drop);
            }
            let status = if self.apply(request).is_ok() && fastrand::u32(..FAILS_ONE_IN) > 0 { 200 } else { 500 };
            match mischief {
                Some(Mischief::Resets) => {
                    return Ok(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?);
                }
                Some(_) => return ramble(stream, status),
                None => stream.write_all(format!("HTTP/1.1 {status} Done\r\ncontent-length: 0\r\n\r\n").as_bytes())?,
            }
        }
    }

    fn apply(&self, request: Message) -> Result<()> {
        let key = request.header("webhook-id").unwrap_or_default().to_owned();
        if let Some(port) = &self.postgres {
            let idle = self.idle.lock().pop();
            let mut client = idle.map_or_else(|| postgres_client(port), Ok)?;
            let effect = "insert into effects select $1 where oncehook.settle($1)";
            // When one connection is lost, the others are too.
            client.query_typed(effect, &[(&key, Type::TEXT)]).inspect_err(|_| self.idle.lock().clear())?;
            self.idle.lock().push(client);
        }
        let event = request.header("oncehook-source").map(|_| digest(&request.body));
        let applied = &mut *self.applied.lock();
        let first = applied.keys.insert(key.clone());
        applied.repeats += u64::from(!first);
        match event.map(|digest| applied.events.entry(digest)) {
            Some(Entry::Occupied(known)) => applied.rekeyed += u64::from(*known.get() != key),
            Some(Entry::Vacant(place)) if first => _ = place.insert(key),
            None if first => applied.notices.push(request.body),
            _ => {}
        }
        Ok(())
    }
}

/// Either floods or trickles, until the other side hangs up.
fn ramble(mut stream: &TcpStream, status: u16) -> io::Result<()> {
    let chunk = vec![b'x'; if fastrand::bool() { 1 << 20 } else { 1 }];
    write!(stream, "HTTP/1.1 {status} Endless\r\n\r\n")?;
    loop {
        stream.write_all(&chunk)?;
        sleep(Duration::from_millis(10));
    }
}
