//! Shows from system calls that on SQLite each event is written to the log, then synced, and only then answered 200.
//! No test that kills a process can show it, since the kernel keeps what was written but not synced.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::process::{at_once, until};
use crate::report::Promise;
use crate::rig::Rig;
use crate::truth::Webhook;

/// With `-D` the server stays the harness's own child, and `-y` names each descriptor's file.
pub const WRAPPER: &[&str] = &[
    "strace",
    "-Dfqy",
    "--seccomp-bpf",
    "--string-limit=70000",
    "--trace=write,writev,pwrite64,pwritev,sendto,sendmsg,fsync,fdatasync",
    "--output=calls.txt",
];
const SENDERS: usize = 8;
const EVENTS_EACH: usize = 12;

/// One system call, with the numbers of the lines on which it began and ended.
struct Call<'a> {
    text: &'a str,
    began: usize,
    ended: usize,
    failed: bool,
}

pub fn run(rig: Rig<'_>, dir: &Path) -> Result<()> {
    let instance = &rig.instances[0];
    // Several at once, so that they share commits.
    let ids = at_once(SENDERS, |sender| {
        let mut rng = Rng::with_seed(rig.options.seed.wrapping_add(sender as u64));
        let send = |_| {
            let webhook = Webhook::opaque(&mut rng, 100);
            std::thread::sleep(Duration::from_millis(rng.u64(..20)));
            until("a 200", || rig.traffic.send(&webhook, instance, &mut None) == Some(200)).map(|()| webhook.id)
        };
        (0..EVENTS_EACH).map(send).collect::<Result<Vec<_>>>()
    })?;
    instance.kill();
    let mut trace = String::new();
    until("the end of the trace", || {
        trace = std::fs::read_to_string(dir.join("calls.txt")).unwrap_or_default();
        trace.contains("+++ killed by SIGKILL")
    })?;

    let calls = parse(&trace);
    let on_log = |name: &str| -> Vec<_> {
        let is_on_log = |head: &str| head.contains(name) && head.ends_with("oncehook.db-wal");
        calls.iter().filter(|call| !call.failed && call.text.split('>').next().is_some_and(is_on_log)).collect()
    };
    let (writes, syncs) = (on_log("write"), on_log("sync("));
    let answers: Vec<_> = calls.iter().filter(|call| call.text.contains("HTTP/1.1 200 OK")).collect();
    for id in ids.concat() {
        let [written, answered] = [&writes, &answers].map(|calls| calls.iter().find(|call| call.text.contains(&id)));
        ensure!(answered.is_some(), "the trace does not show the 200 for {id}");
        let synced = written.zip(answered).is_some_and(|(written, answered)| {
            syncs.iter().any(|sync| written.ended < sync.began && sync.ended < answered.began)
        });
        rig.report.require(Promise::SyncBefore200, synced, || format!("no sync between the write of {id} and its 200"));
    }
    rig.report.note(format!("{} events traced, among {} syncs of the log", SENDERS * EVENTS_EACH, syncs.len()));
    Ok(())
}

/// A call that another thread's interrupts takes two lines: `… <unfinished ...>`, and later `<... name resumed> …`.
fn parse(trace: &str) -> Vec<Call<'_>> {
    let (mut calls, mut unfinished) = (Vec::new(), HashMap::new());
    for (number, line) in trace.lines().enumerate() {
        let Some((thread, text)) = line.split_once(' ') else { continue };
        let failed = text.rsplit_once(" = ").is_none_or(|(_, result)| result.starts_with(['-', '?']));
        if text.ends_with("<unfinished ...>") {
            unfinished.insert(thread, calls.len());
            calls.push(Call { text, began: number, ended: usize::MAX, failed: true });
        } else if let Some(at) = unfinished.remove(thread) {
            (calls[at].ended, calls[at].failed) = (number, failed);
        } else {
            calls.push(Call { text, began: number, ended: number, failed });
        }
    }
    calls
}
