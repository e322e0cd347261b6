//! oncehook inside an app, in Rust and in Node. The Node programs are in `bench/node`.

use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::Bench;
use crate::database::Store::{Postgres, Sqlite};
use crate::database::{Database, STORES, output, service};
use crate::handlers;
use crate::load::Load;
use crate::server::{Server, command};
use crate::table::Table;
use crate::table::Target::{self, AtLeast};
use crate::traffic::Traffic;

const NODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node");

/// Every handler's work is one row in `effects`. The other tables are the recipes' own.
pub const APP_TABLES: &str = "
    create table effects (route text not null, event text not null);
    create table seen (id text primary key);
    create table webhook_events (id text primary key, type text not null, processed boolean not null default false)";

fn app_database() -> Result<Rc<Database>> {
    let database = Database::new(Postgres)?;
    database.execute(APP_TABLES)?;
    Ok(database.into())
}

/// Runs a file of `bench/node`.
pub fn script(database: &Database, file: &str, arguments: &[&str]) -> Command {
    let mut command = command("node", database);
    command.arg(format!("{NODE}/{file}")).args(arguments);
    command.env("NODE_ENV", "production").env("NEXT_TELEMETRY_DISABLED", "1");
    command
}

pub fn rust(bench: &Bench, table: &mut Table) -> Result<()> {
    let start = |kind: &str, database: Rc<Database>| {
        let mut command = command(std::env::current_exe()?, &database);
        command.env(handlers::KIND, kind);
        Server::start(database, |_| Ok(command))
    };
    let on_postgres = |kind| start(kind, app_database()?)?.storing("effects").measure(bench);
    let in_memory = |kind| start(kind, Database::new(Sqlite)?.into())?.measure(bench);
    for _ in 0..bench.rounds {
        let (ours, theirs) = (on_postgres("transactional")?, on_postgres("bare")?);
        table.compare("In a Postgres transaction", ours, "bare axum and sqlx", theirs, Target::None);
        table.compare(
            "On the memory store",
            in_memory("memory")?,
            "verification alone",
            in_memory("verify")?,
            AtLeast(0.85),
        );
    }
    Ok(())
}

pub fn next(bench: &Bench, table: &mut Table) -> Result<()> {
    let (app, postgres, sqlite) = (app_database()?, Rc::new(Database::new(Postgres)?), Rc::new(Database::new(Sqlite)?));
    let redis = service("TEST_REDIS_URL")?;
    output(Command::new("redis-cli").args(["-u", &redis, "flushdb"]))?;
    let next = Server::start(app.clone(), |_| {
        let mut command = script(&app, "node_modules/next/dist/bin/next", &["start", NODE, "-H", "127.0.0.1"]);
        command.env("REDIS_URL", redis).env("POSTGRES_LEDGER", &postgres.url).env("SQLITE_LEDGER", &sqlite.url);
        Ok(command)
    })?;
    let handler = |name| next.route(&format!("/{name}"), &app).storing(&format!("effects where route = '{name}'"));
    let ledger = |name, database: &Rc<Database>| {
        next.route(&format!("/{name}/webhooks/stripe"), database).storing(&database.table("events"))
    };
    // Each is next to what it is compared with.
    let mut routes = [
        handler("find-then-upsert"),
        handler("transactional"),
        handler("one-transaction"),
        handler("redis"),
        handler("redis-flag"),
        ledger("postgres-ledger", &postgres),
        next.route("/empty", &app),
        ledger("sqlite-ledger", &sqlite),
    ];
    for route in &mut routes {
        route.send(&Traffic::fresh(), Load::of(bench.scaled(1500)))?;
    }
    for _ in 0..bench.rounds {
        let runs = routes.each_mut().map(|route| route.send(&Traffic::fresh(), bench.timed(1.0)));
        let [upsert, transactional, recipe, redis, flag, postgres, empty, sqlite] = runs;
        let (transactional, empty) = (transactional?, empty?);
        table.compare("In a transaction", transactional, "one transaction", recipe?, Target::None);
        table.compare("In a transaction", transactional, "find, then upsert", upsert?, Target::None);
        table.compare("On Redis", redis?, "Redis flag", flag?, Target::None);
        table.compare("The ledger on Postgres", postgres?, "an empty route", empty, Target::None);
        table.compare("The ledger on SQLite", sqlite?, "an empty route", empty, Target::None);
    }
    Ok(())
}

pub fn node(bench: &Bench, table: &mut Table) -> Result<()> {
    let measure = |file, rows| {
        let database = Rc::new(Database::new(Postgres)?);
        let command = script(&database, file, &[]);
        let mut server = Server::start(database, |_| Ok(command))?.storing(rows);
        server.send(&Traffic::fresh(), Load::of(bench.scaled(1500)))?;
        server.measure(bench)
    };
    for _ in 0..bench.rounds {
        let (ours, theirs) =
            (measure("ledger.js", "oncehook.events")?, measure("sync-engine.js", "stripe.subscriptions")?);
        table.compare("Postgres", ours, "@supabase/stripe-sync-engine", theirs, AtLeast(3.0));
    }
    Ok(())
}

/// Runs a script that prints lines of a label, a tab and milliseconds.
pub fn timings(database: &Database, file: &str, arguments: &[&str]) -> Result<Vec<(String, Duration)>> {
    let timing = |line: &str| {
        let (label, ms) = line.split_once('\t').with_context(|| format!("{file} printed {line}"))?;
        Ok((label.into(), Duration::from_secs_f64(ms.parse::<f64>()? / 1e3)))
    };
    output(&mut script(database, file, arguments))?.lines().map(timing).collect()
}

pub fn calls(bench: &Bench, table: &mut Table) -> Result<()> {
    let on = |store| timings(&Database::new(store)?, "calls.js", &[&bench.scaled(100).to_string()]);
    for ((call, sqlite), (_, postgres)) in on(Sqlite)?.into_iter().zip(on(Postgres)?) {
        table.compare(&format!("{call} on Postgres"), postgres, "SQLite", sqlite, Target::None);
    }
    Ok(())
}

pub fn cold(bench: &Bench, table: &mut Table) -> Result<()> {
    for store in STORES {
        for _ in 0..bench.rounds {
            let (for_server, for_npm) = (Rc::new(Database::new(store)?), Database::new(store)?);
            for (stored, state) in [(0, "a new"), (1, "an existing")] {
                let mut server = bench.oncehook_on(&for_server, "stripe", None)?;
                server.stored = stored;
                let first = server.send(&Traffic::fresh(), Load::of(1).on(1))?.elapsed;
                let label = format!("Server: launch to the first 200, {state} {store} database");
                table.record(&label, server.startup + first, Target::None);
                for (label, time) in timings(&for_npm, "cold.js", &[])? {
                    table.record(&format!("{label}, {state} {store} database"), time, Target::None);
                }
            }
        }
    }
    Ok(())
}
