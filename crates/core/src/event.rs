use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One verified message, unique by `source` and `id`.
///
/// Its text fields hold no control characters and at most 255 bytes, so every store, header and log can take them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The name of the endpoint that received it.
    pub source: String,
    /// The sender's scheme, such as `stripe`.
    pub provider: String,
    /// The provider's id for it, or a generated one if it came with none.
    pub id: String,
    /// The provider's event type, such as `invoice.paid`; empty if it names none.
    pub kind: String,
    /// Whether it concerns real money.
    pub mode: Mode,
    /// The connected account, shop or team that it concerns.
    pub account: Option<String>,
    /// The body, byte for byte.
    pub raw: Bytes,
}

/// Whether an event or a purchase concerns real money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Real money.
    #[default]
    Live,
    /// A provider's test mode or sandbox.
    Test,
}

impl Mode {
    /// `live` or `test`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Test => "test",
        }
    }
}
