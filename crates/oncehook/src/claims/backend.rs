use std::{sync::Arc, time::Duration};

use oncehook_core::claim::{Answer, Call};

use super::custom::Custom;

/// What performs a claim's calls.
#[derive(Clone)]
pub(super) enum Backend {
    /// The memory store, or none: there are no calls.
    None,
    #[cfg(feature = "redis")]
    Redis(Arc<super::redis::Redis>),
    #[cfg(feature = "upstash")]
    Http(reqwest::Client),
    Custom(Arc<dyn Custom>),
}

impl Backend {
    pub(super) async fn call(&self, call: Call, timeout: Duration) -> Answer {
        let result = match (self, call) {
            #[cfg(feature = "redis")]
            (Self::Redis(redis), Call::Redis { command }) => redis.call(&command, timeout).await,
            #[cfg(feature = "upstash")]
            (Self::Http(client), Call::Http(request)) => within(timeout, post(client, request)).await,
            (Self::Custom(store), call) => within(timeout, store.call(call)).await,
            (_, call) => Err(anyhow::anyhow!("it cannot take {call:?}")),
        };
        result.unwrap_or_else(|error| Answer::Failed { cause: crate::error::describe(&*error) })
    }
}

pub(super) async fn within<T>(timeout: Duration, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let late = |_| Err(anyhow::anyhow!("no answer within {} ms", timeout.as_millis()));
    tokio::time::timeout(timeout, call).await.unwrap_or_else(late)
}

#[cfg(feature = "upstash")]
async fn post(client: &reqwest::Client, request: oncehook_core::claim::HttpRequest) -> anyhow::Result<Answer> {
    use http::header::{AUTHORIZATION, CONTENT_TYPE};
    /// Upstash's answers are a few bytes; anything this long comes from a wrong URL.
    const MAX_BODY: usize = 64 << 10;

    let request = client
        .post(request.url)
        .header(AUTHORIZATION, request.authorization)
        .header(CONTENT_TYPE, "application/json")
        .body(request.body);
    // A URL may carry a token.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while body.len() < MAX_BODY
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(Answer::Http { status: response.status().as_u16(), body: String::from_utf8_lossy(&body).into_owned() })
}
