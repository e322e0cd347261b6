//! A provider's API as data: what to ask, and what the answers mean. `oncehook::remote` does the asking.

use std::time::Duration;

use jiff::Timestamp;
use oncehook_core::Mode;
use oncehook_core::json::Json;

use crate::key::Key;

/// How to call one provider. The key is sent as a bearer token.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProviderApi {
    /// Its address, with no `/` at the end.
    pub url: &'static str,
    /// The environment variables in which apps usually keep its key.
    pub key_variables: &'static [&'static str],
    /// How to learn whose data a key reads.
    pub key_mode: KeyMode,
    /// A cheap request that proves a key, if `key_mode` makes none.
    pub key_check: Option<fn() -> ApiRequest>,
    /// The headers of every request.
    pub headers: &'static [(&'static str, &'static str)],
    /// The header in which an answer says, with `true` or `false`, whether trying again can help.
    pub should_retry_header: Option<&'static str>,
    /// The least time between requests. It should leave most of the rate limit to the app.
    pub spacing: Duration,
    /// The provider's own words in an error's body.
    pub error_message: fn(Json) -> Option<String>,
    /// The request for one object, if the reader can read that kind.
    pub object: fn(&Key) -> Option<ApiRequest>,
    /// Whether an answer is only what is left of a deleted object.
    pub is_deleted: fn(Json) -> bool,
    /// How to complete an object that the provider cuts short.
    pub cut_short: Option<CutShort>,
    /// Reads a page of any of its lists, given the cursor that asked for it. `None` if the answer is no page.
    pub page: for<'a> fn(Json<'a>, Option<&Cursor>) -> Option<ListPage<'a>>,
    /// The lists that hold all of an account's purchases, in the order in which they must be read.
    ///
    /// Owners, refunds and disputes come before their purchases. A purchase is then complete when it is first seen,
    /// which sends no notice, even if an earlier run was interrupted.
    pub lists: &'static [ObjectList],
    /// The parameter that limits those lists to one store, if a key reads several.
    pub store_filter: Option<&'static str>,
    /// Its list of past events.
    pub events: Option<EventList>,
    /// How to ask on behalf of connected accounts.
    pub connect: Option<ConnectApi>,
}

/// A GET request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApiRequest {
    /// Such as `/v1/subscriptions/sub_1`.
    pub path: String,
    /// Its parameters, not yet encoded.
    pub query: Vec<(&'static str, String)>,
}

impl ApiRequest {
    pub(super) fn get(path: &str) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    /// One object of a collection. Ids come from webhooks, so one that could lead to another path gives `None`.
    pub(super) fn object(collection: &str, id: &str) -> Option<Self> {
        let plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        plain.then(|| Self::get(&format!("{collection}/{id}")))
    }

    /// Adds a parameter.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }
}

/// How to learn whether a key reads live or test data.
#[derive(Clone, Copy, Debug)]
pub enum KeyMode {
    /// The key itself tells. The error says why some text cannot be a key, without quoting it.
    InKey(fn(&str) -> Result<Mode, &'static str>),
    /// The answer to this request tells.
    Asked(fn() -> ApiRequest, fn(Json) -> Option<Mode>),
}

/// The rest of an object whose inner list is cut short in every answer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CutShort {
    /// The list of all its items, if this object lacks some.
    pub items: fn(Json) -> Option<ApiRequest>,
    /// The object with those items in place, given them as a JSON array.
    pub completed: fn(Json, &[u8]) -> Option<Vec<u8>>,
}

/// The parameter that asks for a further page, and its value.
///
/// It is never a link from the answer, which could send the key elsewhere.
pub type Cursor = (&'static str, String);

/// One page of a list.
#[derive(Debug)]
#[non_exhaustive]
pub struct ListPage<'a> {
    /// Its objects, each with its id.
    pub items: Vec<(String, Json<'a>)>,
    /// What asks for the next page; `None` on the last.
    pub next: Option<Cursor>,
    /// The length of the whole list, if the provider tells.
    pub total: Option<u64>,
}

/// The objects of an array, each with its `id`.
pub(super) fn identified(array: Json<'_>) -> Option<Vec<(String, Json<'_>)>> {
    let mut items = Vec::new();
    array.elements(|item| items.push(item))?;
    items.into_iter().map(|item| Some((item.at("id")?.text()?, item))).collect()
}

/// A list of objects that the reader can read.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ObjectList {
    /// What it holds, such as `Subscriptions`.
    pub title: &'static str,
    /// The request for its first page.
    pub request: fn() -> ApiRequest,
    /// Whether an item is a payment that is of no use unless the ledger already has an order with its id.
    pub is_plain_payment: fn(Json) -> bool,
}

impl ObjectList {
    pub(super) const fn new(title: &'static str, request: fn() -> ApiRequest) -> Self {
        Self { title, request, is_plain_payment: |_| false }
    }
}

/// A list of past events, newest first, each as its webhook's body would be.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EventList {
    /// The request for the newest page of those since a time.
    pub since: fn(Timestamp) -> ApiRequest,
    /// The cursor that walks the list the other way, from an event's id to the newest.
    pub newer_than: fn(&str) -> Cursor,
    /// How far back it reaches.
    pub kept_days: i64,
}

/// How a platform reads its connected accounts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConnectApi {
    /// The request for the first page of the accounts.
    pub accounts: fn() -> ApiRequest,
    /// The header that names the account on whose behalf a request is made.
    pub header: &'static str,
    /// The member in which a webhook names its account. A listed event may lack it.
    pub event_member: &'static str,
}
