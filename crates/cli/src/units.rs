//! Durations and sizes as people write them.

use std::time::Duration;

/// Reads `500ms`, `15s`, `5m`, `1.5h`, `90d` or `1h30m`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);
    let duration = text
        .trim()
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| "expected a duration with a unit (ms, s, m, h or d), such as \"5m\"")?;
    if duration > LONGEST { Err("the longest duration is \"36500d\"".into()) } else { Ok(duration) }
}

/// Reads a past time: a duration before now, a date in UTC, or an RFC 3339 time.
pub fn since(text: &str) -> Result<jiff::Timestamp, String> {
    let (text, now) = (text.trim(), jiff::Timestamp::now());
    let before_now = duration(text).ok().and_then(|ago| now.checked_sub(ago).ok());
    match before_now.or_else(|| text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok()) {
        Some(time) if time <= now => Ok(time),
        Some(_) => Err("that is in the future".into()),
        None => Err("expected a duration such as 5d, a date such as 2027-01-31, or a time with its offset".into()),
    }
}

/// Reads `512KiB`, `10MiB`, `1MB` or a number of bytes.
pub fn size(text: &str) -> Result<usize, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    bytes.ok_or_else(|| "expected a size, such as \"10MiB\"".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, ms) in [("100ms", 100), ("0s", 0), ("5 m", 300_000), ("1.5h", 5_400_000), ("2d", 172_800_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "5", "-5s", "1mo", "soon", "99999d", "99999999999999999999s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes() {
        assert_eq!([size("10MiB"), size("1 kb"), size("512")], [Ok(10 << 20), Ok(1000), Ok(512)]);
        assert!(size("large").is_err() && size("-1").is_err());
    }
}
