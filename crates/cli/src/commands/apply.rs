//! `oncehook apply`.

use anyhow::Result;

use crate::config::{Config, Settings};
use crate::output::{self, count, say};

pub async fn run(settings: &Settings) -> Result<()> {
    // A mistyped path must not make a new database, and report success.
    settings.attach().await?;
    let config = Config::load(settings)?;
    let engine = config.engine()?;
    engine.apply().await?;
    let products = count(config.billing.products.len() as u64, "product");
    say!("This configuration is in force in {} mode, with {products}.", config.mode.as_str())?;
    output::when_work_starts(&engine).await
}
