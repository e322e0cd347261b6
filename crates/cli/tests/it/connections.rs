use std::io::Read;

use crate::support::*;

fn with_few_files(project: &Project, files: usize) -> Server {
    let script = format!("ulimit -n {files} && exec \"$0\" serve --listen 127.0.0.1:0");
    Server::of(project.spawn(project.program("/bin/sh").args(["-c", &script, EXECUTABLE]))).ready()
}

#[test]
fn idle_and_trickling_connections_keep_no_webhook_out() {
    let project = Project::with(CONFIG);
    let mut server = with_few_files(&project, 128);
    let waiting = server.open(&request("GET /v1/subjects/u?wait_for=pro&timeout=60", &bearer(TOKEN), ""));
    server.get("/v1/subjects/u");
    let starts = ["", "POST /webhooks/str", "POST /webhooks/stripe HTTP/1.1\r\ncontent-length: 900\r\n\r\n{"];
    let _crowd: Vec<_> = starts.iter().cycle().take(300).map(|start| server.open(start)).collect();
    assert_eq!(server.webhook(&event("evt_1")).status, 200);
    server.process.prints("too many connections");
    server.api("PUT /v1/subjects/u/grants/pro", r#"{"until": null}"#);
    assert!(Answer::read(waiting).json()["entitlements"]["pro"].is_object());
}

#[test]
fn running_out_of_files_is_survived() {
    let project = Project::with(CONFIG);
    // So few that the store's own files leave less than the connections' half.
    let mut server = with_few_files(&project, 28);
    let _crowd: Vec<_> = (0..60).map(|_| server.open("")).collect();
    server.process.prints("cannot accept a connection");
    assert_eq!(server.webhook(&event("evt_1")).status, 200);
}

#[test]
fn a_head_that_is_late_or_huge_ends_the_connection() {
    let project = Project::with(CONFIG);
    let server = project.serve("");
    let mut late = server.open("POST /webhooks/stripe HTTP/1.1\r\n");
    let mut status = [0; 12];
    server.open(&format!("GET /healthz HTTP/1.1\r\ncookie: {}", "a".repeat(40_000))).read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    assert_eq!(late.read(&mut status).unwrap(), 0);
}

#[test]
fn a_sender_that_is_refused_while_it_writes_still_gets_the_refusal() {
    let project = Project::with(CONFIG);
    let server = project.serve("");
    assert_eq!(server.request("POST /webhooks/stripe", "", &" ".repeat(11 << 20)).status, 413);
}
