//! Logs, on standard error.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::Env;

/// The engine's line for each accepted or duplicate event.
const ARRIVALS: &str = "oncehook::arrival";
/// Its line for each refusal: a warning for a bad request, and an error for a 503.
const REFUSALS: &str = "oncehook::refusal";
const LINES_A_SECOND: u64 = 20;

/// The logging flags.
#[derive(clap::Args, Default)]
pub struct Options {
    /// How much to log: error, warn, info or debug [env: ONCEHOOK_LOG] [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log: Option<LevelFilter>,
    /// How to write logs [env: ONCEHOOK_LOG_FORMAT] [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Options {
    /// Starts logging, at `default` unless a flag or a variable says otherwise.
    pub fn start(&self, env: &Env, default: LevelFilter) -> Result<()> {
        let level =
            env.parse("ONCEHOOK_LOG", |text| text.parse().map_err(|_| "expected error, warn, info or debug".into()));
        let format = env.parse("ONCEHOOK_LOG_FORMAT", |text| {
            LogFormat::from_str(text, true).map_err(|_| "expected text or json".into())
        });
        let level = self.log.map_or(level, |level| Ok(Some(level)))?.unwrap_or(default);
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let lines = match self.log_format.map_or(format, |format| Ok(Some(format)))? {
            Some(LogFormat::Json) => lines.json().flatten_event(true).boxed(),
            _ => lines.with_target(false).with_ansi(console::colors_enabled_stderr()).boxed(),
        };
        let filter = Filter { level, epoch: Instant::now(), allowances: Default::default() };
        Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
    }
}

/// Applies the level, and at `info` also lets a few arrivals a second through: all of them for someone who is
/// watching, and next to none under load. Refusals are held to the same few, since anyone can cause them, and could
/// otherwise fill the disk.
struct Filter {
    level: LevelFilter,
    epoch: Instant,
    /// For arrivals, bad requests and 503s, so that a flood of one kind hides no other.
    allowances: [Allowance; 3],
}

#[derive(Default)]
struct Allowance {
    second: AtomicU64,
    lines: AtomicU64,
}

impl<S: Subscriber> Layer<S> for Filter {
    fn register_callsite(&self, line: &'static Metadata<'static>) -> Interest {
        // Other crates' detail is left out at every level: it can hold headers and query parameters.
        let wanted = line.target().starts_with("oncehook") || *line.level() <= Level::WARN;
        if wanted && *line.level() <= self.level {
            let rationed = line.target() == REFUSALS && self.level <= LevelFilter::INFO;
            if rationed { Interest::sometimes() } else { Interest::always() }
        } else if line.target() == ARRIVALS && self.level == LevelFilter::INFO {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, line: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let [arrivals, bad_requests, unavailable] = &self.allowances;
        let allowance = match line.target() {
            ARRIVALS => arrivals,
            REFUSALS if *line.level() == Level::ERROR => unavailable,
            REFUSALS => bad_requests,
            _ => return true,
        };
        let second = self.epoch.elapsed().as_secs();
        if allowance.second.swap(second, Relaxed) != second {
            allowance.lines.store(0, Relaxed);
        }
        allowance.lines.fetch_add(1, Relaxed) < LINES_A_SECOND
    }
}
