// `cargo package` moves the readme into the crate, and this follows it.
#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
// With no SQL store's feature on, nothing calls the code that the drivers share.
#![cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(dead_code, unused_variables))]

mod claims;
mod clock;
#[cfg(feature = "deliveries")]
mod destination;
mod engine;
mod error;
mod events;
mod jobs;
#[cfg(feature = "ledger")]
pub mod ledger;
#[cfg(any(feature = "http-client", feature = "postgres", feature = "redis"))]
mod net;
mod page;
mod payload;
mod random;
#[cfg(feature = "remote")]
pub mod remote;
mod request;
pub mod status;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod webhook;

pub use oncehook_core::{
    Algorithm, Arrival, Encoding, Event, HmacSettings, Identity, Mode, PROVIDERS, PayloadError, Provider, Refusal,
    Reply, SignedRequest, Source, SourceError, SourceSettings, Verified, providers,
};

pub use self::claims::{ClaimStore, IdempotencyStore};
#[cfg(feature = "deliveries")]
pub use self::destination::Destination;
pub use self::engine::{Begun, Engine, EngineBuilder, Worker};
pub use self::error::Error;
pub use self::events::{Attempt, EventFilter, EventRecord, Status};
pub use self::jobs::{Job, JobFilter, JobRecord, Outcome, ReplayFilter, Replayed, Work};
#[cfg(feature = "http-client")]
#[doc(hidden)]
pub use self::net::http_client;
pub use self::page::Page;
pub use self::request::response;
pub use self::store::Store;
#[cfg(feature = "ledger")]
pub use self::webhook::Notice;
#[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
pub use self::webhook::{Database, Tx};
pub use self::webhook::{Drained, Handler, SqlStorage, Storage, Task, Webhook};
// For the npm binding, which is released with this crate. They are no promise to others.
#[doc(hidden)]
pub use self::{claims::Claim, claims::Claimed, clock::Clock};
