//! Reads Stripe's and Lemon Squeezy's APIs. Receiving never does.

mod client;
mod flagged;
mod pages;

use anyhow::{Context, Result, bail};
use oncehook::ledger::{Fact, read_fetched};
use oncehook::{Engine, Mode};
use serde_json::Value;
use url::Url;

pub use self::client::{Api, Provider, Refused};
pub use self::flagged::{Refetch, keep_fresh, refetch};
pub use self::pages::{Item, List, Page};
use crate::config::{self, Settings};
use crate::names;

/// What Stripe must put in place of an id, so that one answer tells of a payment and its refunds.
pub const SESSION_PAYMENT: &str = "payment_intent.latest_charge";
pub const INTENT_CHARGE: &str = "latest_charge";

/// The flags of commands that call a provider.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "The provider's API")]
pub struct Options {
    /// The variable that holds the API key [default: the source's api_key, or else STRIPE_API_KEY, STRIPE_SECRET_KEY
    /// or LEMONSQUEEZY_API_KEY]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Another address for the API, such as a local stand-in
    #[arg(long, value_name = "URL", value_parser = config::http_url)]
    api_base: Option<Url>,
    /// Which the key must be for: live or test [default: the server's mode]
    #[arg(long, value_parser = config::mode)]
    mode: Option<Mode>,
}

impl Options {
    /// A source's API, if there is a key for it.
    pub fn find(&self, settings: &Settings, engine: &Engine, source: &str) -> Result<Option<Api>> {
        let provider = provider_of(engine, source)?;
        let Some(key) = self.key(settings, engine, source, provider)? else { return Ok(None) };
        let mut base = self.api_base.clone();
        if base.is_none() {
            base = settings.of_source(source, "api_base", config::http_url)?;
        }
        if base.is_none() {
            base = settings.env.parse(&format!("{}_API_BASE", provider.name().to_uppercase()), config::http_url)?;
        }
        Api::new(provider, &key, base.as_ref()).map(Some)
    }

    /// Whether a flag names a key or an address, which another source's provider must not be sent.
    pub fn is_for_one_source(&self) -> bool {
        self.api_key_env.is_some() || self.api_base.is_some()
    }

    fn key(&self, settings: &Settings, engine: &Engine, source: &str, provider: Provider) -> Result<Option<String>> {
        if let Some(name) = &self.api_key_env {
            // Not quoted: it may be the key itself.
            let unset = "--api-key-env takes the name of a variable that is set, not the key itself";
            return settings.env.get(name)?.context(unset).map(Some);
        }
        let configured = settings.of_source(source, "api_key", |key| Ok(key.to_owned()))?;
        // With several accounts, a provider's usual variable could be for any of them.
        if configured.is_some() || engine.providers().filter(|(_, of)| *of == provider.name()).count() > 1 {
            return Ok(configured);
        }
        provider.variables().iter().find_map(|name| settings.env.get(name).transpose()).transpose()
    }

    /// A source's API and its key's mode, which must be the one that is meant.
    pub async fn connect(&self, settings: &Settings, engine: &Engine, source: &str) -> Result<(Api, Mode)> {
        let mut api = self.find(settings, engine, source)?.with_context(|| {
            format!("source `{source}` has no API key: give it an `api_key`, or name a variable with --api-key-env")
        })?;
        let (mode, meant) = (api.mode().await?, self.mode.unwrap_or(engine.mode()));
        if mode != meant {
            let (mode, meant) = (mode.as_str(), meant.as_str());
            bail!("the API key for `{source}` is a {mode} key: use a {meant} key, or add --mode {mode} if it is meant");
        }
        Ok((api, mode))
    }
}

pub fn provider_of(engine: &Engine, source: &str) -> Result<Provider> {
    let Some((_, provider)) = engine.providers().find(|(name, _)| *name == source) else {
        let hint = names::hint(source, engine.providers().map(|(name, _)| name));
        bail!("no server or app has started on this database with a source named `{source}`; {hint}");
    };
    Provider::named(provider).with_context(|| {
        format!("`{source}` is a {provider} source; only Stripe and Lemon Squeezy can be fetched from")
    })
}

/// What is needed to turn fetched objects into facts.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub mode: Mode,
    pub account: Option<&'a str>,
    pub subject_keys: &'a [String],
}

impl Reader<'_> {
    /// The facts of an object that was asked for `at`, and what could not be read of it.
    pub async fn read(self, api: &mut Api, json: &str, at: jiff::Timestamp) -> Result<(Vec<Fact>, Option<String>)> {
        let whole = self.with_all_items(api, json).await?;
        let json = whole.as_deref().unwrap_or(json).as_bytes();
        let reading = read_fetched(api.provider.name(), self.mode, self.account, json, at, self.subject_keys);
        Ok((reading.facts, reading.warning))
    }

    /// Stripe cuts a subscription's items short in every answer, and lists them all elsewhere.
    async fn with_all_items(self, api: &mut Api, json: &str) -> Result<Option<String>> {
        let mut object: Value = serde_json::from_str(json)?;
        let cut_short = object["object"] == "subscription" && object["items"]["has_more"] == true;
        let Some(id) = object["id"].as_str().filter(|_| cut_short) else { return Ok(None) };
        let mut list = List::new("/v1/subscription_items").with("subscription", id).of(self.account);
        let mut items = Vec::new();
        while let Some(page) = list.next(api).await? {
            items.extend(page.items.into_iter().map(|item| item.json));
        }
        object["items"] = serde_json::json!({"object": "list", "data": items, "has_more": false});
        Ok(Some(object.to_string()))
    }
}
