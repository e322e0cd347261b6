//! The ledger as a store uses it: payloads through `read` and `apply`, over objects kept in memory.

mod bad_input;
mod catalog;
mod connect;
mod deadlines;
mod fetches;
mod histories;
mod ledger;
mod manual;
mod notices;
mod orders;
mod payloads;
mod properties;
mod providers;
mod stories;
mod subscriptions;
