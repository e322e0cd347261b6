use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn keeps_each_event_once_over_a_restart(database: &str) {
    let project = Project::with(CONFIG);
    let server = project.serve(database);
    assert_eq!(server.webhook(&event("evt_1")).json(), json!({"status": "accepted", "id": "evt_1"}));
    drop(server);
    let server = project.serve(database);
    assert_eq!(server.webhook(&event("evt_1")).json()["status"], "duplicate");
    assert_eq!(server.api("GET /v1/events/stripe/evt_1/raw", "").body, event("evt_1"));
    assert_eq!(project.json(&format!("events list {database}"))["data"][0]["id"], "evt_1");
}

#[test]
fn keeps_each_event_once_on_sqlite() {
    keeps_each_event_once_over_a_restart("");
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn keeps_each_event_once_through_pgbouncer() {
    let name = format!("cli_{}", std::process::id());
    let postgres = std::env::var("TEST_POSTGRES_URL").unwrap();
    assert!(
        Command::new("psql").args([&postgres, "-qXc", &format!("create database {name}")]).status().unwrap().success()
    );
    let pooler = std::env::var("TEST_PGBOUNCER_URL").unwrap();
    keeps_each_event_once_over_a_restart(&format!("--database {}/{name}", pooler.rsplit_once('/').unwrap().0));
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_database_that_does_not_exist_stops_the_start() {
    let url = std::env::var("TEST_POSTGRES_URL").unwrap().replace('@', ":hunter2@") + "_missing";
    let error = Project::with(CONFIG).fail(&format!("serve --listen 127.0.0.1:0 --database {url}"));
    assert!(error.contains("does not exist") && !error.contains("hunter2"), "{error}");
}

#[test]
fn waits_for_a_database_that_is_down() {
    let down = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://app:hunter2@{}/app", down.local_addr().unwrap());
    std::thread::spawn(move || down.incoming().for_each(drop));
    let project = Project::with(CONFIG);
    let mut server =
        Server::of(project.spawn(&mut project.command(&format!("serve --listen 127.0.0.1:0 --database {url}"))));
    assert_eq!(server.request("GET /healthz", "", "").status, 200);
    for answer in [server.request("GET /readyz", "", ""), server.webhook(&event("a")), server.api("GET /v1/events", "")]
    {
        assert_eq!(answer.refusal(), "503 unavailable");
        assert!(answer.head.contains("retry-after"));
    }
    server.process.prints("waiting for Postgres");
    server.process.terminate();
    assert!(server.process.wait().success());
    assert!(!server.process.output().contains("hunter2"));
}

#[test]
fn faults_in_the_set_up_stop_the_start() {
    let project = Project::with(CONFIG);
    project.write("notes.db", "This is not a database, though it is long enough to have a header like one.".repeat(9));
    for file in ["notes.db", "notes.db/inside.db"] {
        let error = project.fail(&format!("serve --listen 127.0.0.1:0 --database sqlite://{file}"));
        assert!(error.contains(&format!("cannot use sqlite://{file}")), "{error}");
    }
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(project.fail(&format!("serve --listen {}", taken.local_addr().unwrap())).contains("cannot listen"));
    assert!(project.fail("serve --config absent.toml").contains("cannot read absent.toml"));
    project.write(".env", "A=1\r\nB=Bearer hunter2\r\n");
    let error = project.fail("serve");
    assert!(error.contains(".env:2:") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_dotenv_file_as_windows_saves_it_is_enough() {
    let project = Project::empty();
    project.write(".env", format!("\u{feff}STRIPE_WEBHOOK_SECRET={SECRET}\r\n# a comment\r\n"));
    let server = project.serve("");
    assert_eq!(server.webhook(&event("evt_1")).status, 200);
    let token = project.run("token");
    assert_eq!(server.request("GET /v1/events", &bearer(&token), "").status, 200);
    drop(server);
    assert_eq!(project.serve("").request("GET /v1/events", &bearer(&token), "").status, 200);
}

#[test]
fn sigterm_finishes_requests_and_cuts_waits_short() {
    let project = Project::with(CONFIG);
    let mut server = project.serve("");
    let _idle = server.open("");
    let waiting = server.open(&request("GET /v1/subjects/u?wait_for=pro&timeout=60", &bearer(TOKEN), ""));
    let whole = webhook(&event("evt_1"));
    let (head, body) = whole.split_once("\r\n\r\n").unwrap();
    let mut sending = server.open(&format!("{head}\r\nexpect: 100-continue\r\n\r\n"));
    sending.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    server.get("/v1/subjects/u");

    server.process.terminate();
    server.process.prints("stopping");
    assert_eq!(Answer::read(waiting).json()["entitlements"], json!({}));
    sending.write_all(body.as_bytes()).unwrap();
    assert_eq!(Answer::read(sending).json()["status"], "accepted");
    assert!(server.process.wait().success());
    assert!(!server.process.output().contains("did not finish"));
}

#[test]
fn json_logs_show_arrivals_and_refusals() {
    let project = Project::with(CONFIG);
    let server = project.serve("--log-format json");
    server.webhook(&event("evt_seen"));
    let forged = server.open(&webhook(&event("evt_1")).replace("evt_1", "evt_2"));
    assert_eq!(Answer::read(forged).status, 400);
    let lines: Vec<Value> = server.process.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["id"] == "evt_seen"), "{lines:?}");
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["source"] == "stripe"), "{lines:?}");
    assert!(!server.process.output().contains(SECRET));
}
