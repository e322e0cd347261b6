//! Times that are written as text.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads an RFC 3339 time. One past the last that a `Timestamp` can hold is taken as that, since people write
/// `9999-12-31T23:59:59Z`, or JavaScript's last date, for "never".
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        let (year, rest) = text.split_once('-')?;
        let is_far = year.parse::<u32>().ok()? >= 9999 && format!("2000-{rest}").parse::<Timestamp>().is_ok();
        is_far.then_some(Timestamp::MAX)
    })
}

/// A time, or null.
pub(crate) fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let refusal = || D::Error::custom("expected a time with its offset, such as 2030-12-31T23:59:59Z, or null");
    Option::<String>::deserialize(deserializer)?.map(|text| parse(&text).ok_or_else(refusal)).transpose()
}
