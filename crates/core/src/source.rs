use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use jiff::Timestamp;

use crate::{
    Event, Identity, Mode, Provider, Refusal, Reply, SignedRequest, SourceError, SourceSettings,
    providers::{keyed::Keyed, scheme::Unstated, table},
    text::safe,
};

pub(crate) const DEFAULT_MAX_BODY: usize = 10 << 20;
const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);
const MAX_NAME_BYTES: usize = 64;

/// One configured endpoint: a name, a provider and its secrets. Clones share the secrets.
#[derive(Clone)]
pub struct Source {
    name: Arc<str>,
    provider_name: Arc<str>,
    provider: Arc<dyn Provider>,
    tolerance: Duration,
    max_body: usize,
    mode: Option<Mode>,
    /// The mode of an event when neither it nor the settings state one.
    unstated: Mode,
}

/// A request that passed verification.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verified {
    /// An event to keep.
    Event(Arrival),
    /// The provider is testing the endpoint: send this, and keep nothing.
    Handshake(Reply),
}

/// A verified event, and how it arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The event.
    pub event: Event,
    /// The index of the secret that matched.
    pub secret: usize,
    /// It came with no id and was given one, so it is never deduplicated.
    pub anonymous: bool,
    /// It is a test event that reaches live endpoints: a Stripe connected account's, or RevenueCat's sandbox.
    pub stray: bool,
}

impl Source {
    /// Sets up one of the built-in [`PROVIDERS`](crate::PROVIDERS).
    pub fn from_settings(name: &str, settings: &SourceSettings) -> Result<Self, SourceError> {
        let implied = if settings.hmac.is_some() { "hmac" } else { name };
        let scheme = table::configured(settings.provider.as_deref().unwrap_or(implied), settings)?;
        let tolerance = settings.tolerance.unwrap_or(DEFAULT_TOLERANCE);
        if tolerance.as_secs() == 0 {
            return Err(SourceError::new("tolerance", "`tolerance` must be at least one second; the default is 5m"));
        }
        let max_body = settings.max_body.unwrap_or(scheme.max_body);
        if max_body == 0 {
            return Err(SourceError::new("max_body", "`max_body` must be more than zero; the default is 10MiB"));
        }
        let unstated = scheme.unstated;
        let source = Self::from(Keyed::new(scheme, &settings.secrets)?);
        if unstated == Unstated::Required && settings.mode.is_none() {
            let provider = source.provider();
            let message =
                format!(r#"{provider} events do not say whether they are real: set `mode` to "live" or "test""#);
            return Err(SourceError::new("mode", message));
        }
        Self { tolerance, max_body, mode: settings.mode, unstated: unstated.mode(), ..source }.with_name(name)
    }

    /// Renames the source. Events are unique by source and id, so a renamed source forgets what it has seen.
    ///
    /// A name is 1 to 64 ASCII letters, digits, `-` and `_`.
    pub fn with_name(self, name: &str) -> Result<Self, SourceError> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_name_char) {
            let message = format!("{name:?} cannot name a source: use 1 to {MAX_NAME_BYTES} letters, digits, - and _");
            return Err(SourceError::new("name", message));
        }
        Ok(Self { name: name.into(), ..self })
    }

    /// Sets how far a signed timestamp may be from the clock, in either direction. The default is five minutes.
    pub fn with_tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// Sets the largest body, in bytes. The default is 10 MiB, and 25 MiB for GitHub.
    pub fn with_max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// Sets the mode of events that do not state one.
    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// The source's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        &self.provider_name
    }

    /// The largest body, in bytes.
    pub fn max_body(&self) -> usize {
        self.max_body
    }

    /// The mode that was set for events that do not state one.
    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// How many secrets it has.
    pub fn secrets(&self) -> usize {
        self.provider.secrets()
    }

    /// Checks a request's signature over its raw bytes, and identifies it.
    ///
    /// Any correctly signed body is accepted, JSON or not. `fresh_id` is called only for an event that has no id.
    pub fn verify(
        &self,
        headers: &HeaderMap,
        body: Bytes,
        now: Timestamp,
        fresh_id: impl FnOnce() -> String,
    ) -> Result<Verified, Refusal> {
        if body.len() > self.max_body {
            return Err(Refusal::TooLarge { limit: self.max_body });
        }
        let secret = self.provider.verify(&SignedRequest { headers, body: &body, now, tolerance: self.tolerance })?;
        if let Some(reply) = self.provider.handshake(&body) {
            return Ok(Verified::Handshake(reply));
        }
        let identity = self.provider.identify(headers, &body);
        let unstated = self.mode.unwrap_or(self.unstated);
        let arrival = Arrival::new(&self.name, &self.provider_name, identity, unstated, body, fresh_id);
        Ok(Verified::Event(Arrival { secret, ..arrival }))
    }

    /// The answer to a request that [`verify`](Self::verify) refused, with the status that the provider expects.
    pub fn refuse(&self, refusal: &Refusal) -> Reply {
        match refusal {
            Refusal::TooLarge { .. } => refusal.into(),
            _ => Reply { status: self.provider.refusal_status(), ..refusal.into() },
        }
    }

    /// The headers with which the provider would send `event` now, signed with the first secret.
    pub fn sign(&self, event: &Event, now: Timestamp) -> HeaderMap {
        let identity = Identity {
            id: Some(event.id.clone()),
            kind: Some(event.kind.clone()),
            mode: Some(event.mode),
            account: event.account.clone(),
            stray: false,
        };
        self.sign_as(&event.raw, &identity, now)
    }

    /// Signs any body with the first secret. Only schemes that carry the id in a header use `id`.
    pub fn sign_body(&self, body: &[u8], id: &str, now: Timestamp) -> HeaderMap {
        self.sign_as(body, &Identity { id: Some(id.to_owned()), ..Identity::default() }, now)
    }

    /// Like [`sign_body`](Self::sign_body), for schemes that also carry the type, account or mode in headers.
    pub fn sign_as(&self, body: &[u8], identity: &Identity, now: Timestamp) -> HeaderMap {
        let mut headers = self.provider.sign(body, identity, now);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers
    }
}

impl<P: Provider> From<P> for Source {
    fn from(provider: P) -> Self {
        let name = provider.name().chars().map(|c| if is_name_char(c) { c } else { '-' }).take(MAX_NAME_BYTES);
        let name = name.collect::<String>();
        let name = Arc::<str>::from(if name.is_empty() { "custom" } else { &name });
        Self {
            provider_name: name.clone(),
            name,
            provider: Arc::new(provider),
            tolerance: DEFAULT_TOLERANCE,
            max_body: DEFAULT_MAX_BODY,
            mode: None,
            unstated: Mode::Live,
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .field("provider", &self.provider_name)
            .finish_non_exhaustive()
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

impl Arrival {
    /// Identifies a body that was fetched from the provider's API, and so needs no signature. It gets the id that its
    /// webhook would have.
    ///
    /// `None` if the provider is not built in, or carries its ids in a header. Paddle's events state no mode and are
    /// marked as test: set the source's mode on the result.
    pub fn trusted(source_name: &str, provider: &str, body: Bytes, fresh_id: impl FnOnce() -> String) -> Option<Self> {
        let scheme = table::row(provider).filter(|scheme| scheme.id.headers.is_empty())?;
        let identity = scheme.identify(&HeaderMap::new(), &body);
        Some(Self::new(source_name, provider, identity, scheme.unstated.mode(), body, fresh_id))
    }

    fn new(
        source: &str,
        provider: &str,
        identity: Identity,
        unstated: Mode,
        raw: Bytes,
        fresh_id: impl FnOnce() -> String,
    ) -> Self {
        let id = identity.id.filter(|id| !id.trim().is_empty());
        let anonymous = id.is_none();
        let event = Event {
            source: source.to_owned(),
            provider: provider.to_owned(),
            id: safe(id.unwrap_or_else(fresh_id)),
            kind: identity.kind.map(safe).unwrap_or_default(),
            mode: identity.mode.unwrap_or(unstated),
            account: identity.account.filter(|account| !account.is_empty()).map(safe),
            raw,
        };
        Self { event, secret: 0, anonymous, stray: identity.stray }
    }
}
