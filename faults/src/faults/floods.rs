//! Traffic that takes the server's connections, memory or time, while real webhooks must still get through.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::progress;
use crate::app::Mischief;
use crate::http::{self, Connection};
use crate::instance::Instance;
use crate::process::{at_once, until};
use crate::report::Promise;
use crate::rig::{Api, Rig};
use crate::truth::{OPAQUE, Webhook, digest};

/// More than the server keeps open.
const CROWD: usize = 5000;
const LARGEST_BODY: usize = 10 << 20;
/// Together they announce more than the memory cap.
const UNFINISHED_BODIES: usize = 80;

/// Opens connections that say nothing, or that send a head or a body a byte at a time.
pub fn crowd(rig: &Rig<'_>, instance: &Instance, rng: &mut Rng, trickle: bool) -> Result<()> {
    // The other scenarios need files too.
    let room = rlimit::Resource::NOFILE.get()?.0 as usize / 2;
    // Each has sent as much as it may without drawing on the budget for large bodies.
    let head = format!("POST /webhooks/stripe HTTP/1.1\r\nslow: {}", "x".repeat(30_000));
    let openings = [head.into(), [http::post("stripe", "", 65_000), vec![b'x'; 64_000]].concat()];
    // To make room, the server may close a connection that a provider has kept.
    instance.excused(|| {
        let mut crowd = Vec::new();
        for opening in openings.iter().cycle().take(CROWD.min(room)) {
            let mut stream = http::connect(instance.port())?;
            _ = stream.write_all(if trickle { opening } else { &[] });
            crowd.push(stream);
        }
        for _ in 0..4 {
            for mut stream in crowd.iter().filter(|_| trickle) {
                _ = stream.write_all(b"x");
            }
            get_through(rig, instance, &Webhook::opaque(rng, 500))?;
            sleep(Duration::from_millis(500));
        }
        rig.report.note(format!("{} connections: peak memory {} MiB", crowd.len(), instance.peak_mib()));
        Ok(())
    })
}

/// Sends on new connections until the answer is 200. A 503 is tried again, but every try must be answered.
fn get_through(rig: &Rig<'_>, instance: &Instance, webhook: &Webhook) -> Result<()> {
    until("a webhook to get through", || {
        let status = rig.traffic.send(webhook, instance, &mut None);
        rig.report.require(Promise::ClearAnswers, status.is_some(), || "a flood kept a webhook out".into());
        status == Some(200)
    })
}

/// First bodies that lack only their last byte, and then real ones that pile up behind an app that hangs.
pub fn largest_bodies(rig: &Rig<'_>, instance: &Instance, rng: &mut Rng) -> Result<()> {
    let unfinished = [http::post(OPAQUE, "", LARGEST_BODY), vec![0; LARGEST_BODY - 1]].concat();
    let send = || {
        let mut stream = http::connect(instance.port())?;
        _ = stream.write_all(&unfinished);
        Ok(stream)
    };
    let held: Vec<TcpStream> = at_once(UNFINISHED_BODIES, |_| send())?;
    progress([instance])?;
    drop(held);

    // A debug build takes about a second to hash one.
    let count = if rig.options.deliveries > 0 { 48 } else { 2 };
    let webhooks: Vec<_> = (0..count).map(|_| Webhook::opaque(rng, LARGEST_BODY)).collect();
    rig.app.misbehave(Mischief::Hangs, || {
        // The server may close a connection whose body it has refused.
        let send = |at| until("a large body", || rig.traffic.send(&webhooks[at], instance, &mut None) == Some(200));
        instance.excused(|| at_once(count, send).map(drop))
    })?;
    let digests: Vec<_> = webhooks.iter().map(|webhook| digest(&webhook.body)).collect();
    until("their delivery", || digests.iter().all(|body| rig.app.applied.lock().events.contains_key(body)))?;
    rig.report.note(format!("{count} bodies of 10 MiB: peak memory {} MiB", instance.peak_mib()));
    Ok(())
}

/// Each is answered 400 and leaves nothing behind: no event, and no line of its own in the log.
pub fn bad_signatures(rig: &Rig<'_>, instance: &Instance) -> Result<()> {
    let (senders, each) = (16, if rig.options.deliveries > 0 { 10_000 } else { 250 });
    let body = r#"{"id": "evt_forged", "type": "invoice.paid", "livemode": true}"#;
    let header = format!("stripe-signature: t={},v1={}\r\n", jiff::Timestamp::now().as_second(), "0".repeat(64));
    let request = [&http::post("stripe", &header, body.len())[..], body.as_bytes()].concat();
    let started = Instant::now();
    at_once(senders, |_| {
        let mut connection = Connection::open(instance.port())?;
        for _ in 0..each {
            let status = connection.ask(&request)?.status();
            rig.report.require(Promise::ClearAnswers, status == 400, || format!("a forgery was answered {status}"));
        }
        Ok(())
    })?;
    let (seconds, lines) = (started.elapsed().as_secs() + 2, instance.process()?.log().matches("refused: ").count());
    rig.report.require(Promise::Bounded, lines as u64 <= 50 * seconds, || format!("forgeries logged {lines} lines"));
    ensure!(Api::open(instance)?.get("/v1/events/stripe/evt_forged")?.status() == 404, "a forgery was stored");
    rig.report.note(format!("{} forgeries: {lines} lines logged", senders * each));
    Ok(())
}
