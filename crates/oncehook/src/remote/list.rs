//! Walks a provider's list, a page at a time.

use std::fmt;

use jiff::Timestamp;
use oncehook_core::Arrival;
use oncehook_core::json::Json;
use oncehook_ledger::providers::BillingProvider;
use oncehook_ledger::providers::api::{ApiRequest, Cursor};

use super::RemoteError;
use super::client::Client;

/// Ends a list whose pages run in a circle. At 100 a page, it allows ten million objects.
const MAX_PAGES: u32 = 100_000;

/// A place in one of a provider's lists. Get it from an [`Api`](super::Api).
pub struct List<'a> {
    client: &'a Client,
    title: &'static str,
    request: ApiRequest,
    account: Option<String>,
    is_plain_payment: fn(Json) -> bool,
    cursor: Option<Cursor>,
    ended: bool,
    pages: u32,
    max_pages: u32,
}

/// One page of a [`List`].
#[derive(Debug)]
#[non_exhaustive]
pub struct ItemPage {
    /// In the provider's order.
    pub items: Vec<Item>,
    /// The length of the whole list, if the provider tells.
    pub total: Option<u64>,
}

/// An object or an event in a [`List`].
#[derive(Clone, Debug)]
pub struct Item {
    /// The provider's id for it.
    pub id: String,
    /// Its JSON, byte for byte.
    pub json: Vec<u8>,
    /// It is a payment that makes no order by itself, such as a renewal. Leave it out, unless the ledger already has
    /// an order with this id.
    pub is_plain_payment: bool,
    pub(super) account: Option<String>,
    pub(super) asked_at: Timestamp,
    provider: &'static BillingProvider,
}

impl<'a> List<'a> {
    pub(super) fn new(client: &'a Client, title: &'static str, request: ApiRequest, account: Option<&str>) -> Self {
        let (account, is_plain_payment) = (account.map(Into::into), |_: Json| false);
        Self {
            client,
            title,
            request,
            account,
            is_plain_payment,
            cursor: None,
            ended: false,
            pages: 0,
            max_pages: MAX_PAGES,
        }
    }

    pub(super) fn with_plain_payments(self, is_plain_payment: fn(Json) -> bool) -> Self {
        Self { is_plain_payment, ..self }
    }

    pub(super) fn with_max_pages(self, max_pages: u32) -> Self {
        Self { max_pages, ..self }
    }

    pub(super) fn starting_at(self, cursor: Option<Cursor>) -> Self {
        Self { cursor, ..self }
    }

    /// What it holds, such as `Subscriptions`.
    pub fn title(&self) -> &'static str {
        self.title
    }

    /// The next page, or `None` after the last. After an error it asks for the same page again.
    ///
    /// A list that does not end within 100,000 pages is an error.
    pub async fn next(&mut self) -> Result<Option<ItemPage>, RemoteError> {
        if self.ended {
            return Ok(None);
        }
        let (client, mut request) = (self.client, self.request.clone());
        if self.pages == self.max_pages {
            return Err(client.unreadable(&request, format!("has not ended after {} pages", self.pages)));
        }
        request.query.extend(self.cursor.clone());
        let response = client.get(&request, self.account.as_deref()).await?;
        let page = (client.spec.page)(Json::new(&response.body), self.cursor.as_ref());
        let page = page.ok_or_else(|| client.unreadable(&request, "is no page of that list"))?;
        if page.next.is_some() && page.next == self.cursor {
            return Err(client.unreadable(&request, "says that more follows, but does not move on"));
        }
        (self.ended, self.cursor, self.pages) = (page.next.is_none(), page.next, self.pages + 1);
        let item = |(id, json): (String, Json)| Item {
            id,
            json: json.bytes().into(),
            is_plain_payment: (self.is_plain_payment)(json),
            account: self.account.clone(),
            asked_at: response.asked_at,
            provider: client.provider,
        };
        Ok(Some(ItemPage { items: page.items.into_iter().map(item).collect(), total: page.total }))
    }
}

impl Item {
    /// A listed event, as its webhook would have reached `source`. It gets the same id, so the two are duplicates.
    pub fn arrival(&self, source: &str) -> Result<Arrival, RemoteError> {
        let connect = self.provider.api.and_then(|api| api.connect);
        // A connected account's event that did not name the account would pass for the platform's own.
        let body = match self.account.as_deref().zip(connect) {
            Some((account, connect)) => {
                let account = serde_json::Value::from(account).to_string();
                Json::new(&self.json).with_member(connect.event_member, account.as_bytes())
            }
            None => Some(self.json.clone()),
        };
        let arrival =
            body.and_then(|body| Arrival::trusted(source, self.provider.name, body.into(), || self.id.clone()));
        arrival.ok_or(RemoteError::Unsupported {
            provider: self.provider.title,
            what: "lists no events that can be identified",
        })
    }
}

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("title", &self.title).field("pages", &self.pages).finish_non_exhaustive()
    }
}
