//! Objects fetched from a provider's API.

use oncehook_core::Mode::Live;
use oncehook_ledger::{Kind, connected_account, read_fetched};
use serde_json::{Value, json};

use crate::ledger::*;
use crate::payloads::*;

fn fetched(provider: &str, at: i64, object: Value) -> Step {
    let reading = read_fetched(provider, Live, None, object.to_string().as_bytes(), time(at), &["subject".into()]);
    assert_eq!(reading.warning, None);
    Step::Facts(reading.facts)
}

fn is_flagged(ledger: &Ledger) -> bool {
    ledger.rows.values().any(|row| row.refetch_at.is_some_and(|at| at <= ledger.now.as_millisecond()))
}

#[test]
fn a_first_sight_is_silent_and_a_later_change_is_not() {
    let charge = json!({"id": "ch", "object": "charge", "payment_intent": "pi", "amount_refunded": 100});
    let intent = json!({"id": "pi", "object": "payment_intent", "status": "succeeded", "amount_received": 19900,
        "latest_charge": charge});
    let old_price = session_object(json!({"id": "cs2", "payment_intent": "pi2", "amount_subtotal": 9900}));
    let mut ledger = Ledger::new();
    for object in [subscription_object(json!({})), session_object(json!({"payment_intent": intent})), old_price] {
        ledger.send(&fetched("stripe", 50, object));
    }
    assert_eq!(ledger.holds("u"), json!({"lifetime": 1, "pro": 1}));
    assert_has(ledger.view("stripe", Kind::Order, "cs"), json!({"refunded": 100}));
    assert_eq!(ledger.send(&paid(json!({}))).told(), [""; 0]);
    ledger.change_catalog(|products| products.get_mut("lifetime").unwrap().prices.get_mut("usd").unwrap().push(9900));
    assert_eq!(ledger.told(), ["order.updated", "entitlement.updated"]);
    let ended = fetched("stripe", 60, subscription_object(json!({"status": "canceled"})));
    assert_eq!(ledger.send(&ended).told(), ["entitlement.revoked"]);
}

#[test]
fn a_known_order_that_a_fetch_finds_paid_is_fulfilled() {
    let mut ledger = Ledger::new();
    ledger.send(&paid(json!({"payment_status": "unpaid"}))).send(&fetched("stripe", 50, session_object(json!({}))));
    assert_eq!(ledger.told(), ["order.paid", "entitlement.granted"]);
}

#[test]
fn a_fetch_never_overrides_a_newer_event() {
    for (at, status) in [(49, "active"), (50, "unpaid"), (51, "unpaid")] {
        let event = subscription("updated", at, json!({"status": "unpaid"}));
        let ledger = in_every_order(&[fetched("stripe", 50, subscription_object(json!({}))), event]);
        assert_has(ledger.view("stripe", Kind::Subscription, "sub"), json!({"status": status}));
    }
    for (at, status) in [(9, "active"), (10, "active"), (11, "unpaid")] {
        let event = lemon("subscription_updated", "1", at, "u", json!({"status": "unpaid"}));
        let ledger =
            in_every_order(&[fetched("lemonsqueezy", 50, lemon_data("subscriptions", "1", 10, json!({}))), event]);
        assert_has(ledger.view("lemonsqueezy", Kind::Subscription, "1"), json!({"status": status, "subject": "u"}));
    }
}

#[test]
fn a_fetch_settles_what_was_flagged() {
    let cut_short = json!({"items": with(items(&[("pro", 1)]), json!({"has_more": true}))});
    let overdue = json!({"current_period_end": unix(0)});
    let thin = json!({"object": "v2.core.event", "created": time(5), "context": "acct_1",
        "related_object": {"id": "sub", "type": "subscription"}});
    let thin = Step::Event(event("stripe", &thin));
    let tied = |status| subscription("updated", 5, json!({"status": status}));
    for (steps, found) in [
        (vec![tied("active"), tied("unpaid")], json!({})),
        (vec![subscription("updated", 5, cut_short.clone())], cut_short),
        (vec![subscription("updated", 5, overdue.clone())], overdue),
        (vec![thin.clone()], json!({})),
    ] {
        let mut ledger = in_every_order(&steps);
        assert!(is_flagged(&ledger));
        assert!(!is_flagged(ledger.send(&fetched("stripe", NOW, subscription_object(found)))));
        assert_has(ledger.view("stripe", Kind::Subscription, "sub"), json!({"ambiguous": false, "stale": false}));
    }
    assert!(!is_flagged(&in_every_order(&[thin.clone(), tied("active")])));
    let ledger = in_every_order(&[thin]);
    let row = ledger.row("stripe", Kind::Subscription, "sub").unwrap();
    assert_eq!(row.key.api_path().unwrap(), "/v1/subscriptions/sub");
    assert_eq!(connected_account(&row.state).unwrap(), "acct_1");
}
