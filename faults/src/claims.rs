//! Apps that use the library on Redis. The harness starts itself as each of them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncehook::{ClaimStore, Event};
use rustix::process::Signal;

use crate::Options;
use crate::faults::{kill, progress};
use crate::instance::Instance;
use crate::process::{at_once, until};
use crate::proxy::Proxy;
use crate::report::{Promise, Report};
use crate::services::Service;
use crate::traffic::{Pace, Traffic};
use crate::truth::{OPAQUE, SOURCES, Webhook, digest};

/// With this variable set, the harness is such an app.
pub const REDIS_URL: &str = "FAULTS_REDIS_URL";
/// Each run of the handler adds its event's digest as a line.
const RUNS: &str = "runs.txt";
/// How long a killed app keeps its events from the others.
const LEASE: Duration = Duration::from_secs(15);

#[tokio::main(flavor = "current_thread")]
pub async fn serve(redis: &str) -> Result<()> {
    let hook = oncehook::Webhook::new(SOURCES[OPAQUE].clone(), ClaimStore::redis(redis)?.with_lease(LEASE));
    let hook =
        SOURCES.values().filter(|source| source.name() != OPAQUE).cloned().fold(hook, |hook, one| hook.source(one));
    let hook = hook.fallback(async |event: Event| {
        // Long enough for copies to meet, and for a fault to find a handler running.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let line = format!("{}\n", digest(&event.raw));
        Ok(File::options().create(true).append(true).open(RUNS)?.write_all(line.as_bytes())?)
    });
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, axum::Router::new().route_service("/webhooks/{source}", hook)).await?)
}

pub fn run(options: &Options, dir: &Path, report: &Report) -> Result<()> {
    let redis = Service::redis(dir)?;
    let url = format!("redis://127.0.0.1:{}", Proxy::plain(redis.port.clone())?.port);
    let words = vec!["env".into(), format!("{REDIS_URL}={url}"), std::env::current_exe()?.to_string_lossy().into()];
    let apps: Vec<_> =
        (1..=3).map(|number| Instance::new(words.clone(), dir.join(format!("app-{number}.log")))).collect();
    apps.iter().try_for_each(Instance::start)?;
    let mut traffic = Traffic::new(options, report);
    traffic.claims = true;
    let pace = Pace { pause: Duration::from_millis(50), ..Pace::TRICKLE };

    // A fault may repeat a handler that it interrupts. It may not repeat one that had finished before it.
    traffic.run(&apps, pace, || until("deliveries", || traffic.delivered.load(SeqCst) >= 200))?;
    let finished: Vec<_> = traffic.answered.lock().keys().copied().collect();

    let mut rng = Rng::with_seed(!options.seed);
    let unheard: Vec<_> = (0..apps.len()).map(|_| Webhook::opaque(&mut rng, 100)).collect();
    let all_refuse = || {
        let statuses = at_once(apps.len(), |at| Ok(traffic.send(&unheard[at], &apps[at], &mut None)))?;
        let refused = statuses.iter().all(|status| *status == Some(503));
        report.require(Promise::ClearAnswers, refused, || format!("{statuses:?} while Redis was down"));
        anyhow::Ok(())
    };
    traffic.run(&apps, pace, || {
        progress(&apps)?;
        kill(&apps[0], || progress(&apps[1..]))?;
        progress(&apps)?;
        redis.crash().and_then(|()| all_refuse()).and_then(|()| redis.start())?;
        progress(&apps)?;
        redis.signal(Signal::STOP).and_then(|()| all_refuse()).and(redis.signal(Signal::CONT))?;
        progress(&apps)
    })?;

    let mut runs = HashMap::<u128, u32>::new();
    for line in std::fs::read_to_string(dir.join(RUNS))?.lines() {
        *runs.entry(line.parse()?).or_default() += 1;
    }
    for (body, event) in &*traffic.answered.lock() {
        let times = runs.get(body).copied().unwrap_or(0);
        report.require(Promise::NothingLost, times > 0, || format!("{} was never handled", event.id));
        let once = times <= 1 || !finished.contains(body);
        report.require(Promise::EffectOnce, once, || format!("{} was handled {times} times", event.id));
    }
    let ran = unheard.iter().any(|webhook| runs.contains_key(&digest(&webhook.body)));
    report.require(Promise::EffectOnce, !ran, || "a handler ran while Redis was down".into());
    report.note("3 faults: an app killed, Redis killed, Redis frozen".into());
    report.note(traffic.summary());
    report.note(format!("{} interrupted handlers ran again", runs.values().filter(|times| **times > 1).count()));
    Ok(())
}
