//! Requests to a provider's API: one at a time, well under its rate limit, and tried again where that can help.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use oncehook::Mode;
use serde_json::Value;
use tokio::time::Instant;
use url::{Host, Url};

/// Fixed, since an old account's default version cannot expand `latest_charge`. Events keep their own version.
const STRIPE_VERSION: &str = "2026-12-16.endive";
/// As long as Stripe's own SDKs wait: lists with expansions are slow.
const TIMEOUT: Duration = Duration::from_secs(80);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER_BYTES: usize = 64 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const RETRIES: u32 = 3;
/// Their pauses outlast a limit that is counted by the minute.
const RATE_LIMIT_RETRIES: u32 = 7;
const QUOTED_CHARS: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Stripe,
    LemonSqueezy,
}

impl Provider {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Stripe, Self::LemonSqueezy].into_iter().find(|provider| provider.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stripe => "stripe",
            Self::LemonSqueezy => "lemonsqueezy",
        }
    }

    /// Where apps usually keep its key.
    pub(super) fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Stripe => &["STRIPE_API_KEY", "STRIPE_SECRET_KEY"],
            Self::LemonSqueezy => &["LEMONSQUEEZY_API_KEY"],
        }
    }

    /// The least time between requests, which leaves the app a share: Stripe allows 25 a second in test mode, and
    /// Lemon Squeezy 300 a minute.
    fn spacing(self) -> Duration {
        Duration::from_millis(if self == Self::Stripe { 80 } else { 300 })
    }
}

/// A provider's API, with a key. It has no `Debug`, so that the key cannot reach a log.
pub struct Api {
    pub provider: Provider,
    client: reqwest::Client,
    base: String,
    key: String,
    mode: Option<Mode>,
    next_turn: Instant,
    /// The provider's clock less ours, by the `Date` of its last answer.
    pub clock_offset: Option<jiff::SignedDuration>,
}

/// A successful answer, and the time just before it was asked for.
pub struct Answer {
    pub body: String,
    pub at: Timestamp,
}

/// The provider answered with an error.
#[derive(Debug)]
pub struct Refused {
    status: StatusCode,
    message: String,
}

impl Refused {
    /// The error, if it is about one object or connected account, so that asking for others makes sense.
    pub fn of_one<'a>(error: &'a anyhow::Error, account: Option<&str>) -> Option<&'a Self> {
        let statuses: &[u16] = if account.is_some() { &[400, 403, 404] } else { &[400, 404] };
        error.downcast_ref::<Self>().filter(|refused| statuses.contains(&refused.status.as_u16()))
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            // The provider's words would quote part of the key.
            StatusCode::UNAUTHORIZED => write!(f, "{}: the API key is wrong, expired or revoked", self.status),
            _ if self.message.is_empty() => write!(f, "{}", self.status),
            status => write!(f, "{status}: {}", self.message),
        }
    }
}

impl std::error::Error for Refused {}

impl Api {
    pub fn new(provider: Provider, key: &str, base: Option<&Url>) -> Result<Self> {
        let key = key.trim();
        let authorization = HeaderValue::from_str(&format!("Bearer {key}")).ok().filter(|_| !key.contains(' '));
        let mut authorization = authorization.context("an API key has no spaces or control characters")?;
        authorization.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(header::AUTHORIZATION, authorization)]);
        let (name, value, own_base) = match provider {
            Provider::Stripe => ("stripe-version", STRIPE_VERSION, "https://api.stripe.com"),
            Provider::LemonSqueezy => ("accept", "application/vnd.api+json", "https://api.lemonsqueezy.com"),
        };
        headers.insert(name, HeaderValue::from_static(value));
        let mut client = oncehook::http_client().default_headers(headers).timeout(TIMEOUT);
        if let Some(base) = base.filter(|base| base.scheme() == "http") {
            if !is_loopback(base) {
                bail!("the API's address must start with https://, or be on this machine: requests carry the API key");
            }
            client = client.no_proxy().tls_certs_only([]);
        }
        Ok(Self {
            provider,
            client: client.connect_timeout(CONNECT_TIMEOUT).build()?,
            base: base.map_or(own_base, Url::as_str).trim_end_matches('/').into(),
            mode: (provider == Provider::Stripe).then(|| stripe_mode(key)).transpose()?,
            key: key.into(),
            next_turn: Instant::now(),
            clock_offset: None,
        })
    }

    /// Whose data the key reads.
    pub async fn mode(&mut self) -> Result<Mode> {
        if let Some(mode) = self.mode {
            return Ok(mode);
        }
        let user: Value = serde_json::from_str(&self.get("/v1/users/me", &[], None).await?.body)?;
        let is_test = user["meta"]["test_mode"].as_bool().context("GET /v1/users/me did not tell the key's mode")?;
        Ok(*self.mode.insert(if is_test { Mode::Test } else { Mode::Live }))
    }

    /// Asks for `path`, on behalf of a connected account if one is given.
    pub async fn get(&mut self, path: &str, query: &[(&str, String)], account: Option<&str>) -> Result<Answer> {
        let mut url = Url::parse(&format!("{}{path}", self.base))?;
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let mut failures = 0;
        loop {
            tokio::time::sleep_until(self.next_turn).await;
            self.next_turn = Instant::now() + self.provider.spacing();
            let at = Timestamp::now();
            let (error, retries, asked_pause) = match self.send(url.clone(), account).await {
                Ok((status, _, body)) if status.is_success() => return Ok(Answer { body, at }),
                Ok((status, headers, body)) => {
                    (self.refusal(status, &body).into(), retries(status, &headers), retry_after(&headers))
                }
                Err(error) => (error, RETRIES, None),
            };
            if failures >= retries {
                return Err(error.context(format!("GET {path} at {}", self.provider.name())));
            }
            let pause = (FIRST_PAUSE * (1 << failures)).mul_f64(1.0 + fastrand::f64() / 4.0);
            self.next_turn = Instant::now() + pause.max(asked_pause.unwrap_or_default()).min(LONGEST_PAUSE);
            failures += 1;
        }
    }

    async fn send(&mut self, url: Url, account: Option<&str>) -> Result<(StatusCode, HeaderMap, String)> {
        let mut request = self.client.get(url);
        if let Some(account) = account {
            request = request.header("stripe-account", account);
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let date = response.headers().get(header::DATE).and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        self.clock_offset = date.map(|date| date.duration_since(Timestamp::now()));
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER_BYTES {
                bail!("the answer is over {}", bytesize::ByteSize(LARGEST_ANSWER_BYTES as u64));
            }
        }
        Ok((response.status(), response.headers().clone(), String::from_utf8_lossy(&body).into()))
    }

    fn refusal(&self, status: StatusCode, body: &str) -> Refused {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let said = ["/error/message", "/errors/0/detail", "/errors/0/title", "/message"];
        let said = said.iter().find_map(|place| body.pointer(place)?.as_str()).unwrap_or_default();
        Refused { status, message: said.replace(&self.key, "…").chars().take(QUOTED_CHARS).collect() }
    }
}

fn stripe_mode(key: &str) -> Result<Mode> {
    let mut parts = key.split('_');
    match (parts.next(), parts.next()) {
        (Some("pk" | "whsec"), _) => Err(anyhow!(
            "a publishable key or a webhook secret cannot read Stripe's API: use a key that starts with sk_ or rk_"
        )),
        (_, Some("test")) => Ok(Mode::Test),
        _ => Ok(Mode::Live),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// How often a request that is answered like this may be tried again.
fn retries(status: StatusCode, headers: &HeaderMap) -> u32 {
    match headers.get("stripe-should-retry") {
        _ if status == StatusCode::TOO_MANY_REQUESTS => RATE_LIMIT_RETRIES,
        Some(advice) if advice == "true" => RETRIES,
        None if status.is_server_error() || status == StatusCode::CONFLICT => RETRIES,
        _ => 0,
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    Some(Duration::from_secs(headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_over_plain_http_only_to_this_machine() {
        let allows = |base: &str| Api::new(Provider::Stripe, "sk_test_1", Some(&base.parse().unwrap())).is_ok();
        assert!(["http://127.0.0.1:1", "http://[::1]:1", "http://localhost:1/stripe/"].into_iter().all(allows));
        assert!(
            !["http://a.invalid", "http://localhost.invalid", "http://127.0.0.1@a.invalid"].into_iter().any(allows)
        );
    }

    #[test]
    fn only_what_can_pass_is_tried_again() {
        let tries = |status: u16, advice: Option<&'static str>| {
            let advice =
                advice.map(|advice| ("stripe-should-retry".parse().unwrap(), HeaderValue::from_static(advice)));
            retries(StatusCode::from_u16(status).unwrap(), &advice.into_iter().collect())
        };
        assert_eq!([302, 400, 401, 404, 409, 429, 503].map(|status| tries(status, None)), [0, 0, 0, 0, 3, 7, 3]);
        assert_eq!([tries(500, Some("false")), tries(400, Some("true"))], [0, 3]);
    }
}
