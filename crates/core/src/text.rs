//! Turns whatever a sender calls an id, a type or an account into text that every store, header and log can take.

use sha2::{Digest, Sha256};

const MAX_BYTES: usize = 255;
const MARK: &str = "~sha256:";
const SUFFIX_BYTES: usize = MARK.len() + 64;

/// Keeps ordinary text as it is, and gives other text a readable start and a digest of the whole.
///
/// Text that already ends like such a result is rewritten too, so two different inputs never meet.
pub(crate) fn safe(text: String) -> String {
    let marked =
        text.len().checked_sub(SUFFIX_BYTES).is_some_and(|at| text.as_bytes()[at..].starts_with(MARK.as_bytes()));
    if text.len() <= MAX_BYTES && !marked && !text.contains(char::is_control) {
        return text;
    }
    let start = text[..text.floor_char_boundary(MAX_BYTES - SUFFIX_BYTES)].replace(char::is_control, "?");
    format!("{start}{MARK}{}", hex::encode(Sha256::digest(&text)))
}

/// Keeps `decoded` text, or else spells out the `raw` bytes. A leading NUL keeps the two kinds apart.
pub(crate) fn lossless(decoded: Option<String>, raw: &[u8]) -> String {
    match decoded {
        Some(text) if text.starts_with('\0') => format!("\0{text}"),
        Some(text) => text,
        None => format!("\0{}", raw.escape_ascii()),
    }
}
