//! Shows a payload. JSON is only spaced out, never parsed and printed again, which would change numbers and keys.

use maud::{Markup, html};
use serde::de::IgnoredAny;

use super::format::number;

const SHOWN_BYTES: usize = 128 * 1024;
const SHOWN_TOKENS: usize = 20_000;
const DEEPEST_INDENT: usize = 24;

pub fn show(payload: &[u8]) -> Markup {
    let text = String::from_utf8_lossy(&payload[..payload.len().min(SHOWN_BYTES)]);
    let tokens = serde_json::from_str::<IgnoredAny>(&text).is_ok().then(|| tokens(&text));
    html! {
        @if payload.len() > SHOWN_BYTES {
            p .muted { "These are the first " (number(SHOWN_BYTES as i64)) " bytes. Download it for the rest." }
        } @else if str::from_utf8(payload).is_err() {
            p .muted { "This is not UTF-8. Download it for the exact bytes." }
        }
        pre .card tabindex="0" role="region" aria-label="Payload" {
            @match tokens.filter(|tokens| tokens.len() <= SHOWN_TOKENS) {
                Some(tokens) => (indented(&tokens)),
                None => (text),
            }
        }
    }
}

/// Splits valid JSON.
fn tokens(json: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), json.trim_start());
    while let Some(first) = rest.bytes().next() {
        // The opening quote is passed over as an escaped one is.
        let mut escaped = true;
        let closes = |byte: u8| {
            let was_escaped = escaped;
            escaped = byte == b'\\' && !was_escaped;
            byte == b'"' && !was_escaped
        };
        let length = match first {
            b'"' => rest.bytes().position(closes).map(|at| at + 1),
            b'{' | b'}' | b'[' | b']' | b',' | b':' => Some(1),
            _ => rest.find([',', '}', ']']),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        tokens.push(token.trim_end());
        rest = after.trim_start();
    }
    tokens
}

fn indented(tokens: &[&str]) -> Markup {
    let mut depth = 0;
    let pieces = tokens.iter().enumerate().map(|(at, &token)| {
        let (before, after) = (at.checked_sub(1).map(|at| tokens[at]), tokens.get(at + 1).copied());
        let (opened, closing) = (matches!(before, Some("{" | "[")), matches!(token, "}" | "]"));
        depth = depth + usize::from(opened) - usize::from(closing);
        html! {
            @if opened != closing || before == Some(",") { "\n" ("  ".repeat(depth.min(DEEPEST_INDENT))) }
            @match token {
                ":" => ": ",
                "{" | "}" | "[" | "]" | "," => (token),
                _ if after == Some(":") => (token),
                _ if token.starts_with('"') => span .string { (token) },
                _ => span .literal { (token) },
            }
        }
    });
    html! { @for piece in pieces { (piece) } }
}
