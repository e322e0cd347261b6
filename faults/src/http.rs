//! Just enough HTTP/1.1 over a bare socket, since the harness has to misbehave in ways that a library would not.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(120);

pub fn listen() -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

/// Port 0 stands for a process that is down: its last port may be someone else's by now.
pub fn connect(port: u16) -> io::Result<TcpStream> {
    if port == 0 {
        return Err(ErrorKind::NotConnected.into());
    }
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// A request or a response.
pub struct Message {
    head: String,
    pub body: Vec<u8>,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.head.get(9..12).and_then(|code| code.parse().ok()).unwrap_or(0)
    }

    /// hyper writes names in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn open(port: u16) -> io::Result<Self> {
        connect(port).map(Self::new)
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn read(&mut self) -> io::Result<Message> {
        let mut message = Message { head: String::new(), body: Vec::new() };
        while !message.head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut message.head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        message.body = vec![0; message.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
        self.0.read_exact(&mut message.body)?;
        Ok(message)
    }

    /// A server may answer before it has taken the whole request.
    pub fn ask(&mut self, request: &[u8]) -> io::Result<Message> {
        let sent = self.stream().write_all(request);
        self.read().map_err(|error| sent.err().unwrap_or(error))
    }
}

/// The head of a webhook. Each of `headers` ends in CRLF.
pub fn post(source: &str, headers: &str, length: usize) -> Vec<u8> {
    format!("POST /webhooks/{source} HTTP/1.1\r\nhost: faults\r\n{headers}content-length: {length}\r\n\r\n").into()
}
