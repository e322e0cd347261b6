//! Every provider's header parser, and what identifies its events.
//!
//! An input is a byte that picks the provider, `name:value` lines, a NUL, and the body.

#![no_main]

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use oncehook_core::{Refusal, Source, Verified};
use oncehook_fuzz::{NOW, SECRET, sources};

static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(|| sources(SECRET));
static STRANGERS: LazyLock<Vec<Source>> = LazyLock::new(|| sources("whsec_c29tZW9uZSBlbHNlJ3Mgb3duIHNlY3JldA=="));

fn split(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|&byte| byte == separator).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = split(line, b':')?;
    Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
}

fn verify(source: &Source, headers: &HeaderMap, body: &[u8]) -> Result<Verified, Refusal> {
    let verified = source.verify(headers, body.to_vec().into(), NOW, || "fresh".into());
    match &verified {
        Ok(Verified::Event(arrival)) => {
            let event = &arrival.event;
            assert!(event.raw == body && !event.id.is_empty());
            for text in [&event.id, &event.kind].into_iter().chain(&event.account) {
                assert!(text.len() <= 255 && !text.contains(char::is_control), "{text:?} is unfit to store");
            }
            _ = event.object::<serde_json::Value>();
        }
        Ok(Verified::Handshake(_)) => {}
        Err(refusal) => assert!(!refusal.to_string().contains(&SECRET["whsec_".len()..])),
    }
    verified
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&number, rest)) = input.split_first() else { return };
    let (head, body) = split(rest, 0).unwrap_or((rest, &[]));
    let number = usize::from(number) % SOURCES.len();
    let source = &SOURCES[number];
    let mut headers: HeaderMap = head.split(|&byte| byte == b'\n').filter_map(header).collect();

    // What passes must not pass with another secret, nor with another body. RevenueCat signs no body.
    if verify(source, &headers, body).is_ok() {
        assert!(verify(&STRANGERS[number], &headers, body).is_err());
        assert!(source.provider() == "revenuecat" || verify(source, &headers, &[body, b" "].concat()).is_err());
    }

    // Signed properly, any body passes, whatever other headers come with it. Linear's time is in the body.
    headers.extend(source.sign_body(body, "msg_1", NOW));
    match verify(source, &headers, body) {
        Err(Refusal::ClockSkew { .. }) if source.provider() == "linear" => {}
        verified => drop(verified.expect("a signed body was refused")),
    }
});
