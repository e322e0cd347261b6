//! The API token.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use oncehook::Engine;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use crate::error::{ApiError, Result};

/// The token's digest. Comparing digests hides even the token's length.
pub struct Token(OnceCell<[u8; 32]>);

impl Token {
    pub fn new(configured: Option<String>) -> Self {
        Self(OnceCell::new_with(configured.map(|token| digest(&token))))
    }

    /// The stored token is fetched when first needed, as the store may start later.
    pub async fn digest(&self, engine: &Engine) -> Result<[u8; 32]> {
        if let Some(known) = self.0.get() {
            return Ok(*known);
        }
        // Not `get_or_try_init`, which would make callers queue for a store that is down.
        let stored = digest(&engine.api_token().await?);
        _ = self.0.set(stored);
        Ok(stored)
    }

    /// Whether `offered` is the token.
    pub async fn admits(&self, engine: &Engine, offered: &str) -> Result<bool> {
        let expected = self.digest(engine).await?;
        Ok(!offered.trim().is_empty() && bool::from(digest(offered).ct_eq(&expected)))
    }
}

pub fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

pub async fn require_token(State(admin): crate::State, request: Request, next: Next) -> Result<Response> {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, offered) =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(ApiError::unauthorized)?;
    if !admin.token.admits(&admin.engine, offered).await? {
        return Err(ApiError::unauthorized());
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
