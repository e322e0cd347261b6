//! One-time purchases.

use oncehook_core::Mode::Live;
use oncehook_ledger::{Fact, Key, Kind};
use serde_json::{Value, json};

use crate::ledger::*;
use crate::payloads::*;

/// The one order that the steps make, or none if `wanted` is null. It grants exactly when it is paid.
#[track_caller]
fn ends(steps: &[Step], wanted: Value) {
    let ledger = in_every_order(steps);
    let orders: Vec<_> = ledger.rows.values().filter(|row| row.key.kind == Kind::Order && row.view.is_some()).collect();
    assert!(orders.len() <= 1);
    let order = orders.first().map_or(Value::Null, |row| ledger.view(row.key.provider, Kind::Order, &row.key.id));
    let grants = order["status"] == "paid" && order["products"] == json!(["lifetime"]);
    let held = &ledger.holds(order["subject"].as_str().unwrap_or("u"))["lifetime"];
    assert_eq!(held, if grants { &order["quantity"] } else { &Value::Null });
    assert_has(order, wanted);
}

pub fn expect(id: &str, more: Value) -> Step {
    let expectation = with(json!({"subject": "u", "amount": 19900, "currency": "USD"}), more);
    Fact::expect(Live, "stripe", id, serde_json::from_value(expectation).unwrap()).into()
}

fn is(status: &str) -> Value {
    json!({"status": status, "reason": null})
}

fn held(reason: &str) -> Value {
    json!({"status": "held", "reason": reason})
}

pub fn tagged(received: i64) -> Step {
    intent(json!({"amount_received": received, "metadata": {"sku": "lifetime", "subject": "u"}}))
}

#[test]
fn the_list_price_is_checked_against_the_catalog() {
    let sku = |quantity| json!({"sku": "lifetime", "quantity": quantity});
    let converted = json!({"source_currency": "usd", "amount_subtotal": 19900});
    for (more, wanted) in [
        (json!({"amount_total": 0, "payment_status": "no_payment_required", "payment_intent": null}), is("paid")),
        (json!({"currency": "eur", "amount_subtotal": 17900}), is("paid")),
        (json!({"currency": "mxn", "amount_subtotal": 1, "currency_conversion": converted}), is("paid")),
        (json!({"metadata": {}, "payment_link": "plink_lifetime"}), is("paid")),
        (json!({"metadata": sku("3"), "amount_subtotal": 59700}), json!({"status": "paid", "quantity": 3})),
        (json!({"metadata": sku("3")}), held("amount_mismatch")),
        (json!({"metadata": sku("0"), "amount_subtotal": 0}), held("amount_mismatch")),
        (json!({"metadata": sku("many")}), held("amount_mismatch")),
        (json!({"currency": "mxn", "amount_subtotal": 1}), held("currency_mismatch")),
        (json!({"metadata": {}, "currency": "mxn"}), held("unknown_product")),
        (json!({"metadata": {"sku": "pro"}}), Value::Null),
        (json!({"mode": "setup"}), Value::Null),
    ] {
        ends(&[paid(more)], wanted);
    }
    ends(&[paid(json!({"metadata": {}})).on_account("acct")], held("account_mismatch"));
}

#[test]
fn a_session_and_its_payment_intent_are_one_order() {
    let discounted = paid(json!({"amount_total": 100, "metadata": {}, "client_reference_id": "other"}));
    ends(&[tagged(100), discounted], json!({"id": "pi", "status": "paid", "amount": 100, "subject": "u"}));
    ends(&[tagged(19900), paid(json!({"amount_subtotal": 25000}))], held("amount_mismatch"));
    let early = session("completed", 0, json!({"payment_intent": null, "payment_status": "unpaid"}));
    ends(&[early, session("async_payment_succeeded", 9, json!({}))], json!({"id": "pi", "status": "paid"}));
    ends(&[tagged(19900)], is("paid"));
    ends(&[intent(json!({"metadata": {"sku": "lifetime"}}))], Value::Null);
    ends(&[intent(json!({"metadata": {"subject": "u"}}))], Value::Null);
}

#[test]
fn an_expectation_replaces_the_catalogs_prices() {
    let (product, anonymous) =
        (|| json!({"product": "lifetime"}), || paid(json!({"metadata": {}, "amount_subtotal": 5})));
    for id in ["cs", "pi"] {
        let expected = expect(id, json!({"amount": 5, "product": "lifetime", "subject": "b", "reference": "cart"}));
        ends(
            &[expected, anonymous(), intent(json!({}))],
            json!({"status": "paid", "subject": "b", "reference": "cart"}),
        );
        ends(&[expect(id, json!({"amount": 5})), anonymous()], json!({"status": "paid", "products": []}));
        ends(&[expect(id, json!({"amount": 5})), paid(json!({}))], held("amount_mismatch"));
        ends(&[expect(id, product())], json!({"status": "pending", "amount": 19900}));
    }
    ends(&[expect("cs", json!({"amount": 5})), expect("pi", product()), paid(json!({}))], is("paid"));
    ends(&[expect("pi", json!({"product": "nope", "currency": "eur"})), tagged(19900)], held("unknown_product"));
    ends(&[expect("pi", json!({"currency": "eur", "amount": 1})), tagged(19900)], held("currency_mismatch"));
    let seller = || expect("pi", json!({"account": "acct", "product": "lifetime"}));
    ends(&[seller(), intent(json!({})).on_account("acct")], is("paid"));
    let unnamed = expect("pi", json!({"account": "acct"}));
    ends(&[unnamed, tagged(19900).on_account("acct")], json!({"status": "paid", "products": []}));
    ends(&[seller(), intent(json!({})).on_account("other")], held("account_mismatch"));
    ends(&[seller(), intent(json!({}))], held("account_mismatch"));
    ends(&[expect("pi", json!({"product": "pro"})), tagged(19900)], Value::Null);
}

#[test]
fn delayed_payments_are_pending_until_they_settle() {
    let unpaid = |verb, at| session(verb, at, json!({"payment_status": "unpaid"}));
    ends(&[unpaid("completed", 0)], is("pending"));
    ends(&[unpaid("completed", 0), unpaid("async_payment_failed", 0)], is("failed"));
    ends(&[unpaid("completed", 0), intent(json!({}))], is("paid"));
    ends(&[session("expired", 0, json!({"status": "expired", "payment_status": "no_payment_required"}))], is("failed"));
    let attempt = |kind| {
        let error = json!({"payment_method": {"type": kind}});
        [expect("pi", json!({})), intent(json!({"status": "requires_payment_method", "last_payment_error": error}))]
    };
    ends(&attempt("card"), is("pending"));
    ends(&attempt("sepa_debit"), is("failed"));
}

#[test]
fn stripes_refunds_and_disputes() {
    let after_paying = |steps: &[Step], wanted| ends(&[&[paid(json!({}))], steps].concat(), wanted);
    let left = |refunded| json!({"status": "paid", "refunded": refunded});
    let (made, failed) = (|| refund("pi", "a", 10, 10, 3000, "pending"), || refund("pi", "a", 10, 20, 3000, "failed"));
    after_paying(&[made(), charge("pi", 10, 3000)], left(3000));
    after_paying(&[made(), charge("pi", 15, 5000), failed()], left(2000));
    after_paying(&[made(), failed(), charge("pi", 30, 2000)], left(2000));
    after_paying(&[charge("pi", 5, 2000), failed()], left(2000));
    after_paying(&[charge("pi", 10, 3000), refund("pi", "a", 10, 10, 3000, "canceled")], left(0));
    after_paying(
        &[made(), refund("pi", "b", 11, 11, 16900, "succeeded"), dispute("pi", "d", 5, "lost")],
        is("refunded"),
    );
    after_paying(&[dispute("pi", "d", 5, "warning_needs_response")], is("paid"));
    after_paying(&[dispute("pi", "d", 5, "lost"), dispute("pi", "d", 9, "won")], is("paid"));
    after_paying(&[dispute("pi", "d", 5, "won"), dispute("pi", "d", 5, "under_review")], is("paid"));
    after_paying(&[dispute("pi", "d", 5, "won"), dispute("pi", "e", 5, "lost")], is("disputed"));
    ends(&[paid(json!({"amount_subtotal": 1})), dispute("pi", "d", 5, "needs_response")], is("disputed"));
}

#[test]
fn other_providers_orders() {
    let order = |at, more| lemon("order_created", "1", at, "u", with(json!({"status": "paid"}), more));
    ends(&[order(0, json!({"subtotal": 20900, "setup_fee": 1000}))], is("paid"));
    ends(
        &[order(0, json!({})), order(0, json!({"status": "refunded"}))],
        json!({"status": "refunded", "refunded": 19900}),
    );
    ends(&[order(0, json!({})), order(5, json!({"status": "fraudulent"}))], is("failed"));
    let first = order(0, json!({"first_order_item": {"variant_id": "unlisted"}}));
    ends(&[first, lemon("subscription_created", "9", 0, "u", json!({"order_id": 1}))], Value::Null);

    let sale = |more| paddle("transaction.completed", 0, with(json!({"status": "completed"}), more));
    let adjust = |id: &str, at, action: &str, status: &str| {
        paddle("adjustment.updated", at, json!({"id": id, "transaction_id": "x", "action": action, "status": status}))
    };
    let (sold, chargeback) = (|| sale(json!({})), || adjust("a", 1, "chargeback", "approved"));
    ends(&[sold(), adjust("a", 1, "refund", "approved"), adjust("a", 2, "refund", "reversed")], is("paid"));
    ends(&[sold(), adjust("a", 1, "refund", "approved")], is("refunded"));
    ends(&[sold(), chargeback()], is("disputed"));
    ends(&[sold(), chargeback(), adjust("b", 2, "chargeback_reverse", "approved")], is("paid"));
    let price = |more| json!({"items": [{"price": with(json!({"id": "lifetime"}), more), "quantity": 1}]});
    ends(&[sale(price(json!({"id": "unlisted", "billing_cycle": {}})))], Value::Null);
    let taxed = json!({"totals": {"total": "19900"},
        "line_items": [{"price_id": "lifetime", "totals": {"subtotal": "16583", "tax": "3317"}}]});
    let inclusive = price(json!({"unit_price": {"amount": "19900", "currency_code": "USD"}}));
    ends(&[sale(with(inclusive, json!({"details": taxed})))], is("paid"));

    let order = |at, more| polar("order.updated", at, with(json!({"status": "paid"}), more));
    let partly = json!({"status": "partially_refunded", "refunded_amount": 100, "refunded_tax_amount": 5});
    ends(&[order(0, json!({})), order(1, partly)], json!({"status": "paid", "refunded": 105}));
    ends(&[order(0, json!({"billing_reason": "subscription_cycle"}))], Value::Null);
    ends(&[order(0, json!({"product_id": "cheap", "metadata": {"sku": "lifetime"}}))], held("unknown_product"));
}

#[test]
fn a_refund_may_name_another_owner() {
    for product in ["lifetime", "unknown"] {
        let paid = polar("order.paid", 0, json!({"status": "paid", "product_id": product}));
        let refund = json!({"status": "refunded", "product_id": product, "customer": {"id": "c", "external_id": "v"}});
        ends(&[paid, polar("order.refunded", 1, refund)], json!({"status": "refunded", "subject": "v"}));
    }
}

#[test]
fn a_price_change_releases_held_orders_and_unpays_none() {
    let dear = paid(json!({"id": "cs2", "payment_intent": "pi2", "amount_subtotal": 24900}));
    let mut ledger = in_every_order(&[paid(json!({})), dear]);
    assert!(ledger.explain("stripe", Kind::Order, "cs2").verdict.contains("24900 usd"));
    for prices in [json!({"usd": [24900]}), json!({"eur": [1]}), json!({})] {
        let prices = serde_json::from_value(prices).unwrap();
        ledger.change_catalog(|products| products.get_mut("lifetime").unwrap().prices = prices);
        assert_eq!(ledger.holds("u"), json!({"lifetime": 2}));
    }
}

#[test]
fn a_session_that_comes_after_a_price_change_leaves_its_payment_paid() {
    let mut ledger = in_every_order(&[tagged(19900)]);
    ledger.change_catalog(|products| drop(products.get_mut("lifetime").unwrap().prices.remove("usd")));
    ledger.send(&paid(json!({"payment_link": "plink_lifetime", "metadata": {"quantity": "1"}})));
    assert_eq!(ledger.holds("u"), json!({"lifetime": 1}));
}

#[test]
fn an_expectation_that_is_replaced_vouches_for_nothing() {
    let mut ledger = in_every_order(&[expect("pi", json!({"amount": 5})), paid(json!({"amount_subtotal": 5}))]);
    assert_eq!(ledger.send(&expect("pi", json!({"amount": 6}))).holds("u"), json!({}));
}

#[test]
fn a_released_order_is_paid_until_it_is_refunded() {
    let (cheap, release) = (paid(json!({"amount_subtotal": 5})), Step::from(Fact::release(Live, "stripe", "cs")));
    ends(&[cheap.clone(), release.clone()], is("paid"));
    ends(&[cheap, release, charge("pi", 9, 19900)], is("refunded"));
}

#[test]
fn an_erased_email_stays_erased() {
    let erase = |key| Step::from(Fact::erase(key, time(NOW)));
    let stripe = |kind, id| Key::new(Live, "stripe", kind, id);
    ends(&[paid(json!({}))], json!({"email": "buyer@example.com"}));
    ends(&[paid(json!({})), erase(stripe(Kind::Order, "cs"))], json!({"email": null}));
    for key in [Key::subject(Live, "u"), stripe(Kind::Customer, "cus")] {
        let mut ledger = Ledger::new();
        ledger.send(&erase(key)).send(&paid(json!({})));
        let kept = |row: &oncehook_ledger::Row| String::from_utf8_lossy(&row.state).contains("buyer@");
        assert!(!ledger.rows.values().any(kept) && !ledger.notices.iter().any(|notice| notice.body.contains("buyer@")));
        ledger.send(&paid(json!({"id": "new", "payment_intent": null, "created": unix(NOW + 1)})));
        assert_has(ledger.view("stripe", Kind::Order, "new"), json!({"email": "buyer@example.com"}));
    }
}
