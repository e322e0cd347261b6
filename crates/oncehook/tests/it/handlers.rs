//! What a handler can rely on, whatever the store.

use oncehook::Mode;
use serde_json::json;
use tower_service::Service;

use crate::support::*;

suite!(handlers:
    copies_at_once_have_one_effect,
    the_most_specific_pattern_runs,
    a_failure_or_panic_is_a_500_and_the_retry_runs,
    a_sender_that_hangs_up_cuts_nothing_short,
    a_handler_slower_than_its_lease_runs_once,
    stray_test_events_are_handled_only_in_test_mode,
);

async fn copies_at_once_have_one_effect(rig: &Rig) -> Result {
    let kit = rig.kit();
    let mut words: Vec<_> = kit.send_at_once(event("evt_1", "paid"), 20).await.iter().map(word).collect();
    // A slow machine may outlast a copy's patience.
    words.retain(|word| word != "duplicate" && word != "in_progress");
    assert_eq!(words, ["accepted"]);
    assert_eq!(word(&kit.send(event("evt_1", "paid")).await), "duplicate");
    assert_eq!((rig.calls(), rig.effects().await), (1, vec!["* evt_1".into()]));

    // With no id there is nothing to tell copies apart by.
    kit.send_shuffled([json!({"type": "paid", "livemode": true})], 2, 0).await;
    assert_eq!(rig.effects().await.len(), 3);
    Ok(())
}

async fn the_most_specific_pattern_runs(rig: &Rig) -> Result {
    let own = format!("{}:invoice.voided", rig.setup.name);
    let mut patterns =
        ["invoice.*", "invoice.paid", "invoice.voided", &own, "invoice.payment_*"].map(String::from).to_vec();
    let kit = Setup { patterns: patterns.clone(), ..rig.setup.clone() }.open().0;
    let kinds =
        ["invoice.paid", "invoice.payment_action_required", "invoice.sent", "invoice.voided", "charge.succeeded"];
    for (id, kind) in ["a", "b", "c", "d", "e"].into_iter().zip(kinds) {
        assert_eq!(word(&kit.send(event(id, kind)).await), "accepted");
    }
    assert_eq!(rig.effects().await, ["invoice.* c", "invoice.paid a", "invoice.payment_* b", &format!("{own} d")]);

    patterns.insert(0, "*".into());
    let kit = Setup { patterns, ..rig.setup.clone() }.open().0;
    kit.send_shuffled([event("f", "charge.succeeded"), event("g", "invoice.sent")], 2, 0).await;
    assert_eq!(rig.effects().await[..3], ["* f", "invoice.* c", "invoice.* g"]);
    Ok(())
}

async fn a_failure_or_panic_is_a_500_and_the_retry_runs(rig: &Rig) -> Result {
    let kit = rig.kit();
    for kind in ["fail", "panic"] {
        let reply = kit.send(event(kind, kind)).await;
        assert_eq!((reply.status, reply.body.contains("4242")), (500, false));
    }
    assert_eq!(rig.effects().await, [""; 0]);
    for kind in ["fail", "panic"] {
        assert_eq!(word(&kit.send(event(kind, kind)).await), "accepted");
        assert_eq!(word(&kit.send(event(kind, kind)).await), "duplicate");
    }
    assert_eq!(rig.effects().await, ["* fail", "* panic"]);
    Ok(())
}

async fn a_sender_that_hangs_up_cuts_nothing_short(rig: &Rig) -> Result {
    let (kit, mut router) = rig.setup.open();
    let request = tokio::spawn(router.call(kit.request(event("evt_1", "wait"))));
    rig.called(1).await;
    request.abort();
    assert!(request.await.is_err_and(|error| error.is_cancelled()));
    rig.let_go();
    until("a copy is told 200", async || word(&kit.send(event("evt_1", "wait")).await) == "duplicate").await;
    assert_eq!((rig.calls(), rig.effects().await), (1, vec!["* evt_1".into()]));
    Ok(())
}

async fn a_handler_slower_than_its_lease_runs_once(rig: &Rig) -> Result {
    let (kit, mut router) = Setup { lease: 2 * SECOND, ..rig.setup.clone() }.open();
    let first = tokio::spawn(router.call(kit.request(event("evt_1", "wait"))));
    rig.called(1).await;
    // The copy waits for longer than the lease, and a worker is looking for lapsed ones all the while.
    let copy = kit.send(event("evt_1", "wait")).await;
    // A SQLite transaction keeps every other writer out.
    let refusal = if rig.setup.way == Way::InTransaction(Sql::Sqlite) { 503 } else { 409 };
    assert_eq!((copy.status, copy.retry_after.is_some()), (refusal, true));
    rig.let_go();
    assert_eq!(first.await??.status(), 200);
    assert_eq!(word(&kit.send(event("evt_1", "wait")).await), "duplicate");
    assert_eq!((rig.calls(), rig.effects().await), (1, vec!["* evt_1".into()]));
    Ok(())
}

async fn stray_test_events_are_handled_only_in_test_mode(rig: &Rig) -> Result {
    let stray = |id: &str| json!({"id": id, "type": "paid", "livemode": false, "account": "acct_1"});
    let own = json!({"id": "own", "type": "paid", "livemode": false});
    let replies = rig.kit().send_shuffled([stray("when_live"), own], 2, 0).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    Setup { mode: Mode::Test, ..rig.setup.clone() }.open().0.send(stray("when_test")).await;
    assert_eq!(rig.effects().await, ["* own", "* when_test"]);
    Ok(())
}
