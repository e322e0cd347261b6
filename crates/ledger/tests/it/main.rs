//! The ledger as a store uses it: payloads through `read` and `apply`, over objects kept in memory.

mod ledger;
mod stories;
