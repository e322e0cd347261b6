use std::collections::HashSet;

use oncehook_core::{
    Arrival,
    Mode::{Live, Test},
    PROVIDERS,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{now, receive, source, verify};

#[test]
fn any_signed_body_is_an_event() {
    let deep = format!("{}1{}", r#"{"a":["#.repeat(5000), "]}".repeat(5000));
    let wrapped =
        format!(r#"{{"meta": {{"event_name": "e"}}, "data": {{"type": "t", "id": 1, "attributes": {deep}}}}}"#);
    let odd: [&[u8]; 8] = [
        b"",
        b"not json",
        b"\xff\xfe\x00",
        b"{\"",
        b"{\"a\":\"\\}",
        br#"{"id": {}, "type": [], "event": 7}"#,
        b"[]",
        b"{\"a\":{\"\\}",
    ];
    for provider in PROVIDERS {
        for body in odd.into_iter().chain([deep.as_bytes(), wrapped.as_bytes()]) {
            assert_eq!(receive(provider, body).event.raw, body);
        }
    }
    assert_eq!(receive("stripe", format!(r#"{{"data": {deep}, "id": "evt_deep"}}"#)).event.id, "evt_deep");
}

#[test]
fn the_id_is_the_one_that_a_parser_would_find() {
    for (body, id) in [
        (r#"{"data": {"id": "inner"}, "id": "outer"}"#, Some("outer")),
        (r#"{"data": {"note": "}\\", "x": "\"}, \"id\": \"inner"}, "id": "outer"}"#, Some("outer")),
        (r#"{"id": "first", "id": "last"}"#, Some("last")),
        (r#"{"\u0069d": "\u00e9\/"}"#, Some("é/")),
        ("\u{feff} {\r\n\"id\"\t: 42 }\n", Some("42")),
        (r#"{"note": "\ud800", "id": "evt"}"#, Some("evt")),
        (r#"{"data": {"id": "inner"}}"#, None),
        (r#"{"id": ""}"#, None),
        (r#"{"id": null}"#, None),
        (r#"{"id": "cut", "data": {"#, None),
        (r#"{"id": "one"} {"id": "two"}"#, None),
    ] {
        let arrival = receive("stripe", body);
        assert_eq!((arrival.anonymous, &*arrival.event.id), (id.is_none(), id.unwrap_or("fresh")), "{body}");
    }
}

fn random_text(rng: &mut fastrand::Rng) -> String {
    let pieces = ["\"", "\\", "{", "}", "[", "]", "|", ",", ":", "id", "é", "ۻ", "¢", " ", "plain text"];
    (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect()
}

fn random_value(rng: &mut fastrand::Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => json!(f64::from(rng.i32(..)) * 1e30),
        1 | 2 => json!(random_text(rng)),
        3 => (0..rng.usize(..4)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect(),
    }
}

#[test]
fn random_bodies_are_read_as_serde_json_reads_them() {
    for seed in 0..3000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (id, kind) = (format!("evt{}", random_text(rng)), random_text(rng));
        let value = json!({"data": random_value(rng, 4), "id": id, "request": random_value(rng, 4), "type": kind});
        let mut body = if rng.bool() { format!("{value:#}") } else { value.to_string() }.into_bytes();
        let read = |body: Vec<u8>| Arrival::trusted("stripe", "stripe", body.into(), String::new).unwrap().event;
        let event = read(body.clone());
        assert_eq!((event.id, event.kind), (id, kind), "seed {seed}");

        // Damage must never panic, and what is still JSON must still be read alike.
        let at = rng.usize(..body.len());
        body[at] = rng.choice(*b"\"\\{}[],: \xff").unwrap();
        let event = read(body);
        if let Ok(value) = event.json::<Value>()
            && let Some(id) = value["id"].as_str().filter(|id| !id.contains(char::is_control))
        {
            assert_eq!(event.id, id, "seed {seed}");
        }
    }
}

#[test]
fn awkward_ids_become_safe_and_stay_distinct() {
    let id_of = |literal: &[u8]| receive("stripe", [br#"{"id": ""#, literal, br#""}"#].concat()).event.id;
    let long = "é".repeat(200);
    let rewritten = id_of(br"a\u0000");
    let others = [format!("{long}1"), format!("{long}2"), "a".repeat(255), "a".repeat(256), rewritten];
    let literals: [&[u8]; 10] = [
        br"a\u0000",
        br"a\n",
        b"a?",
        br"a\u009b",
        br"\ud800",
        br"\ud801",
        br"\ufffd",
        b"\xff",
        b"\xfe",
        br#"\u0000\\\"\\xff\\\""#,
    ];
    let ids = literals.into_iter().chain(others.iter().map(String::as_bytes)).map(id_of).collect::<HashSet<_>>();
    assert_eq!(ids.len(), literals.len() + others.len());
    assert!(ids.iter().all(|id| id.len() <= 255 && !id.contains(char::is_control)), "{ids:?}");
    assert!(ids.contains(&"a".repeat(255)));

    let event = receive("stripe", r#"{"type": "a\u0000b", "account": "\u001b[2J"}"#).event;
    assert!(event.kind.starts_with("a?b") && event.account.unwrap().starts_with("?[2J"));
}

#[test]
fn nothing_passes_as_live_unless_it_says_so() {
    let thin = r#""object": "v2.core.event""#;
    for (provider, body, mode, account, stray) in [
        ("stripe", r#"{"livemode": true}"#, Live, None, false),
        ("stripe", r#"{"livemode": false}"#, Test, None, false),
        ("stripe", r#"{"livemode": "true"}"#, Test, None, false),
        ("stripe", r#"{"data": {"livemode": true}}"#, Test, None, false),
        ("stripe", r#"{"livemode": true, "account": "acct_1"}"#, Live, Some("acct_1"), false),
        ("stripe", r#"{"livemode": false, "account": "acct_1"}"#, Test, Some("acct_1"), true),
        ("stripe", r#"{"livemode": false, "account": null, "context": "acct_own"}"#, Test, None, false),
        ("stripe", &format!(r#"{{{thin}, "livemode": false, "context": null}}"#), Test, None, false),
        (
            "stripe",
            &format!(r#"{{{thin}, "livemode": false, "context": "acct_0/acct_1"}}"#),
            Test,
            Some("acct_1"),
            true,
        ),
        ("lemonsqueezy", r#"{"meta": {"test_mode": false}}"#, Live, None, false),
        ("lemonsqueezy", r#"{"meta": {}, "data": {"attributes": {"test_mode": false}}}"#, Live, None, false),
        (
            "lemonsqueezy",
            r#"{"meta": {"test_mode": false}, "data": {"attributes": {"test_mode": true}}}"#,
            Test,
            None,
            false,
        ),
        ("lemonsqueezy", r#"{"meta": {"custom_data": {"test_mode": false}}}"#, Test, None, false),
        ("revenuecat", r#"{"event": {"environment": "PRODUCTION"}}"#, Live, None, false),
        ("revenuecat", r#"{"event": {"environment": "SANDBOX"}}"#, Test, None, true),
        ("revenuecat", r#"{"event": {}}"#, Test, None, false),
        ("mollie", r#"{"_embedded": {"entity": {"mode": "test"}}}"#, Test, None, false),
        ("github", "{}", Live, None, false),
    ] {
        let arrival = receive(provider, body);
        assert_eq!(
            (arrival.event.mode, arrival.event.account.as_deref(), arrival.stray),
            (mode, account, stray),
            "{body}"
        );
    }
}

#[test]
fn a_sources_mode_counts_only_for_events_that_state_none() {
    let stripe = source("stripe").with_mode(Live);
    for (body, mode) in [(&b"{}"[..], Live), (br#"{"livemode": false}"#, Test)] {
        assert_eq!(verify(&stripe, &stripe.sign_body(body, "", now()), body).unwrap().event.mode, mode);
    }
}

#[test]
fn lemon_squeezy_ids_follow_what_the_event_says() {
    let body = r#"{"meta": {"event_name": "order_created", "webhook_id": "w1"}, "data": {"type": "orders", "id": "7",
        "attributes": {"total": 100, "item": {"a": "x/y", "b": [1, 2]}, "urls": {"receipt": "r1"}}}}"#;
    let id = |body: &str| receive("lemonsqueezy", body).event.id;
    // Stored ids depend on this never changing.
    assert_eq!(id(body), "ls_b1ec90daa4261efb9409a1edfdb3ac6e7f26dac4");
    for (from, to, same) in [
        ("w1", "w2", true),
        ("r1", "r2", true),
        (": ", ":", true),
        (r#""a": "x/y", "b": [1, 2]"#, r#""b": [1,2], "a": "x\/y""#, true),
        ("order_created", "order_refunded", false),
        ("orders", "subscriptions", false),
        ("\"7\"", "\"8\"", false),
        ("100", "101", false),
        ("[1, 2]", "[12]", false),
    ] {
        assert_eq!(id(&body.replace(from, to)) == id(body), same, "{from} to {to}");
    }
    assert!(receive("lemonsqueezy", r#"{"meta": {"event_name": "order_created"}}"#).anonymous);
}

#[test]
fn a_fetched_body_is_identified_like_its_webhook() {
    let body = r#"{"id": "evt_1", "type": "invoice.paid", "livemode": false, "account": "acct_1"}"#;
    let trusted = |provider| Arrival::trusted("stripe", provider, body.into(), String::new);
    assert_eq!(trusted("stripe"), Some(receive("stripe", body)));
    assert_eq!((trusted("polar"), trusted("unknown")), (None, None));
}

#[test]
fn payloads_are_read_with_errors_that_name_the_field() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Payment<'a> {
        id: &'a str,
        amount: u64,
    }
    let object = r#"{"id": "pi_1", "amount": 5}"#;
    for (provider, body) in [
        ("stripe", format!(r#"{{"data": {{"object": {object}}}}}"#)),
        ("paddle", format!(r#"{{"data": {object}}}"#)),
        ("revenuecat", format!(r#"{{"event": {object}}}"#)),
        ("github", object.to_owned()),
    ] {
        assert_eq!(receive(provider, body).event.object(), Ok(Payment { id: "pi_1", amount: 5 }));
    }
    for (rest, error) in [
        (
            r#""data": {"object": {"id": "", "amount": "5"}}"#,
            r#"`data.object.amount`: invalid type: string "5", expected u64"#,
        ),
        (r#""data": {"object": {"id": ""}}"#, "`data.object`: missing field `amount`"),
        (r#""data": {}"#, "it has no `data.object`"),
        (
            r#""related_object": {}"#,
            "a thin event has no `data.object`; read `related_object` with `json()` and fetch the object",
        ),
    ] {
        let event = receive("stripe", format!(r#"{{"id": "evt_1", {rest}}}"#)).event;
        assert_eq!(
            event.object::<Payment>().unwrap_err().to_string(),
            format!("cannot read stripe event evt_1: {error}")
        );
    }
}
