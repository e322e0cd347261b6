//! Reads a billing provider's API: single objects, lists and past events.
//!
//! An [`Api`] keeps well under the provider's rate limit, tries again where that can help, and turns what it reads
//! into the ledger's [`Fact`]s. It stores nothing by itself. What to ask, and what the answers mean, comes from the provider's
//! [descriptor](crate::ledger::providers).
//!
//! ```no_run
//! use oncehook::remote::{Api, RemoteError};
//!
//! async fn count_facts(key: &str) -> Result<usize, RemoteError> {
//!     let (api, subject_keys) = (Api::new("stripe", key, None)?, ["subject".to_owned()]);
//!     let mut facts = 0;
//!     for mut list in api.objects(None)? {
//!         while let Some(page) = list.next().await? {
//!             for item in &page.items {
//!                 facts += api.read(item, &subject_keys).await?.facts.len();
//!             }
//!         }
//!     }
//!     Ok(facts)
//! }
//! ```
//!
//! One attempt takes 80 seconds at most, and an answer 64 MiB. A failed request is tried three more times, or seven
//! after a 429, with pauses of up to two minutes. For a shorter bound, put a timeout around a call: dropping one is safe.

mod client;
mod error;
mod list;
mod pace;
mod refetch;

use jiff::{SignedDuration, Timestamp};
use oncehook_core::Mode;
use oncehook_core::json::Json;
use oncehook_ledger::providers::api::KeyMode;
use oncehook_ledger::providers::{self, BillingProvider};
pub use oncehook_ledger::{Fact, Key, Reading};
use tokio::sync::OnceCell;

use self::client::Client;
pub use self::error::{ErrorResponse, NotFetched, RemoteError};
pub use self::list::{Item, ItemPage, List};
pub(crate) use self::refetch::Refetcher;

/// The most pages of one object's own items. The ledger reads 250 items at most.
const MAX_INNER_PAGES: u32 = 10;

/// One provider's API, with one key.
///
/// Share it between tasks, as in an `Arc`: requests are spaced out across all that use the same `Api`.
pub struct Api {
    client: Client,
    mode: OnceCell<Mode>,
}

/// What [`Api::fetch`] found.
#[derive(Debug)]
pub enum Fetched {
    /// What the provider now says about the object.
    Found(Vec<Fact>),
    /// This object cannot be had, though others may be.
    Missing(NotFetched),
}

impl Api {
    /// Checks the key's form, but asks nothing yet.
    ///
    /// `base_url` replaces the provider's own address, as for a stand-in. It must be `https`, or on this machine.
    pub fn new(provider: &str, key: &str, base_url: Option<&str>) -> Result<Self, RemoteError> {
        let found = providers::find(provider).and_then(|provider| Some((provider, provider.api?)));
        let (provider, spec) = found.ok_or_else(|| RemoteError::NoApi { provider: provider.into() })?;
        let key = key.trim();
        let mode = match spec.key_mode {
            KeyMode::InKey(read) => Some(read(key).map_err(RemoteError::BadKey)?),
            KeyMode::Asked(..) => None,
        };
        Ok(Self { client: Client::new(provider, spec, key, base_url)?, mode: OnceCell::new_with(mode) })
    }

    /// Whose API this is.
    pub fn provider(&self) -> &'static BillingProvider {
        self.client.provider
    }

    /// Whose data the key reads. If the key does not show it, the provider is asked once.
    pub async fn mode(&self) -> Result<Mode, RemoteError> {
        let find = async || match self.client.spec.key_mode {
            KeyMode::InKey(read) => read(&self.client.key).map_err(RemoteError::BadKey),
            KeyMode::Asked(request, read) => {
                let request = request();
                let response = self.client.get(&request, None).await?;
                read(Json::new(&response.body))
                    .ok_or_else(|| self.client.unreadable(&request, "does not tell the key's mode"))
            }
        };
        self.mode.get_or_try_init(find).await.copied()
    }

    /// Makes sure that the provider takes the key, and gives its mode.
    pub async fn check_key(&self) -> Result<Mode, RemoteError> {
        if let Some(request) = self.client.spec.key_check {
            self.client.get(&request(), None).await?;
        }
        self.mode().await
    }

    /// The provider's clock less ours, by the `Date` of its last answer.
    pub fn clock_offset(&self) -> Option<SignedDuration> {
        self.client.clock_offset()
    }

    /// Fetches one object, on behalf of a connected account if one is given.
    ///
    /// `subject_keys` are the metadata keys that name an owner. An error means that asking for other objects would
    /// fail too.
    pub async fn fetch(
        &self,
        key: &Key,
        account: Option<&str>,
        subject_keys: &[String],
    ) -> Result<Fetched, RemoteError> {
        let request = (self.client.spec.object)(key).filter(|_| key.provider == self.provider().name);
        let Some(request) = request else { return Ok(Fetched::Missing(NotFetched::NoAddress)) };
        if key.mode != self.mode().await? {
            return Ok(Fetched::Missing(NotFetched::OtherMode));
        }
        let response = match self.client.get(&request, account).await {
            Ok(response) => response,
            Err(error) => return Ok(Fetched::Missing(NotFetched::Refused(error.about_one()?))),
        };
        let object = Json::new(&response.body);
        // A deleted customer comes without its metadata, and its purchases must keep their owner.
        if (self.client.spec.is_deleted)(object) {
            return Ok(Fetched::Missing(NotFetched::Deleted));
        }
        let Reading { facts, warning, .. } = self.read_whole(object, account, response.asked_at, subject_keys).await?;
        if facts.is_empty() {
            let why = warning.unwrap_or_else(|| "the answer is no such object".into());
            return Ok(Fetched::Missing(NotFetched::Unreadable(why)));
        }
        Ok(Fetched::Found(facts))
    }

    /// The lists that hold all of the account's purchases, or those of one `store`. [`read`](Self::read) their items.
    ///
    /// Record each list before the next. A purchase is then complete when it is first seen, which sends no notice.
    pub fn objects(&self, store: Option<&str>) -> Result<Vec<List<'_>>, RemoteError> {
        let spec = self.client.spec;
        if spec.lists.is_empty() {
            return Err(self.lacks("lists no purchases"));
        }
        let filter = store.map(|id| Ok((spec.store_filter.ok_or_else(|| self.lacks("has no stores"))?, id.to_owned())));
        let filter = filter.transpose()?;
        let lists = spec.lists.iter().map(|list| {
            let mut request = (list.request)();
            request.query.extend(filter.clone());
            List::new(&self.client, list.title, request, None).with_plain_payments(list.is_plain_payment)
        });
        Ok(lists.collect())
    }

    /// The facts of a listed object. If the provider cut it short, the rest is fetched.
    pub async fn read(&self, item: &Item, subject_keys: &[String]) -> Result<Reading, RemoteError> {
        self.read_whole(Json::new(&item.json), item.account.as_deref(), item.asked_at, subject_keys).await
    }

    /// The events since a time, newest first: the account's own, or a connected account's. Take each with
    /// [`Item::arrival`].
    pub fn events(&self, since: Timestamp, account: Option<&str>) -> Result<List<'_>, RemoteError> {
        let events = self.client.spec.events.ok_or_else(|| self.lacks("lists no past events"))?;
        Ok(List::new(&self.client, "Events", (events.since)(since), account))
    }

    /// Those of the same [`events`](Self::events) that are newer than one of them. The oldest page comes first, though
    /// each page is still newest first.
    pub fn events_after(&self, since: Timestamp, event: &Item) -> Result<List<'_>, RemoteError> {
        let cursor = self.client.spec.events.map(|events| (events.newer_than)(&event.id));
        Ok(self.events(since, event.account.as_deref())?.starting_at(cursor))
    }

    /// The platform's connected accounts.
    pub fn connected_accounts(&self) -> Result<List<'_>, RemoteError> {
        Ok(List::new(&self.client, "Accounts", (self.client.connect()?.accounts)(), None))
    }

    async fn read_whole(
        &self,
        object: Json<'_>,
        account: Option<&str>,
        asked_at: Timestamp,
        subject_keys: &[String],
    ) -> Result<Reading, RemoteError> {
        let (mode, completed) = (self.mode().await?, self.completed(object, account).await?);
        let json = completed.as_deref().unwrap_or(object.bytes());
        Ok(oncehook_ledger::read_fetched(self.provider().name, mode, account, json, asked_at, subject_keys))
    }

    /// The object with all its items, if the provider left some out.
    async fn completed(&self, object: Json<'_>, account: Option<&str>) -> Result<Option<Vec<u8>>, RemoteError> {
        let Some(cut_short) = self.client.spec.cut_short else { return Ok(None) };
        let Some(request) = (cut_short.items)(object) else { return Ok(None) };
        let mut list = List::new(&self.client, "Items", request, account).with_max_pages(MAX_INNER_PAGES);
        let mut items = Vec::new();
        while let Some(page) = list.next().await? {
            items.extend(page.items.into_iter().map(|item| item.json));
        }
        Ok((cut_short.completed)(object, &[b"[", &items.join(&b',')[..], b"]"].concat()))
    }

    fn lacks(&self, what: &'static str) -> RemoteError {
        RemoteError::Unsupported { provider: self.provider().title, what }
    }
}

/// Leaves the key out, so that it cannot reach a log.
impl std::fmt::Debug for Api {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Api").field("provider", &self.provider().name).finish_non_exhaustive()
    }
}
