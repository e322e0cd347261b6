//! Connected accounts, payouts and transfers.

use oncehook_ledger::Kind;
use serde_json::{Value, json};

use crate::ledger::*;
use crate::payloads::*;

fn connected(kind: &str, at: i64, object: Value) -> Step {
    stripe(kind, at, object, Value::Null).on_account("acct")
}

fn account(at: i64, enabled: bool) -> Step {
    let fields = json!({"id": "acct", "charges_enabled": enabled, "metadata": {"subject": "u"},
        "requirements": {"currently_due": [format!("due{at}")]}});
    connected("account.updated", at, fields)
}

fn payout(at: i64, status: &str) -> Step {
    connected("payout.updated", at, json!({"id": "po", "status": status, "amount": 5, "currency": "usd"}))
}

#[test]
fn an_account_keeps_its_newest_snapshot_and_authorization() {
    let application = |verb: &str, at| connected(&format!("account.application.{verb}"), at, json!({"id": "ca"}));
    let ends = |steps: &[Step], wanted| assert_has(in_every_order(steps).view("stripe", Kind::Account, "acct"), wanted);
    ends(&[connected("invoice.paid", 0, json!({"id": "in"}))], json!({"connected": true, "subject": null}));
    let newest = json!({"charges_enabled": true, "connected": false, "subject": "u", "requirements_due": ["due9"]});
    ends(&[account(0, false), account(9, true), application("deauthorized", 5), application("authorized", 5)], newest);
    ends(&[application("deauthorized", 5), application("authorized", 6)], json!({"connected": true}));
}

#[test]
fn a_payout_goes_through_its_statuses_in_order() {
    let mut steps = Vec::new();
    for status in ["pending", "in_transit", "paid", "failed"] {
        steps.push(payout(5, status));
        assert_has(
            in_every_order(&steps).view("stripe", Kind::Payout, "po"),
            json!({"status": status, "account": "acct"}),
        );
    }
}

#[test]
fn a_transfer_is_kept_under_its_destination() {
    let fields = |reversed| json!({"id": "tr", "amount": 9, "amount_reversed": reversed, "destination": "acct"});
    let ledger = in_every_order(&[0, 4].map(|reversed| stripe("transfer.reversed", 0, fields(reversed), Value::Null)));
    assert_has(ledger.view("stripe", Kind::Transfer, "tr"), json!({"account": "acct", "reversed": 4}));
    assert_has(ledger.view("stripe", Kind::Account, "acct"), json!({"id": "acct"}));
    assert_eq!(ledger.links.keys().map(|(to, from)| (&*to.id, &*from.id)).collect::<Vec<_>>(), [("acct", "tr")]);
}

#[test]
fn only_changes_of_flags_and_of_a_payouts_outcome_are_announced() {
    let mut ledger = Ledger::new();
    for (step, told) in [
        (payout(0, "pending"), None),
        (account(1, false), Some("account.updated")),
        (account(2, false), None),
        (account(3, true), Some("account.updated")),
        (payout(4, "paid"), Some("payout.paid")),
        (payout(5, "paid"), None),
        (payout(6, "failed"), Some("payout.failed")),
    ] {
        assert_eq!(ledger.send(&step).told(), told.as_slice());
    }
}
