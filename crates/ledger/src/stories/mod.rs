//! Made-up webhooks in the providers' own shapes, for trying and testing an app without a provider account.
//!
//! ```
//! use oncehook_ledger::stories::{Options, Story};
//!
//! let options = Options { subject: Some("ws_1".into()), price: Some("price_pro".into()), ..Options::default() };
//! let messages = Story::new("stripe", "subscription", &options)?;
//! assert_eq!(messages[0].kind, "customer.subscription.created");
//! # Ok::<(), oncehook_ledger::stories::StoryError>(())
//! ```

mod lemonsqueezy;
mod paddle;
mod polar;
mod revenuecat;
mod stripe;

use jiff::Timestamp;
use oncehook_core::Mode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::key::{LEMON_SQUEEZY, PADDLE, POLAR, PROVIDERS, REVENUECAT, STRIPE};
use crate::time::{self, DAY, SECOND};

const PERIOD: i64 = 30 * DAY;

/// What a story is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The buyer; `None` makes an unowned purchase, or an anonymous one on RevenueCat.
    pub subject: Option<String>,
    /// The metadata key that holds the subject.
    pub subject_key: String,
    /// The provider's price, variant or product id; a made-up one if `None`.
    pub price: Option<String>,
    /// The catalog's name for the product: a Stripe order's `sku`.
    pub product: Option<String>,
    /// The list price of one unit, in minor units.
    pub amount: i64,
    /// The currency of `amount`.
    pub currency: String,
    /// Seats or units.
    pub quantity: u32,
    /// The mode that the events state. Paddle's and Polar's state none.
    pub mode: Mode,
    /// When the story ends. It begins ten seconds earlier.
    pub now: Timestamp,
    /// Decides every id. With one seed, `cancellation` goes on from `subscription`, and `refund` from `order`.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            subject: None,
            subject_key: "subject".into(),
            price: None,
            product: None,
            amount: 1900,
            currency: "usd".into(),
            quantity: 1,
            mode: Mode::Live,
            now: Timestamp::UNIX_EPOCH,
            seed: 0,
        }
    }
}

/// One webhook, still to be signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    /// The id to sign it with. It is the event's id, except that a Lemon Squeezy event's is a digest of its body.
    pub id: String,
    /// Its event type.
    pub kind: String,
    /// Its JSON.
    pub body: String,
}

/// No such story exists. The message lists those that do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoryError(String);

/// A story that can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Story {
    /// Whose events it is made of.
    pub provider: &'static str,
    /// Its name.
    pub name: &'static str,
    /// What happens in it.
    pub description: &'static str,
}

const STORIES: [(&str, &str, &[&str]); 8] = [
    ("subscription", "A subscription starts", &PROVIDERS),
    ("cancellation", "A subscription starts, is cancelled and ends", &PROVIDERS),
    ("order", "A one-time purchase is paid", &PROVIDERS),
    ("refund", "A one-time purchase is paid, then refunded in full", &PROVIDERS),
    ("dispute", "A one-time purchase is paid, then disputed", &[STRIPE, PADDLE]),
    ("past_due", "A subscription starts, then a payment for it fails", &[STRIPE, LEMON_SQUEEZY, PADDLE, POLAR]),
    ("seller", "A connected account is enabled, gets a transfer and is paid out", &[STRIPE]),
    ("transfer", "An anonymous user subscribes, and the purchase moves to the subject", &[REVENUECAT]),
];

impl Story {
    /// Every story, by provider.
    pub fn all() -> impl Iterator<Item = Self> {
        PROVIDERS.into_iter().flat_map(|provider| {
            let told = STORIES.into_iter().filter(move |(.., providers)| providers.contains(&provider));
            told.map(move |(name, description, _)| Self { provider, name, description })
        })
    }

    /// Tells a story anew: its webhooks, in the order in which they happened.
    #[expect(clippy::new_ret_no_self, reason = "a story is its messages")]
    pub fn new(provider: &str, name: &str, options: &Options) -> Result<Vec<Message>, StoryError> {
        let names: Vec<_> = Self::all().filter(|story| story.provider == provider).map(|story| story.name).collect();
        let tell = match provider {
            STRIPE => stripe::tell,
            LEMON_SQUEEZY => lemonsqueezy::tell,
            REVENUECAT => revenuecat::tell,
            PADDLE => paddle::tell,
            POLAR => polar::tell,
            _ => return Err(StoryError(format!("{provider:?} has no stories; {} do", PROVIDERS.join(", ")))),
        };
        if !names.contains(&name) {
            return Err(StoryError(format!("{provider} has no story {name:?}; it has {}", names.join(", "))));
        }
        let start = (options.now.as_second() - 10) * SECOND;
        let mut teller = Teller { options, provider, start, messages: Vec::new() };
        tell(&mut teller, name);
        Ok(teller.messages)
    }
}

/// A story being told. Its steps are counted in seconds from its start.
struct Teller<'a> {
    options: &'a Options,
    provider: &'a str,
    start: i64,
    messages: Vec<Message>,
}

impl Teller<'_> {
    fn hex(&self, label: &str) -> String {
        let scope = format!("{} {} {label}", self.provider, self.options.mode.as_str());
        format!("{:032x}", xxh3_128_with_seed(scope.as_bytes(), self.options.seed))
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}_{}", &self.hex(prefix)[..24])
    }

    fn uuid(&self, label: &str) -> String {
        let hex = self.hex(label);
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
    }

    fn number(&self, label: &str) -> u64 {
        u64::from_str_radix(&self.hex(label)[..12], 16).unwrap_or_default()
    }

    /// Tells events apart, while stories that begin alike share the events of their beginning.
    fn event_label(&self, kind: &str, object: &Value) -> String {
        format!("{} {kind} {}", self.messages.len(), object["id"])
    }

    fn millis(&self, step: i64) -> i64 {
        self.start + step * SECOND
    }

    fn date(&self, step: i64) -> String {
        format!("{:.6}", time::timestamp(self.millis(step)))
    }

    fn renewal(&self) -> String {
        self.date(PERIOD / SECOND)
    }

    fn is_live(&self) -> bool {
        self.options.mode == Mode::Live
    }

    fn total(&self) -> i64 {
        self.options.amount.saturating_mul(self.options.quantity.into())
    }

    fn metadata(&self) -> Value {
        self.options.subject.as_ref().map_or(json!({}), |subject| json!({ &self.options.subject_key: subject }))
    }

    fn product_name(&self) -> &str {
        self.options.product.as_deref().unwrap_or("Example")
    }

    fn email(&self) -> String {
        format!("buyer-{}@example.com", &self.hex("email")[..6])
    }

    fn send(&mut self, id: String, kind: &str, body: &Value) {
        self.messages.push(Message { id, kind: kind.into(), body: format!("{body:#}") });
    }
}

/// `object` with some of its fields replaced.
fn with(object: &Value, changes: Value) -> Value {
    let mut object = object.clone();
    if let (Value::Object(fields), Value::Object(changes)) = (&mut object, changes) {
        fields.extend(changes);
    }
    object
}
