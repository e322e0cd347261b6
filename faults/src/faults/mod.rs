//! The faults. Each lasts until it has had its effect, rather than for a set time, so a slow machine only takes longer.

mod disk;
mod floods;
mod overload;

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use rustix::process::Signal;

pub use self::disk::SmallDisk;
use crate::app::Mischief;
use crate::instance::Instance;
use crate::process::until;
use crate::proxy::Strike;
use crate::rig::{DELIVERY_TIMEOUT, Rig, Store};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Freeze,
    PostgresCrash,
    Commit(Strike),
    Destination(Mischief),
    Overload,
    Locked,
    FullDisk,
    FileSizeLimit,
    DamagedHeader,
    DamagedTable,
    IdleConnections,
    Trickles,
    LargestBodies,
    BadSignatures,
}

impl Fault {
    /// Injects it at one of the instances, or at what they share, and takes it away again.
    pub fn inject(self, rig: &Rig<'_>, target: usize, rng: &mut Rng) -> Result<()> {
        let instance = &rig.instances[target];
        let others = || rig.instances.iter().filter(|other| !std::ptr::eq(*other, instance));
        match (self, &rig.store) {
            (Self::Kill, _) => kill(instance, || progress(others())),
            (Self::Freeze, _) => instance.excused(|| {
                instance.process()?.signal(Signal::STOP)?;
                sleep(Duration::from_millis(rng.u64(100..1500)));
                let went_on = progress(others());
                instance.process()?.signal(Signal::CONT).and(went_on)
            }),
            (Self::Destination(mischief), _) => rig.app.misbehave(mischief, || {
                sleep(if mischief == Mischief::Hangs { DELIVERY_TIMEOUT } else { Duration::from_secs(1) });
                progress(&rig.instances)
            }),
            // The app is kept out, since each of its commits would make oncehook's earlier ones durable too.
            (Self::PostgresCrash, Store::Postgres(server, _)) => rig.app.misbehave(Mischief::Hangs, || {
                progress([instance])?;
                let refused = refusals(&rig.instances);
                server.crash().and_then(|()| refused()).and_then(|()| server.start())
            }),
            (Self::Commit(strike), Store::Postgres(_, proxies)) => {
                let (refused, at_events) = (refusals([instance]), rig.options.faults == 0 || rng.bool());
                proxies[target].strike(strike, at_events, || match strike {
                    Strike::StallBefore | Strike::StallAfter if at_events => {
                        refused().and_then(|()| progress(others()))
                    }
                    _ => progress(others()),
                })
            }
            (Self::Overload, Store::Postgres(_, proxies)) => overload::run(rig, instance, &proxies[target]),
            (Self::Locked, Store::Sqlite(file)) => disk::lock(instance, file),
            (Self::FullDisk, Store::Sqlite(file)) => disk::fill(instance, file),
            (Self::FileSizeLimit, Store::Sqlite(_)) => disk::limit_file_size(instance),
            (Self::DamagedHeader, Store::Sqlite(file)) => disk::damage_header(rig, instance, file),
            (Self::DamagedTable, Store::Sqlite(file)) => disk::damage_table(instance, file),
            (Self::IdleConnections, _) => floods::crowd(rig, instance, rng, false),
            (Self::Trickles, _) => floods::crowd(rig, instance, rng, true),
            (Self::LargestBodies, _) => floods::largest_bodies(rig, instance, rng),
            (Self::BadSignatures, _) => floods::bad_signatures(rig, instance),
            _ => bail!("this store cannot have that fault"),
        }
    }
}

/// SIGKILL, and a new start after `meanwhile`.
pub fn kill(instance: &Instance, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    instance.excused(|| {
        instance.kill();
        meanwhile().and_then(|()| instance.restart())
    })
}

/// Waits until each instance has accepted a few more events.
pub fn progress<'a>(instances: impl IntoIterator<Item = &'a Instance>) -> Result<()> {
    let goals: Vec<_> = instances.into_iter().map(|one| (one, one.accepted.load(SeqCst) + 3)).collect();
    until("events to be accepted", || goals.iter().all(|(one, goal)| one.accepted.load(SeqCst) >= *goal))
}

/// Gives a wait that ends once each instance has answered 503, counting from this call.
pub fn refusals<'a>(instances: impl IntoIterator<Item = &'a Instance>) -> impl Fn() -> Result<()> {
    let before: Vec<_> = instances.into_iter().map(|one| (one, one.refused.load(SeqCst))).collect();
    move || until("a 503", || before.iter().all(|(one, before)| one.refused.load(SeqCst) > *before))
}
