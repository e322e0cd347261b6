//! One request to a provider: well under its rate limit, and tried again where that can help.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use oncehook_core::json::Json;
use oncehook_ledger::providers::BillingProvider;
use oncehook_ledger::providers::api::{ApiRequest, ConnectApi, ProviderApi};
use parking_lot::Mutex;
use url::{Host, Url};

use super::pace::Pace;
use super::{ErrorResponse, RemoteError};

/// As long as Stripe's own SDKs wait: lists with expansions are slow.
const TIMEOUT: Duration = Duration::from_secs(80);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_MIB: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const RETRIES: u32 = 3;
/// Together their pauses last over a minute, which outlasts a limit that is counted by the minute.
const RATE_LIMIT_RETRIES: u32 = 7;
const MAX_MESSAGE_CHARS: usize = 500;

pub(super) struct Client {
    pub provider: &'static BillingProvider,
    pub spec: &'static ProviderApi,
    pub key: String,
    http: reqwest::Client,
    base: Url,
    pace: Pace,
    clock_offset: Mutex<Option<SignedDuration>>,
}

pub(super) struct Response {
    pub body: Vec<u8>,
    /// The time just before it was asked for: it shows the provider's state at that time or later.
    pub asked_at: Timestamp,
    status: StatusCode,
    headers: HeaderMap,
}

impl Client {
    pub fn new(
        provider: &'static BillingProvider,
        spec: &'static ProviderApi,
        key: &str,
        base_url: Option<&str>,
    ) -> Result<Self, RemoteError> {
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(RemoteError::BadKey("an API key is plain text, with no spaces or control characters"));
        }
        let base = Url::parse(base_url.unwrap_or(spec.url)).map_err(|_| RemoteError::BadAddress)?;
        let headers = spec
            .headers
            .iter()
            .map(|&(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value)));
        let http = crate::net::http_client().default_headers(headers.collect());
        let http = match base.scheme() {
            "https" => http,
            // A proxy would see the key.
            "http" if is_loopback(&base) => http.no_proxy().tls_certs_only([]),
            _ => return Err(RemoteError::BadAddress),
        };
        let http = http.timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build();
        let http = http.map_err(|error| RemoteError::NoClient(error.into()))?;
        let pace = Pace::new(spec.spacing);
        Ok(Self { provider, spec, key: key.into(), http, base, pace, clock_offset: Mutex::default() })
    }

    pub fn clock_offset(&self) -> Option<SignedDuration> {
        *self.clock_offset.lock()
    }

    pub fn connect(&self) -> Result<ConnectApi, RemoteError> {
        let provider = self.provider.title;
        self.spec.connect.ok_or(RemoteError::Unsupported { provider, what: "has no connected accounts" })
    }

    pub fn unreadable(&self, request: &ApiRequest, fault: impl Into<String>) -> RemoteError {
        RemoteError::Unreadable { provider: self.provider.name, path: request.path.clone(), fault: fault.into() }
    }

    /// Gives a successful answer, on behalf of a connected account if one is named.
    pub async fn get(&self, request: &ApiRequest, account: Option<&str>) -> Result<Response, RemoteError> {
        let mut failures = 0;
        loop {
            self.pace.wait_for_turn().await;
            let (error, rate_limited, asked_pause) = match self.send(request, account).await {
                Ok(response) if response.status.is_success() => return Ok(response),
                Ok(response) => (
                    self.refused(request, account, &response),
                    response.status == StatusCode::TOO_MANY_REQUESTS,
                    retry_after(&response.headers),
                ),
                Err(error) => (error, false, None),
            };
            if !error.is_transient() || failures >= if rate_limited { RATE_LIMIT_RETRIES } else { RETRIES } {
                return Err(error);
            }
            let backoff = (FIRST_PAUSE * (1 << failures)).mul_f64(1.0 + fastrand::f64() / 4.0);
            let pause = backoff.max(asked_pause.unwrap_or_default()).min(LONGEST_PAUSE);
            // The limit is the key's, so every task waits it out. Any other failure may be this request's alone.
            if rate_limited {
                self.pace.hold(pause)
            } else {
                tokio::time::sleep(pause).await
            }
            failures += 1;
        }
    }

    async fn send(&self, request: &ApiRequest, account: Option<&str>) -> Result<Response, RemoteError> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{}", self.base.path().trim_end_matches('/'), request.path));
        request.query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let mut sending = self.http.get(url).bearer_auth(&self.key);
        if let Some(account) = account {
            sending = sending.header(self.connect()?.header, account);
        }
        // The address may hold a password.
        let unreachable = |error: reqwest::Error| RemoteError::Unreachable {
            provider: self.provider.name,
            path: request.path.clone(),
            cause: error.without_url().into(),
        };
        let asked_at = Timestamp::now();
        let mut response = sending.send().await.map_err(unreachable)?;
        *self.clock_offset.lock() = date(response.headers()).map(|date| date.duration_since(Timestamp::now()));
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BODY_MIB << 20 {
                return Err(self.unreadable(request, format!("is over {MAX_BODY_MIB} MiB")));
            }
        }
        Ok(Response { body, asked_at, status: response.status(), headers: response.headers().clone() })
    }

    fn refused(&self, request: &ApiRequest, account: Option<&str>, response: &Response) -> RemoteError {
        let status = response.status;
        let message = match status {
            // The provider's own words would quote part of the key.
            StatusCode::UNAUTHORIZED => "the API key is wrong, expired or revoked".into(),
            _ => (self.spec.error_message)(Json::new(&response.body)).unwrap_or_default(),
        };
        let advice = self.spec.should_retry_header.and_then(|name| response.headers.get(name));
        let response = ErrorResponse {
            status,
            message: message
                .replace(&self.key, "…")
                .replace(char::is_control, " ")
                .chars()
                .take(MAX_MESSAGE_CHARS)
                .collect(),
            is_transient: is_transient(status, advice),
            // Without an account, a 403 means that the key lacks a permission.
            is_about_one: matches!((status.as_u16(), account), (400 | 404, _) | (403, Some(_))),
        };
        RemoteError::Refused { provider: self.provider.name, path: request.path.clone(), response }
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whether trying again can help. `advice` is what the provider itself says to that.
fn is_transient(status: StatusCode, advice: Option<&HeaderValue>) -> bool {
    match advice {
        _ if status == StatusCode::TOO_MANY_REQUESTS => true,
        Some(advice) => advice == "true",
        None => status.is_server_error() || status == StatusCode::CONFLICT,
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    Some(Duration::from_secs(headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?))
}

fn date(headers: &HeaderMap) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(header::DATE)?.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_pass_is_tried_again() {
        let passes = |status: u16, advice: Option<&'static str>| {
            is_transient(StatusCode::from_u16(status).unwrap(), advice.map(HeaderValue::from_static).as_ref())
        };
        assert!([409, 429, 503].into_iter().all(|status| passes(status, None)));
        assert!(![302, 400, 401, 404].into_iter().any(|status| passes(status, None)));
        assert_eq!(
            [passes(500, Some("false")), passes(400, Some("true")), passes(429, Some("false"))],
            [false, true, true]
        );
    }
}
