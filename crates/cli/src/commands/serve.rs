//! `oncehook serve`.

use anyhow::Result;
use tracing::level_filters::LevelFilter;

use crate::config::{Config, Settings};
use crate::logging;
use crate::server::{self, Server};

#[derive(clap::Args)]
pub struct Args {
    /// The host and port [env: ONCEHOOK_LISTEN] [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    logging: logging::Options,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let stop = server::shutdown_signal()?;
    args.logging.start(&settings.env, LevelFilter::INFO)?;
    let listen = settings.listen(args.listen.as_deref())?;
    Server::new(Config::load(settings)?, server::listen(&listen).await?)?.run(stop).await
}
