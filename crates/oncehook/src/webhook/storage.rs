use crate::claims::ClaimStore;
use crate::engine::{Engine, EngineBuilder};
use crate::error::Result;
use crate::store::Store;

/// What a [`Webhook`](crate::Webhook) remembers events in: a [`ClaimStore`], a [`Store`], or a sqlx pool.
pub trait Storage: Open + Clone + Send + Sync + 'static {}

/// A [`Store`] or a sqlx pool: storage with an event log, durable jobs and the ledger.
pub trait SqlStorage: Storage {}

/// Seals [`Storage`].
pub trait Open {
    fn backend(&self) -> Result<Backend>;
}

#[derive(Clone)]
pub enum Backend {
    Claims(ClaimStore),
    Sql(Box<EngineBuilder>),
}

impl Storage for ClaimStore {}

impl Open for ClaimStore {
    fn backend(&self) -> Result<Backend> {
        Ok(Backend::Claims(self.clone()))
    }
}

impl Storage for Store {}
impl SqlStorage for Store {}

impl Open for Store {
    fn backend(&self) -> Result<Backend> {
        Ok(Backend::Sql(Box::new(Engine::builder(self.clone()))))
    }
}
