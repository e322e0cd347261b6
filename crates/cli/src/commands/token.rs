//! `oncehook token`.

use anyhow::Result;

use crate::config::Settings;
use crate::output::say;

pub async fn run(settings: &Settings) -> Result<()> {
    let token = match settings.api_token()? {
        Some(token) => token,
        None => settings.attach().await?.api_token().await?,
    };
    Ok(say!("{token}")?)
}
