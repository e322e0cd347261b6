//! Walks a provider's list: Stripe's by the last id, Lemon Squeezy's by number.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Api, Provider};

/// The most that either allows.
const PAGE_SIZE: &str = "100";

/// A place in a list, which runs from newest to oldest.
#[derive(Clone)]
pub struct List {
    path: &'static str,
    query: Vec<(&'static str, String)>,
    account: Option<String>,
    /// The parameter that asks for the next page.
    cursor: Option<(&'static str, String)>,
    ended: bool,
}

pub struct Page {
    pub items: Vec<Item>,
    /// The time just before it was asked for.
    pub at: Timestamp,
    /// The list's length, which Stripe does not tell.
    pub total: Option<u64>,
}

pub struct Item {
    pub id: String,
    /// Byte for byte.
    pub json: Box<RawValue>,
}

#[derive(Deserialize)]
struct Body {
    data: Vec<Box<RawValue>>,
    has_more: Option<bool>,
    #[serde(default)]
    meta: Value,
}

#[derive(Deserialize)]
struct Identified {
    id: String,
}

impl List {
    pub fn new(path: &'static str) -> Self {
        Self { path, query: Vec::new(), account: None, cursor: None, ended: false }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// A connected account's list, instead of the platform's.
    pub fn of(self, account: Option<&str>) -> Self {
        Self { account: account.map(Into::into), ..self }
    }

    /// Walks a Stripe list the other way, from an id to the newest. Each page is still newest first.
    pub fn newer_than(self, id: &str) -> Self {
        Self { cursor: Some(("ending_before", id.into())), ended: false, ..self }
    }

    pub async fn next(&mut self, api: &mut Api) -> Result<Option<Page>> {
        if self.ended {
            return Ok(None);
        }
        let size = (if api.provider == Provider::Stripe { "limit" } else { "page[size]" }, PAGE_SIZE.into());
        let query: Vec<_> = self.query.iter().cloned().chain([size]).chain(self.cursor.clone()).collect();
        let answer = api.get(self.path, &query, self.account.as_deref()).await?;
        let page = self.turn(api.provider, &answer.body, answer.at);
        page.map(Some).with_context(|| format!("the answer to GET {} is no page of that list", self.path))
    }

    /// The next page is never taken from a link in the answer, which could send the key elsewhere.
    fn turn(&mut self, provider: Provider, body: &str, at: Timestamp) -> Result<Page> {
        let Body { data, has_more, meta } = serde_json::from_str(body)?;
        let item = |json: Box<RawValue>| Ok(Item { id: serde_json::from_str::<Identified>(json.get())?.id, json });
        let items: Vec<Item> = data.into_iter().map(item).collect::<Result<_>>()?;
        let (more, cursor) = match (provider, &self.cursor) {
            (Provider::Stripe, Some(("ending_before", _))) => {
                (has_more, items.first().map(|item| ("ending_before", item.id.clone())))
            }
            (Provider::Stripe, _) => (has_more, items.last().map(|item| ("starting_after", item.id.clone()))),
            (Provider::LemonSqueezy, _) => {
                let [current, last] = ["currentPage", "lastPage"].map(|field| meta["page"][field].as_u64());
                let next = current.map(|current| ("page[number]", current.saturating_add(1).to_string()));
                (current.zip(last).map(|(current, last)| current < last), next)
            }
        };
        self.ended = !more.context("it does not say whether more follows")?;
        ensure!(
            self.ended || (cursor.is_some() && cursor != self.cursor),
            "it says that more follows, but does not move on"
        );
        self.cursor = cursor;
        Ok(Page { items, at, total: meta["page"]["total"].as_u64() })
    }
}
