//! Upstash's REST protocol: a Redis command is POSTed as a JSON array.

use std::{fmt, sync::Arc};

use http::Uri;
use serde::{Deserialize, Serialize};

/// The address and token of an Upstash database.
#[derive(Clone)]
pub struct Upstash {
    url: Arc<str>,
    token: Arc<str>,
}

/// Upstash cannot be set up. The text holds neither the URL nor the token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UpstashError {
    /// Neither name of a variable is set.
    #[error("Upstash needs {0} (or {1}) in the environment, or a url and a token")]
    Unset(&'static str, &'static str),
    /// The URL is not a REST URL.
    #[error("the Upstash URL must be the database's REST URL, such as https://NAME.upstash.io, not its redis:// one")]
    Url,
    /// The token is empty, or cannot be sent in a header.
    #[error("the Upstash token is empty or has spaces or quotes in it: copy the database's REST token again")]
    Token,
}

/// A POST with `Content-Type: application/json`.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct HttpRequest {
    /// Where to.
    pub url: String,
    /// The `Authorization` header.
    pub authorization: String,
    /// The body.
    pub body: String,
}

impl Upstash {
    /// The environment variables that [`from_env`](Self::from_env) reads: Upstash's own, then Vercel's.
    pub const VARIABLES: [&str; 4] =
        ["UPSTASH_REDIS_REST_URL", "KV_REST_API_URL", "UPSTASH_REDIS_REST_TOKEN", "KV_REST_API_TOKEN"];

    /// Takes the database's REST URL and token. Surrounding space is ignored.
    pub fn new(url: &str, token: &str) -> Result<Self, UpstashError> {
        let (url, token) = (url.trim().trim_end_matches('/'), token.trim());
        let parsed = url.parse::<Uri>().map_err(|_| UpstashError::Url)?;
        if !matches!(parsed.scheme_str(), Some("https" | "http")) || parsed.host().is_none_or(str::is_empty) {
            return Err(UpstashError::Url);
        }
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte)) {
            return Err(UpstashError::Token);
        }
        Ok(Self { url: url.into(), token: token.into() })
    }

    /// Reads [`VARIABLES`](Self::VARIABLES) through `variable`. An empty one counts as unset.
    pub fn from_env(variable: impl Fn(&str) -> Option<String>) -> Result<Self, UpstashError> {
        let either = |name, fallback| {
            let set = |name| variable(name).filter(|value| !value.trim().is_empty());
            set(name).or_else(|| set(fallback)).ok_or(UpstashError::Unset(name, fallback))
        };
        let [url, vercel_url, token, vercel_token] = Self::VARIABLES;
        Self::new(&either(url, vercel_url)?, &either(token, vercel_token)?)
    }

    pub(super) fn request(&self, command: &[String]) -> HttpRequest {
        let body = serde_json::Value::from(command).to_string();
        HttpRequest { url: self.url.to_string(), authorization: format!("Bearer {}", self.token), body }
    }

    pub(super) fn integer(&self, status: u16, body: &str) -> Result<i64, String> {
        #[derive(Deserialize)]
        struct Response {
            result: Option<i64>,
            error: Option<String>,
        }
        match (status, serde_json::from_str(body)) {
            (200, Ok(Response { result: Some(result), error: None })) => Ok(result),
            (401, _) => {
                Err("Upstash refused the token (401); check that it is this database's read-write token".into())
            }
            (_, Ok(Response { error: Some(error), .. })) => {
                Err(format!("Upstash answered {status}: {}", error.replace(&*self.token, "[token]")))
            }
            _ => Err(format!("the answer ({status}) was not Upstash's; check that the URL is the database's REST URL")),
        }
    }
}

impl fmt::Debug for Upstash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstash").finish_non_exhaustive()
    }
}

impl fmt::Debug for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRequest").field("body", &self.body).finish_non_exhaustive()
    }
}
