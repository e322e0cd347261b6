//! Stands between one instance and its store. Before Postgres it reads the protocol, to strike at a COMMIT.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use crate::http;
use crate::process::until;
use crate::services::Port;

/// What happens to the next COMMIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strike {
    /// The connection breaks, and Postgres never hears of the commit.
    CutBefore,
    /// Postgres commits, and the connection breaks before it can say so.
    CutAfter,
    /// The commit is held up on its way, while its transaction keeps its locks.
    StallBefore,
    /// Postgres commits, and its answer is held up.
    StallAfter,
}

#[derive(Default)]
pub struct Proxy {
    pub port: u16,
    /// A strike, and whether it waits for a transaction that stores events.
    armed: Mutex<Option<(Strike, bool)>>,
    stalling: AtomicBool,
    /// Bytes a second that may go to Postgres; 0 for no limit.
    pub bandwidth: AtomicU64,
    /// When all connections' messages so far will have passed at that rate.
    busy_until: Mutex<Option<Instant>>,
}

impl Proxy {
    pub fn postgres(server: Port) -> Result<Arc<Self>> {
        Self::start(server, Self::relay_messages)
    }

    pub fn plain(server: Port) -> Result<Arc<Self>> {
        Self::start(server, |_, mut client, mut server, _| io::copy(&mut client, &mut server).map(drop))
    }

    fn start(
        server: Port,
        relay: fn(&Self, &TcpStream, &TcpStream, &Mutex<()>) -> io::Result<()>,
    ) -> Result<Arc<Self>> {
        let (listener, port) = http::listen()?;
        let proxy = Arc::new(Self { port, ..Self::default() });
        let shared = proxy.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                let (proxy, Ok(server)) = (shared.clone(), http::connect(server.load(SeqCst))) else { continue };
                _ = (client.set_nodelay(true), server.set_read_timeout(None));
                spawn(move || {
                    let (client, server, answers) = (&client, &server, &Mutex::new(()));
                    let close = |_: io::Result<()>| _ = [client, server].map(|end| end.shutdown(Shutdown::Both));
                    std::thread::scope(|scope| {
                        scope.spawn(|| close(relay_answers(server, client, answers)));
                        close(relay(&proxy, client, server, answers));
                    });
                });
            }
        });
        Ok(proxy)
    }

    /// Waits for the strike to land, and runs `meanwhile`. A stall lasts until that returns.
    pub fn strike(&self, strike: Strike, at_events: bool, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stalling.store(true, SeqCst);
        *self.armed.lock() = Some((strike, at_events));
        let result = until("a COMMIT to strike", || self.armed.lock().is_none()).and_then(|()| meanwhile());
        self.stalling.store(false, SeqCst);
        result
    }

    fn throttle(&self, bytes: usize) {
        let Some(micros) = (bytes as u64 * 1_000_000).checked_div(self.bandwidth.load(SeqCst)) else { return };
        // A short burst passes at once: a sleep takes longer than a small message should.
        let (now, burst) = (Instant::now(), Duration::from_millis(50));
        let mut busy_until = self.busy_until.lock();
        let passed = busy_until.unwrap_or(now).max(now) + Duration::from_micros(micros);
        *busy_until = Some(passed);
        drop(busy_until);
        sleep(passed.saturating_duration_since(now + burst));
    }

    /// Holding `answers` keeps what Postgres says from the client.
    fn relay_messages(&self, client: &TcpStream, mut server: &TcpStream, answers: &Mutex<()>) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(64 << 10, client);
        let (mut pending, mut stores_events, mut prepared) = (Vec::new(), false, HashMap::new());
        // The start-up message has no tag.
        server.write_all(&read_message(&mut reader, 0)?)?;
        loop {
            let message = read_message(&mut reader, 1)?;
            let sql = sql_run_by(&message, &mut prepared);
            stores_events |= sql.contains("insert into oncehook.events");
            let commits = sql.rsplit(';').next().is_some_and(|last| last.trim() == "commit");
            let aimed = |&mut (_, at_events): &mut (Strike, bool)| commits && (stores_events || !at_events);
            let strike = self.armed.lock().take_if(aimed).map(|(strike, _)| strike);
            stores_events &= !commits;
            self.throttle(message.len());
            let Some(strike) = strike else {
                pending.extend_from_slice(&message);
                if reader.buffer().is_empty() || self.bandwidth.load(SeqCst) > 0 {
                    server.write_all(&std::mem::take(&mut pending))?;
                }
                continue;
            };
            server.write_all(&std::mem::take(&mut pending))?;
            let _held = answers.lock();
            if matches!(strike, Strike::CutAfter | Strike::StallAfter) {
                server.write_all(&message)?;
                sleep(Duration::from_millis(100));
            }
            if matches!(strike, Strike::CutBefore | Strike::CutAfter) {
                return client.shutdown(Shutdown::Both);
            }
            while self.stalling.load(SeqCst) {
                sleep(Duration::from_millis(10));
            }
            if strike == Strike::StallBefore {
                server.write_all(&message)?;
            }
        }
    }
}

fn relay_answers(mut server: &TcpStream, mut client: &TcpStream, answers: &Mutex<()>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = server.read(&mut buffer)?;
        let _turn = answers.lock();
        if length == 0 {
            return Ok(());
        }
        client.write_all(&buffer[..length])?;
    }
}

/// A message is a tag, a length that counts itself, and the rest.
fn read_message(reader: &mut impl Read, tag_bytes: usize) -> io::Result<Vec<u8>> {
    let mut head = [0; 5];
    reader.read_exact(&mut head[1 - tag_bytes..])?;
    let [_, length @ ..] = head;
    let mut message = vec![0; tag_bytes + u32::from_be_bytes(length) as usize];
    message[..tag_bytes + 4].copy_from_slice(&head[1 - tag_bytes..]);
    reader.read_exact(&mut message[tag_bytes + 4..])?;
    Ok(message)
}

/// The text that a Query or a Bind runs. A Parse puts its text in `prepared`, by name.
fn sql_run_by(message: &[u8], prepared: &mut HashMap<String, String>) -> String {
    let mut texts = message[5..].split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
    let text = match message[0] {
        b'Q' => texts.next(),
        b'B' => texts.nth(1).and_then(|name| prepared.get(&name).cloned()),
        b'P' => {
            prepared.extend(texts.next().zip(texts.next()));
            None
        }
        _ => None,
    };
    text.unwrap_or_default()
}
