//! The commands, a file each.

mod demo;
mod events;
mod explain;
mod init;
mod rebuild;
mod send;
mod serve;
mod token;

use anyhow::Result;

use crate::config::{Flags, Settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play a made-up day of webhooks and keep serving, with no set-up
    Demo(demo::Args),
    /// Write a first configuration, in test mode
    Init(init::Args),
    /// Receive webhooks, keep the ledger, deliver to the app and answer the API
    Serve(serve::Args),
    /// Sign a built-in story or a file as its provider would, and post it
    Send(send::Args),
    /// Print the API's bearer token
    Token,
    /// Look at stored events, and replay them
    #[command(subcommand)]
    Events(events::Command),
    /// Say why a subject, subscription or order does or does not have access
    Explain(explain::Args),
    /// Work out the whole ledger again from what is stored
    Rebuild(rebuild::Args),
}

impl Command {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        let settings = || Settings::find(flags);
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(&args, flags),
            Self::Serve(args) => serve::run(args, &settings()?).await,
            Self::Send(args) => send::run(args, &settings()?).await,
            Self::Token => token::run(&settings()?).await,
            Self::Events(command) => events::run(command, &settings()?).await,
            Self::Explain(args) => explain::run(args, &settings()?).await,
            Self::Rebuild(args) => rebuild::run(args, &settings()?).await,
        }
    }
}
