//! Measures oncehook beside its alternatives, and prints the tables of docs/performance.md. `bench/run` starts it.

mod cases;
mod database;
mod handlers;
mod load;
mod relay;
mod server;
mod sink;
mod table;
mod traffic;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::cases::CASES;
use crate::load::Load;
use crate::table::Table;

/// Measures oncehook beside its alternatives. Tables go to standard output, and each round's figures to standard error.
#[derive(Parser)]
#[command(bin_name = "bench/run")]
struct Bench {
    /// The cases to run. The default is all but million-postgres
    #[arg(value_parser = PossibleValuesParser::new(CASES.map(|case| PossibleValue::new(case.name).help(case.title))))]
    cases: Vec<String>,
    /// How long each rate is measured
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How often each comparison is made
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies the number of events that a case stores first. A small one only shows that the cases work
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The seconds after which a timed command is stopped
    #[arg(long, default_value_t = 20)]
    command_limit: u64,
    // `bench/run` sets these three.
    #[arg(long, env = "ONCEHOOK_BIN", hide = true)]
    server: PathBuf,
    #[arg(long, env = "QHOOK_BIN", hide = true)]
    qhook: PathBuf,
    #[arg(long, env = "LOOPBACK_SHIM", hide = true)]
    loopback_shim: PathBuf,
}

impl Bench {
    /// 64 connections, for this share of the measuring time.
    fn timed(&self, share: f64) -> Load {
        Load::lasting(Duration::from_secs_f64(self.seconds * share))
    }

    fn scaled(&self, events: u64) -> u64 {
        ((events as f64 * self.scale) as u64).max(10)
    }
}

fn main() -> Result<ExitCode> {
    if let Ok(kind) = std::env::var(handlers::KIND) {
        return handlers::serve(&kind).map(|()| ExitCode::SUCCESS);
    }
    let bench = Bench::parse();
    println!("Medians of {} rounds of {} s.", bench.rounds, bench.seconds);
    let mut code = ExitCode::SUCCESS;
    for case in CASES {
        if !(bench.cases.iter().any(|name| name == case.name) || bench.cases.is_empty() && case.by_default) {
            continue;
        }
        let (mut table, start) = (Table::default(), Instant::now());
        let outcome = (case.run)(&bench, &mut table);
        print!("\n### {} (`{}`)\n\n{table}", case.title, case.name);
        if let Err(error) = outcome {
            println!("\n**Failed:** {error:#}");
            code = ExitCode::FAILURE;
        }
        eprintln!("{} took {:.0?}", case.name, start.elapsed());
    }
    Ok(code)
}
