//! The billing ledger: who has paid for what, right in any order of arrival.

mod books;
mod erase;
mod explain;
mod family;
mod flagged;
mod import;
mod list;
mod objects;
mod read;
mod rebuild;
mod repair;
mod search;
mod write;

use oncehook_core::Mode;
pub use oncehook_ledger::{
    Account, Billing, CatalogError, Entitlement, EntitlementChange, EventRef, Expectation, Explanation, Grant,
    HoldReason, Kind, NOTICE_TYPES, NoticeBody, NoticeData, Order, OrderStatus, PROVIDERS, Payout, Product, Subject,
    Subscription, Transfer, providers, stories,
};
// For the commands, which are released with this crate. They are no promise to others.
#[doc(hidden)]
pub use oncehook_ledger::{Fact, InvalidInput, Key, Reading, Rules, parties, provider, read, read_fetched};

pub(crate) use self::books::Books;
pub(crate) use self::erase::drop_payloads;
pub use self::erase::{Erased, SharedCustomer};
pub use self::explain::Finding;
pub use self::flagged::Flagged;
pub use self::import::{Import, Standing};
pub use self::list::ListFilter;
pub use self::rebuild::Rebuilt;
pub use self::search::{Happening, Matches};
pub(crate) use self::write::{Entry, notice_is_superseded};
use crate::engine::Engine;
use crate::error::{Error, Result};

/// Reads and writes the ledger in one mode. Get it from [`Engine::ledger`].
#[derive(Clone, Debug)]
pub struct Ledger {
    engine: Engine,
    mode: Mode,
}

impl Engine {
    /// The ledger, in the given mode or else the engine's own. Test and live objects never mix.
    pub fn ledger(&self, mode: Option<Mode>) -> Ledger {
        Ledger { engine: self.clone(), mode: mode.unwrap_or(self.mode()) }
    }
}

impl Ledger {
    /// The mode that it reads and writes.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    fn key(&self, kind: Kind, provider: &str, id: &str) -> Result<Key> {
        let unknown = || {
            let known = "stripe, lemonsqueezy, revenuecat, paddle or polar";
            Error::NotFound(format!("the ledger has no provider {provider:?}: use {known}"))
        };
        Ok(Key {
            id: id.into(),
            kind,
            provider: oncehook_ledger::provider(provider).ok_or_else(unknown)?,
            mode: self.mode,
        })
    }
}
