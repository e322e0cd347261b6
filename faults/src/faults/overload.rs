//! More deliveries than the store can take.
//!
//! The store is slowed down instead of the load being raised to the machine's limit, where the harness would starve
//! with the server and could time nothing.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::instance::Instance;
use crate::process::PATIENCE;
use crate::proxy::Proxy;
use crate::rig::Rig;

const BYTES_A_SECOND: u64 = 100_000;
const MEASURING: Duration = Duration::from_secs(5);
const OVERLOADED: Duration = Duration::from_secs(12);

pub fn run(rig: &Rig<'_>, instance: &Instance, proxy: &Proxy) -> Result<()> {
    proxy.bandwidth.store(BYTES_A_SECOND, SeqCst);
    let result = overload(rig, instance, capacity(rig, instance).max(1.0));
    proxy.bandwidth.store(0, SeqCst);
    result
}

/// Deliveries a second, from senders that each wait for their answer.
fn capacity(rig: &Rig<'_>, instance: &Instance) -> f64 {
    let (stop, rate) = (AtomicBool::new(false), meter(rig));
    scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| rig.traffic.keep_sending(instance, Duration::ZERO, &stop));
        }
        sleep(MEASURING);
        stop.store(true, SeqCst);
    });
    rate()
}

/// Sends by the clock, whatever is still unanswered.
fn overload(rig: &Rig<'_>, instance: &Instance, capacity: f64) -> Result<()> {
    let (started, refused, rate) = (Instant::now(), instance.refused.load(SeqCst), meter(rig));
    let (mut offered, mut due) = (2.0 * capacity, started);
    scope(|scope| {
        while started.elapsed() < OVERLOADED || instance.refused.load(SeqCst) == refused {
            ensure!(started.elapsed() < PATIENCE, "nothing was refused at {offered:.0} deliveries a second");
            scope.spawn(|| rig.traffic.send_next(instance, &mut None));
            // If nothing is refused yet, a busy machine made the capacity seem lower than it is.
            offered += if started.elapsed() > OVERLOADED { 0.2 } else { 0.0 };
            due += Duration::from_secs_f64(1.0 / offered);
            sleep(due.saturating_duration_since(Instant::now()));
        }
        let served = rate();
        rig.report.note(format!("a second: capacity {capacity:.0}, offered {offered:.0}, answered 200 {served:.0}"));
        Ok(())
    })
}

/// Gives the rate of 200s since this call.
fn meter(rig: &Rig<'_>) -> impl Fn() -> f64 {
    let (delivered, started) = (&rig.traffic.delivered, Instant::now());
    let before = delivered.load(SeqCst);
    move || (delivered.load(SeqCst) - before) as f64 / started.elapsed().as_secs_f64()
}
