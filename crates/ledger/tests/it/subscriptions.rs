//! Snapshots, access, owners and entitlements.

use oncehook_core::Mode::{Live, Test};
use oncehook_ledger::{Fact, Grant, Key, Kind, Recount, Rules};
use serde_json::{Value, json};

use crate::ledger::*;
use crate::payloads::*;

fn only(ledger: &Ledger) -> Value {
    let row = ledger.rows.values().find(|row| row.key.kind == Kind::Subscription).unwrap();
    ledger.view(row.key.provider, Kind::Subscription, &row.key.id)
}

#[track_caller]
fn ends(steps: &[Step], wanted: Value) {
    assert_has(only(&in_every_order(steps)), wanted);
}

fn plan(name: &str) -> Value {
    json!({"items": items(&[(name, 1)])})
}

fn switch(at: i64, from: &str, to: &str) -> Step {
    changed(at, plan(to), json!({"items": {"data": items(&[(from, 1)])["data"]}}))
}

fn decided(product: &str) -> Value {
    json!({"products": [product], "ambiguous": false})
}

#[test]
fn snapshots_of_one_second_are_chained() {
    let created = || subscription("created", 0, json!({}));
    ends(&[created(), subscription("updated", 0, plan("max"))], decided("max"));
    ends(&[switch(5, "pro", "team"), switch(5, "team", "max")], decided("max"));
    // A cycle ends where it began, which only the second before can tell.
    ends(&[created(), switch(5, "pro", "team"), switch(5, "team", "pro")], decided("pro"));
    ends(&[created(), switch(3, "pro", "team"), switch(5, "pro", "team"), switch(5, "team", "pro")], decided("team"));
    ends(&[switch(5, "pro", "team"), switch(5, "team", "pro")], json!({"ambiguous": true}));
    ends(&[created(), switch(5, "pro", "max"), switch(5, "max", "pro"), switch(5, "pro", "max")], decided("max"));
    // One change under two ids.
    ends(&[created(), switch(5, "pro", "max"), switch(5, "pro", "max"), switch(5, "max", "team")], decided("team"));
    // A snapshot without previous attributes sits where the chain shows its state.
    for shown in ["pro", "team", "max"] {
        let reminder = subscription("trial_will_end", 5, plan(shown));
        ends(&[created(), reminder, switch(5, "pro", "team"), switch(5, "team", "max")], decided("max"));
    }
    ends(&[created(), switch(5, "pro", "team"), switch(5, "pro", "max")], json!({"ambiguous": true}));
    ends(&[switch(5, "pro", "team"), switch(5, "pro", "max"), switch(6, "max", "pro")], decided("pro"));
}

#[test]
fn fields_that_the_ledger_does_not_read_chain_too() {
    let noted = |more| with(json!({"metadata": {"subject": "u", "note": "x"}}), more);
    let added = changed(5, noted(json!({})), json!({"metadata": {"note": null}}));
    let late = changed(5, noted(json!({"status": "past_due"})), json!({"status": "active"}));
    ends(&[added, late], json!({"status": "past_due", "ambiguous": false}));
    // Two orders that differ in nothing that the ledger shows leave nothing undecided.
    let fork = |to| changed(5, json!({"description": to}), json!({"description": "a"}));
    ends(&[fork("b"), fork("c")], decided("pro"));
}

#[test]
fn a_cycle_is_followed_when_previous_attributes_leave_fields_out() {
    let trial = || json!({"status": "trialing", "trial_end": unix(20 * DAY)});
    let (ended, resumed) =
        (changed(5, json!({}), json!({"status": "trialing"})), changed(5, trial(), json!({"status": "active"})));
    ends(&[subscription("created", 0, trial()), ended, resumed], json!({"status": "trialing", "ambiguous": false}));
}

#[test]
fn of_the_possible_orders_the_one_that_explains_most_is_shown() {
    for (from, to) in [("pro", "team"), ("team", "pro")] {
        let trial = json!({"status": "trialing", "trial_start": unix(0), "trial_end": unix(20 * DAY)});
        let steps = [
            subscription("created", 0, with(plan(from), trial.clone())),
            changed(5, plan(from), json!({"status": "trialing"})),
            changed(5, with(plan(from), trial.clone()), json!({"status": "active"})),
            changed(5, with(plan(to), trial), json!({"items": {"data": plan(from)["items"]["data"]}})),
        ];
        ends(&steps, json!({"status": "trialing", "products": [to]}));
    }
    // Changes of different fields that each undo the other can have come in either order.
    let lapsed = changed(5, json!({"status": "past_due"}), json!({"status": "active"}));
    ends(&[subscription("created", 0, json!({})), lapsed, switch(5, "pro", "team")], json!({"ambiguous": true}));
}

#[test]
fn an_ended_stripe_subscription_stays_ended() {
    for status in ["canceled", "incomplete_expired"] {
        let steps = [subscription("deleted", 5, json!({"status": status})), subscription("updated", 9, json!({}))];
        ends(&steps, json!({"status": status, "access": false, "renews_at": null}));
    }
}

#[test]
fn lemon_squeezy_ties_put_created_first_and_expired_last() {
    let at_once = |name, status| lemon(name, "1", 5, "u", json!({"status": status}));
    let (created, updated) = (at_once("subscription_created", "on_trial"), at_once("subscription_updated", "past_due"));
    ends(&[created.clone(), updated.clone()], json!({"status": "past_due", "ambiguous": false}));
    ends(&[created, updated, at_once("subscription_expired", "expired")], json!({"status": "expired"}));
}

#[test]
fn each_providers_statuses_give_access_until_their_deadlines() {
    let (soon, open) = (Some(Some(20 * DAY)), Some(None));
    let stripe = |more| subscription("updated", 0, more);
    let lemon = |more| lemon("subscription_updated", "1", 0, "u", more);
    let scheduled = |action| json!({"scheduled_change": {"action": action, "effective_at": time(20 * DAY)}});
    let cases = [
        (stripe(json!({"status": "trialing"})), open),
        (stripe(json!({"cancel_at": unix(20 * DAY), "cancel_at_period_end": true})), soon),
        (stripe(json!({"cancel_at_period_end": true})), Some(Some(RENEWAL))),
        (stripe(json!({"cancel_at_period_end": true, "current_period_end": unix(20 * DAY)})), soon),
        (stripe(json!({"cancel_at": unix(NOW)})), None),
        (stripe(json!({"status": "past_due"})), None),
        (stripe(json!({"status": "brand_new"})), None),
        (stripe(json!({})).on_account("acct"), None),
        (stripe(json!({})).in_mode(Test), None),
        (stripe(plan("unlisted")), None),
        (lemon(json!({"status": "on_trial", "renews_at": time(0)})), open),
        (lemon(json!({"status": "paused", "pause": {"mode": "free"}})), open),
        (lemon(json!({"status": "paused", "pause": {"mode": "void"}})), None),
        (lemon(json!({"status": "cancelled", "ends_at": time(20 * DAY)})), soon),
        (lemon(json!({"status": "cancelled"})), None),
        (lemon(json!({"status": "unpaid"})), None),
        (paddle("subscription.updated", 0, scheduled("cancel")), soon),
        (paddle("subscription.updated", 0, scheduled("pause")), soon),
        (paddle("subscription.updated", 0, scheduled("resume")), open),
        (paddle("subscription.paused", 0, json!({"status": "paused"})), None),
        (polar("subscription.canceled", 0, json!({"ends_at": time(20 * DAY)})), soon),
        (polar("subscription.revoked", 0, json!({"status": "canceled", "ends_at": time(20 * DAY)})), None),
    ];
    for (case, (step, until)) in cases.into_iter().enumerate() {
        let held = Ledger::new().send(&step).entitlements(Live, "u").remove("pro");
        assert_eq!(held.map(|held| held.until), until.map(|until| until.map(time)), "case {case}");
    }
}

#[test]
fn past_due_follows_its_setting() {
    let late = json!({"status": "past_due"});
    let mut lenient = billing();
    lenient.access_while_past_due = true;
    let mut ledger = Ledger::with(&lenient);
    ledger.batch(&[
        subscription("updated", 0, late.clone()),
        lemon("subscription_updated", "1", 0, "u", late.clone()),
        paddle("subscription.past_due", 0, late.clone()),
        polar("subscription.updated", 0, late),
    ]);
    assert_eq!(ledger.holds("u"), json!({"pro": 4}));
    ledger.change_catalog(|_| ());
    assert_eq!(ledger.holds("u"), json!({}));
    assert!(ledger.explain("stripe", Kind::Subscription, "sub").fix.unwrap().contains("access_while_past_due"));
}

#[test]
fn a_missed_renewal_is_stale_but_keeps_access() {
    let mut ledger = in_every_order(&[subscription("created", 0, json!({}))]);
    assert_has(only(ledger.wait_until(RENEWAL + 3 * DAY - 1)), json!({"stale": false}));
    assert_has(only(ledger.wait_until(RENEWAL + 3 * DAY)), json!({"stale": true, "access": true}));
}

#[test]
fn the_first_known_owner_wins() {
    let checkout =
        |more| with(json!({"mode": "subscription", "subscription": "sub", "client_reference_id": "reference"}), more);
    let (bare, key) = (json!({"metadata": {}}), Key::new(Live, "stripe", Kind::Subscription, "sub"));
    let mut steps = vec![subscription("created", 0, bare.clone())];
    ends(&steps, json!({"subject": null}));
    for (step, owner) in [
        (Fact::assign(key, "assigned").into(), "assigned"),
        (customer("cus", 0, "customer"), "customer"),
        (Fact::link(Live, "stripe", "cus", "linked").into(), "linked"),
        (paid(checkout(bare)), "reference"),
    ] {
        steps.push(step);
        ends(&steps, json!({"subject": owner}));
    }
    steps[4] = paid(checkout(json!({"metadata": {"subject": "session"}})));
    ends(&steps[..], json!({"subject": "session"}));
    ends(
        &[subscription("created", 0, json!({"metadata": {"subject": 42}})), steps[4].clone()],
        json!({"subject": "42"}),
    );
    ends(&[polar("subscription.active", 0, json!({"metadata": {"subject": "own"}}))], json!({"subject": "own"}));
}

#[test]
fn reading_again_under_other_keys_changes_the_owner() {
    let metadata = json!({"metadata": {"subject": "z", "team": "a"}});
    let checkout = paid(with(json!({"mode": "subscription", "subscription": "other"}), metadata.clone()));
    let unnamed = subscription("created", 0, json!({"id": "other", "metadata": {}}));
    let steps = [subscription("created", 0, metadata), unnamed, checkout];
    let mut ledger = in_every_order(&steps);
    ledger.subject_keys = vec!["team".into()];
    ledger.batch(&steps);
    assert_eq!((ledger.holds("z"), ledger.holds("a")), (json!({}), json!({"pro": 2})));
}

#[test]
fn entitlements_are_the_union_of_all_sources() {
    let grant = |until| Step::from(Fact::grant(Live, "u", "max", Grant { until: Some(time(until)), quantity: 2 }));
    let seats = json!({"items": items(&[("pro", 5), ("max", 1), ("unlisted", 9)]), "cancel_at": unix(20 * DAY)});
    let mut ledger = in_every_order(&[
        subscription("created", 0, seats),
        subscription("deleted", 0, json!({"id": "second", "status": "canceled"})),
        polar("subscription.active", 0, json!({"seats": 2})),
        grant(25 * DAY),
    ]);
    let held = json!({"max": {"until": time(25 * DAY), "quantity": 3}, "pro": {"until": null, "quantity": 7}});
    assert_eq!(json!(ledger.entitlements(Live, "u")), held);
    ledger.now = time(20 * DAY);
    assert_eq!(ledger.holds("u"), json!({"max": 2, "pro": 2}));
    assert_eq!(ledger.send(&Fact::revoke(Live, "u", "max").into()).holds("u"), json!({"pro": 2}));
}

#[test]
fn a_recount_repairs_totals() {
    let mut ledger = in_every_order(&[subscription("created", 0, json!({})), paid(json!({}))]);
    ledger.rows.remove(&Key::subject(Live, "u"));
    let mut recount = Recount::new(Key::subject(Live, "u"));
    ledger.rows.values().for_each(|row| recount.add(&row.state));
    ledger.apply(vec![recount.into_fact().unwrap()], Vec::new());
    assert_eq!(ledger.holds("u"), json!({"lifetime": 1, "pro": 1}));
}

#[test]
fn an_id_keeps_its_product_until_it_is_listed_under_another() {
    let mut ledger = in_every_order(&[subscription("created", 0, json!({}))]);
    ledger.change_catalog(|products| drop(products.remove("pro")));
    assert_eq!(ledger.holds("u"), json!({"pro": 1}));
    ledger.change_catalog(|products| {
        products.get_mut("pro").unwrap().provider_ids.get_mut("stripe").unwrap().clear();
        products.get_mut("team").unwrap().provider_ids.get_mut("stripe").unwrap().push("pro".into());
    });
    assert_eq!(ledger.holds("u"), json!({"team": 1}));
    let mut twice = billing();
    twice.products.get_mut("team").unwrap().provider_ids.get_mut("stripe").unwrap().push("pro".into());
    assert!(Rules::new(&twice, None).unwrap_err().to_string().contains(r#"both "pro" and "team""#));
}

const FIRST: (i64, i64) = (0, 9 * DAY);
const SECOND: (i64, i64) = (9 * DAY, RENEWAL);

#[test]
fn revenuecat_events_are_played_in_their_own_order() {
    let plain = |kind, at, period| store(kind, at, period, json!({}));
    let cancel = |at, period, reason| store("CANCELLATION", at, period, json!({"cancel_reason": reason}));
    let (bought, renewed) = (|| plain("INITIAL_PURCHASE", 0, FIRST), || plain("RENEWAL", SECOND.0, SECOND));
    let lasts = |until| json!({"access": true, "until": time(until)});
    let (later, refunded) = (SECOND.0 + 60, json!({"access": false, "status": "refunded"}));
    ends(&[bought(), renewed()], lasts(RENEWAL + 3600));
    ends(&[renewed(), cancel(later, SECOND, "UNSUBSCRIBE")], lasts(RENEWAL));
    ends(&[cancel(later, SECOND, "UNSUBSCRIBE"), plain("UNCANCELLATION", later + 1, SECOND)], lasts(RENEWAL + 3600));
    ends(&[bought(), renewed(), plain("EXPIRATION", later, FIRST)], lasts(RENEWAL + 3600));
    ends(&[renewed(), plain("EXPIRATION", later, SECOND), cancel(later + 1, SECOND, "X")], json!({"access": false}));
    ends(&[bought(), plain("SUBSCRIPTION_EXTENDED", 5, (0, RENEWAL))], lasts(RENEWAL + 3600));
    let refund = || cancel(later, SECOND, "CUSTOMER_SUPPORT");
    ends(&[renewed(), refund(), cancel(later + 1, SECOND, "UNSUBSCRIBE")], refunded);
    ends(&[renewed(), refund(), plain("REFUND_REVERSED", later + 1, SECOND)], lasts(RENEWAL + 3600));
    let grace = store("BILLING_ISSUE", FIRST.1, FIRST, json!({"grace_period_expiration_at_ms": unix(20 * DAY) * 1000}));
    ends(&[bought(), grace.clone(), cancel(FIRST.1 + 1, FIRST, "BILLING_ERROR")], lasts(20 * DAY));
    ends(&[bought(), grace, plain("RENEWAL", later, (later, 12 * DAY))], lasts(12 * DAY + 3600));
    ends(&[bought(), store("PRODUCT_CHANGE", 5, SECOND, json!({"new_product_id": "max"}))], json!({"access": false}));

    let once = json!({"product_id": "lifetime", "expiration_at_ms": null, "entitlement_ids": ["lifetime", "extra"]});
    let ledger = in_every_order(&[store("NON_RENEWING_PURCHASE", 0, FIRST, once)]);
    assert_eq!(ledger.holds("u"), json!({"extra": 1, "lifetime": 1}));
}

#[test]
fn revenuecat_transfers_move_earlier_purchases_with_their_aliases() {
    let by = |kind, at, user: &str| store(kind, at, (10, RENEWAL), json!({"app_user_id": user}));
    let bought = || store("INITIAL_PURCHASE", 10, (10, RENEWAL), json!({"aliases": ["$RCAnonymousID:1"]}));
    ends(&[bought(), moved(5, "u", "b")], json!({"subjects": ["u", "$RCAnonymousID:1"]}));
    ends(&[bought(), moved(20, "$RCAnonymousID:1", "b")], json!({"subjects": ["b"]}));
    ends(&[bought(), moved(20, "u", "b"), moved(30, "b", "c"), moved(15, "b", "d")], json!({"subjects": ["c"]}));
    ends(&[bought(), moved(20, "u", "b"), moved(30, "b", "u")], json!({"subjects": ["u"]}));
    ends(
        &[bought(), moved(15, "b", "d"), moved(20, "u", "b"), by("CANCELLATION", 25, "b")],
        json!({"subjects": ["b"]}),
    );
    ends(&[by("INITIAL_PURCHASE", 25, "u"), moved(20, "u", "b")], json!({"subjects": ["b"]}));
    let ledger = in_every_order(&[subscription("created", 0, json!({})), moved(20, "u", "b")]);
    assert_eq!((ledger.holds("u"), ledger.holds("b")), (json!({"pro": 1}), json!({})));
}
