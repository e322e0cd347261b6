//! The server beside qhook, and beside itself.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Bench;
use crate::database::Store::{Postgres, Sqlite};
use crate::database::{Database, STORES};
use crate::load::Load;
use crate::server::{Server, wait};
use crate::sink::Sink;
use crate::table::Target::{self, AtLeast, AtMost};
use crate::table::{Figure, Table};
use crate::traffic::Traffic;

/// Under load, qhook is several times faster on Postgres than on SQLite.
const QHOOK: &str = "qhook on Postgres";

pub fn receive(bench: &Bench, table: &mut Table) -> Result<()> {
    for _ in 0..bench.rounds {
        let theirs = bench.qhook(Postgres, &Sink::start()?, false)?.measure(bench)?;
        for (store, times) in [(Sqlite, 6.0), (Postgres, 3.5)] {
            let mut server = bench.oncehook(store)?;
            server.send(&Traffic::fresh(), Load::of(1))?;
            let idle = Figure::bytes(server.memory("VmRSS")?);
            let ours = server.measure(bench)?;
            table.compare(&format!("{store}"), ours, QHOOK, theirs, AtLeast(times));
            table.compare(&format!("{store}: p99"), ours.p99, QHOOK, theirs.p99, AtMost(1.0));
            table.record(&format!("{store}: memory when idle"), idle, AtMost(25.0));
            table.record(&format!("{store}: peak memory"), Figure::bytes(server.memory("VmHWM")?), AtMost(80.0));
        }
    }
    Ok(())
}

pub fn deliver(bench: &Bench, table: &mut Table) -> Result<()> {
    let delivered = |start: &dyn Fn(&Sink) -> Result<Server>| {
        let sink = Sink::start()?;
        let mut server = start(&sink)?;
        // An idle qhook looks for work once a second. That wait is not counted.
        let delivering = || server.send(&Traffic::fresh(), bench.timed(0.25)).map(|_| sink.delivered() > 0);
        ensure!(wait(Duration::from_secs(30), delivering)?, "nothing was delivered");
        let (before, since) = (sink.delivered(), Instant::now());
        let run = server.send(&Traffic::fresh(), bench.timed(1.5))?;
        ensure!(sink.delivered() > before, "nothing was delivered in {:.1?}: raise --seconds", since.elapsed());
        anyhow::Ok((Figure::rate(sink.delivered() - before, since.elapsed()), run))
    };
    for _ in 0..bench.rounds {
        let (theirs, their_run) = delivered(&|sink| bench.qhook(Postgres, sink, true))?;
        for (store, target) in [(Sqlite, Target::None), (Postgres, AtLeast(10.0))] {
            let (ours, run) =
                delivered(&|sink| bench.oncehook_on(&Database::new(store)?.into(), "stripe", Some(sink)))?;
            table.compare(&format!("{store}"), ours, QHOOK, theirs, target);
            table.compare(&format!("{store}: answered 200 meanwhile"), run, QHOOK, their_run, Target::None);
        }
    }
    Ok(())
}

pub fn latency(bench: &Bench, table: &mut Table) -> Result<()> {
    let p50 = |mut server: Server| {
        server.send(&Traffic::fresh(), Load::of(10).on(1))?;
        anyhow::Ok(server.send(&Traffic::fresh(), bench.timed(0.25).on(1))?.p50)
    };
    let qhook = |store| p50(bench.qhook(store, &Sink::start()?, false)?);
    for _ in 0..bench.rounds {
        let theirs = qhook(Sqlite)?.min(qhook(Postgres)?);
        for store in STORES {
            table.compare(
                &format!("{store}"),
                p50(bench.oncehook(store)?)?,
                "qhook's better store",
                theirs,
                Target::None,
            );
        }
    }
    Ok(())
}

pub fn duplicates(bench: &Bench, table: &mut Table) -> Result<()> {
    let repeat = |mut server: Server| {
        server.send(&Traffic::fresh(), Load::of(bench.scaled(1000)))?;
        server.send(&Traffic::duplicates(server.stored), bench.timed(0.5))
    };
    for _ in 0..bench.rounds {
        let theirs = repeat(bench.qhook(Postgres, &Sink::start()?, false)?)?;
        for store in STORES {
            table.compare(&format!("{store}"), repeat(bench.oncehook(store)?)?, QHOOK, theirs, AtLeast(3.0));
        }
    }
    Ok(())
}

pub fn reads(bench: &Bench, table: &mut Table) -> Result<()> {
    for store in STORES {
        let (mut server, subjects) = (bench.oncehook(store)?, bench.scaled(10_000));
        server.send(&Traffic::fresh(), Load::of(subjects))?;
        for _ in 0..bench.rounds {
            let ours = server.send(&Traffic::subjects(move || fastrand::u64(..subjects)), bench.timed(0.5))?;
            let health = server.send(&Traffic::get(|| "/healthz".into(), None), bench.timed(0.5))?;
            table.compare(&format!("{store}"), ours, "`/healthz`", health, Target::None);
        }
    }
    Ok(())
}

pub fn instances(bench: &Bench, table: &mut Table) -> Result<()> {
    for _ in 0..bench.rounds {
        let one = bench.oncehook(Postgres)?.measure(bench)?;
        let mut three = bench.oncehook(Postgres)?;
        for _ in 0..2 {
            three.join(bench.oncehook_on(&three.database, "stripe", None)?);
        }
        table.compare("Events answered 200", three.measure(bench)?, "one instance", one, AtLeast(0.8));
    }
    Ok(())
}
