//! The load driver: one thread, and one request in flight on each connection. It shares the machine with what it
//! measures, so it speaks just enough HTTP.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::traffic::Traffic;

/// No run lasts longer, whatever it has left to send.
const LONGEST: Duration = Duration::from_secs(900);
/// How long the last answers may take.
const GRACE: Duration = Duration::from_secs(60);

/// How hard to send, and until when.
#[derive(Clone, Copy)]
pub struct Load {
    connections: usize,
    time: Duration,
    requests: u64,
}

impl Load {
    pub fn lasting(time: Duration) -> Self {
        Self { connections: 64, time, requests: u64::MAX }
    }

    pub fn of(requests: u64) -> Self {
        Self { requests, ..Self::lasting(LONGEST) }
    }

    pub fn on(self, connections: usize) -> Self {
        Self { connections, ..self }
    }
}

/// What a run achieved. Every answer was a 200.
#[derive(Clone, Copy)]
pub struct Measured {
    pub answered: u64,
    pub elapsed: Duration,
    pub p50: Duration,
    pub p99: Duration,
}

/// Sends requests numbered from `first` to `path`, with the connections spread over `ports` of 127.0.0.1.
pub fn drive(ports: &[u16], path: &str, traffic: &Traffic, first: u64, load: Load) -> Result<Measured> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    let connect = |index: usize| TcpStream::connect((Ipv4Addr::LOCALHOST, ports[index % ports.len()]));
    let streams = runtime.block_on(try_join_all((0..load.connections).map(connect)))?;

    let (sent, waits, start) = (Cell::new(0), RefCell::new(Vec::new()), Instant::now());
    let converse = async |mut stream: TcpStream| {
        stream.set_nodelay(true)?;
        let (mut request, mut answer, mut expected) = (Vec::new(), Vec::with_capacity(1 << 16), traffic.expected);
        while sent.get() < load.requests && (sent.get() == 0 || start.elapsed() < load.time) {
            request.clear();
            (traffic.write)(path, first + sent.replace(sent.get() + 1), &mut request);
            let asked = Instant::now();
            stream.write_all(&request).await?;
            receive(&mut stream, &mut answer).await?;
            waits.borrow_mut().push(asked.elapsed());
            if let Some(text) = expected.take() {
                let answer = String::from_utf8_lossy(&answer);
                ensure!(answer.contains(text), "an answer lacks {text}: {answer}");
            }
        }
        Ok(())
    };
    let all = tokio::time::timeout(load.time + GRACE, try_join_all(streams.into_iter().map(converse)));
    runtime.block_on(all).context("a request was never answered")??;

    let (elapsed, mut waits) = (start.elapsed(), waits.into_inner());
    waits.sort_unstable();
    Ok(Measured { answered: sent.get(), elapsed, p50: waits[waits.len() / 2], p99: waits[waits.len() * 99 / 100] })
}

async fn receive(stream: &mut TcpStream, answer: &mut Vec<u8>) -> Result<()> {
    answer.clear();
    loop {
        ensure!(stream.read_buf(answer).await? > 0, "the server closed a connection");
        if let Some(status) = status_if_whole(answer)? {
            ensure!(status == 200, "an answer was not 200: {}", String::from_utf8_lossy(answer));
            return Ok(());
        }
    }
}

fn status_if_whole(answer: &[u8]) -> Result<Option<u16>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = head.parse(answer)? else { return Ok(None) };
    let whole = match head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(length) => answer.len() >= head_bytes + str::from_utf8(length.value)?.parse::<usize>()?,
        // Chunked. Nothing is pipelined, so the last chunk ends the buffer.
        None => answer.ends_with(b"\r\n0\r\n\r\n"),
    };
    Ok(head.code.filter(|_| whole))
}

#[cfg(test)]
mod tests {
    use super::status_if_whole;

    #[test]
    fn an_answer_counts_only_once_it_is_whole() {
        let sized = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}";
        let chunked = "HTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
        for (answer, status) in [(sized.as_bytes(), 200), (chunked.as_bytes(), 503)] {
            assert!((0..answer.len()).all(|end| status_if_whole(&answer[..end]).unwrap().is_none()));
            assert_eq!(status_if_whole(answer).unwrap(), Some(status));
        }
    }
}
