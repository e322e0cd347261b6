//! The built-in stories end as their descriptions say.

use std::collections::BTreeSet;

use oncehook_core::{Arrival, Event, Mode};
use oncehook_ledger::Kind;
use oncehook_ledger::stories::{Message, Options, Story};
use serde_json::json;

use crate::ledger::{Ledger, NOW, Step, time};

fn options(product: &str) -> Options {
    let (subject, name) = (Some("ws_1".into()), Some(product.to_owned()));
    Options { subject, price: name.clone(), product: name, amount: 19900, now: time(NOW), ..Options::default() }
}

fn play(ledger: &mut Ledger, provider: &str, name: &str, options: &Options) {
    for message in Story::new(provider, name, options).unwrap() {
        let (Message { id, kind, body }, mode) = (message, options.mode);
        let (source, provider) = (provider.to_owned(), provider.to_owned());
        let mut event = Event { source, provider, id, kind, mode, account: None, raw: body.into() };
        // Paddle's and Polar's bodies state no mode.
        if !matches!(&*event.provider, "paddle" | "polar") {
            let stated = Arrival::trusted(&event.source, &event.provider, event.raw.clone(), String::new).unwrap();
            assert_eq!(stated.event.kind, event.kind);
            event = stated.event;
        }
        ledger.send(&Step::Event(event));
    }
}

#[test]
fn every_story_ends_as_described() {
    for (Story { provider, name, .. }, mode) in
        Story::all().flat_map(|story| [(story, Mode::Live), (story, Mode::Test)])
    {
        let product = if matches!(name, "order" | "refund" | "dispute") { "lifetime" } else { "pro" };
        let mut ledger = Ledger::new();
        play(&mut ledger, provider, name, &Options { mode, ..options(product) });
        let held = if matches!(name, "subscription" | "order" | "transfer") { json!({product: 1}) } else { json!({}) };
        assert_eq!(ledger.holds_in(mode, "ws_1"), held, "{provider} {name}");
        let statuses: Vec<_> = ledger.rows.values().filter_map(|row| row.status.as_deref()).collect();
        let wanted: &[&str] = match name {
            "refund" => &["refunded"],
            "dispute" => &["disputed"],
            "past_due" => &["past_due"],
            "cancellation" => &["canceled", "expired"],
            "seller" => &["connected", "paid"],
            _ => &["active", "paid"],
        };
        assert_eq!(statuses.len(), if name == "seller" { 2 } else { 1 }, "{provider} {name}: {statuses:?}");
        assert!(statuses.iter().all(|status| wanted.contains(status)), "{provider} {name}: {statuses:?}");
    }
}

#[test]
fn a_seed_decides_the_ids() {
    let ids = |name, seed| {
        let messages = Story::new("stripe", name, &Options { seed, ..options("pro") }).unwrap();
        messages.into_iter().map(|message| message.id).collect::<BTreeSet<_>>()
    };
    assert!(ids("subscription", 1).is_subset(&ids("cancellation", 1)));
    assert!(ids("subscription", 1).is_disjoint(&ids("subscription", 2)));
    assert!(ids("subscription", 1).is_disjoint(&ids("order", 1)));
}

#[test]
fn a_story_can_be_unowned_or_wrongly_priced() {
    for provider in ["stripe", "lemonsqueezy", "paddle", "polar"] {
        let mut ledger = Ledger::new();
        play(&mut ledger, provider, "order", &Options { subject: None, amount: 5, ..options("lifetime") });
        let order = ledger.rows.values().find(|row| row.key.kind == Kind::Order && row.view.is_some()).unwrap();
        assert_eq!((order.unowned, order.status.as_deref()), (true, Some("held")), "{provider}");
    }
}

#[test]
fn an_unknown_story_is_refused_with_the_known_ones() {
    let error = Story::new("polar", "seller", &Options::default()).unwrap_err();
    assert!(error.to_string().contains("subscription, cancellation"), "{error}");
    assert!(Story::new("github", "order", &Options::default()).is_err());
}
