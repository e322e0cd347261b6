//! Redis needs a socket, so the library hosts its claims. TypeScript hosts those of the other claim stores.

use bytes::Bytes;
use napi::bindgen_prelude::PromiseRaw;
use napi::{Either, Env};
use napi_derive::napi;
use oncehook::{ClaimStore, Claimed, Clock, Mode, Source};
use oncehook_bridge::{ClaimOptions, Incoming, parse};
use serde_json::json;

use crate::job::Job;
use crate::{failed, json, thrown};

/// A webhook whose claims are in Redis.
#[napi]
pub struct RedisGate {
    source: Source,
    mode: Mode,
    store: ClaimStore,
}

#[napi]
impl RedisGate {
    /// Takes [`ClaimOptions`] whose `store` is the URL. It connects on first use.
    #[napi(constructor, catch_unwind)]
    pub fn new(options: String) -> napi::Result<Self> {
        let options: ClaimOptions<String> = parse(options.as_bytes(), "setup").map_err(thrown)?;
        let store = ClaimStore::redis(&options.store).map_err(failed)?;
        let store = options.timed(store, ClaimStore::with_ttl, ClaimStore::with_lease);
        Ok(Self { source: options.source.build().map_err(thrown)?, mode: options.mode, store })
    }

    /// The largest body, in bytes.
    #[napi]
    pub fn max_body(&self) -> f64 {
        self.source.max_body() as f64
    }

    /// Verifies and claims. Gives `{reply, warning}`, or a job to run.
    #[napi(catch_unwind)]
    pub fn begin<'env>(
        &self,
        env: &'env Env,
        request: String,
        body: &[u8],
    ) -> napi::Result<PromiseRaw<'env, Either<String, Job>>> {
        let request: Incoming = parse(request.as_bytes(), "invalid").map_err(thrown)?;
        let (verified, store) =
            (request.verify(&self.source, self.mode, Bytes::copy_from_slice(body)), self.store.clone());
        env.spawn_future(async move {
            match verified {
                Err(stopped) => json(&stopped).map(Either::A),
                Ok(arrival) => match store.begin(&arrival, &Clock::default()).await {
                    Claimed::Answer(reply) => json(&json!({ "reply": reply })).map(Either::A),
                    Claimed::Run(claim) => Ok(Either::B((claim, arrival.event).into())),
                },
            }
        })
    }
}
