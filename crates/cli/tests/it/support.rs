use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use oncehook::Source;
use oncehook::providers::Stripe;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const EXECUTABLE: &str = env!("CARGO_BIN_EXE_oncehook");
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TOKEN: &str = "a-token-for-the-tests";
pub const SECRET: &str = "whsec_for_the_tests";
pub const CONFIG: &str = "api_token = 'a-token-for-the-tests'\n[sources.stripe]\nsecret = 'whsec_for_the_tests'\n";

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A folder in which commands run, with no variables from outside.
pub struct Project(TempDir);

impl Project {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(config: &str) -> Self {
        let project = Self::empty();
        project.write("oncehook.toml", config);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear().env("TMPDIR", self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(EXECUTABLE);
        command.args(arguments.split_whitespace());
        command
    }

    /// What a command that succeeds prints.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8_lossy(&stderr));
        assert!(status.success(), "oncehook {arguments}: {stdout}{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// What a command that fails prints.
    #[track_caller]
    pub fn fail(&self, arguments: &str) -> String {
        let mut process = self.spawn(&mut self.command(arguments));
        assert_eq!(process.wait().code(), Some(1), "oncehook {arguments}: {}", process.output());
        process.output()
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let log = self.path(&format!("{}.log", COUNT.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&log).unwrap();
        Process { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    /// Starts a server, and tells later commands its address through `.env`.
    pub fn serve(&self, arguments: &str) -> Server {
        let server = Server::of(self.spawn(&mut self.command(&format!("serve --listen 127.0.0.1:0 {arguments}"))));
        let before = fs::read_to_string(self.path(".env")).unwrap_or_default();
        self.write(".env", format!("{before}\nONCEHOOK_LISTEN={}\n", server.address));
        server.ready()
    }
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for `text` to be printed, and returns what follows it.
    #[track_caller]
    pub fn prints(&mut self, text: &str) -> String {
        eventually(&format!("{text:?} is printed"), || {
            let ended = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            let rest = output.split_once(text).map(|(_, rest)| rest.to_owned());
            assert!(rest.is_some() || !ended, "it ended without printing {text:?}: {output}");
            rest
        })
    }

    pub fn terminate(&self) {
        assert!(Command::new("sh").arg("-c").arg(format!("kill {}", self.child.id())).status().unwrap().success());
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub address: String,
}

impl Server {
    pub fn of(mut process: Process) -> Self {
        let port: String = process.prints("http://127.0.0.1:").chars().take_while(char::is_ascii_digit).collect();
        Self { process, address: format!("127.0.0.1:{port}") }
    }

    pub fn ready(self) -> Self {
        eventually("the server is ready", || (self.request("GET /readyz", "", "").status == 200).then_some(()));
        self
    }

    /// Opens a connection and writes to it.
    pub fn open(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    pub fn request(&self, line: &str, headers: &str, body: &str) -> Answer {
        Answer::read(self.open(&request(line, headers, body)))
    }

    pub fn api(&self, line: &str, body: &str) -> Answer {
        self.request(line, &bearer(TOKEN), body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let answer = self.api(&format!("GET {path}"), "");
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.json()
    }

    pub fn webhook(&self, body: &str) -> Answer {
        Answer::read(self.open(&webhook(body)))
    }
}

pub fn bearer(token: &str) -> String {
    format!("authorization: Bearer {}\r\n", token.trim())
}

pub fn request(line: &str, headers: &str, body: &str) -> String {
    format!(
        "{line} HTTP/1.1\r\nhost: test\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

/// A whole request, signed as Stripe would sign it.
pub fn webhook(body: &str) -> String {
    let headers = Source::from(Stripe::new(SECRET).unwrap()).sign_body(body.as_bytes(), "", jiff::Timestamp::now());
    let signature = format!("stripe-signature: {}\r\n", headers["stripe-signature"].to_str().unwrap());
    request("POST /webhooks/stripe", &signature, body)
}

pub fn event(id: &str) -> String {
    json!({"id": id, "type": "invoice.paid", "livemode": true, "created": 1, "data": {"object": {"id": "in_1"}}})
        .to_string()
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("an answer");
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.head, self.body))
    }

    /// The status, and the error's code.
    #[track_caller]
    pub fn refusal(&self) -> String {
        format!("{} {}", self.status, self.json()["error"]["code"].as_str().unwrap_or(&self.body))
    }
}
