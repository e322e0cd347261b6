//! A row that cannot be read harms only its own object, and large changes go in batches.

use oncehook::Mode::Live;
use oncehook::ledger::{Fact, ListFilter};

use super::*;

suite!(sql:
    a_damaged_state_stops_no_other_deadline_or_refold,
    a_damaged_subject_is_counted_afresh,
    a_damaged_view_spoils_no_list,
    a_damaged_payload_stops_no_rebuild,
    a_link_over_many_purchases_goes_in_batches,
);

/// Ann and Bob, whose subscriptions end in a day.
async fn two_subscribers(db: &Db) -> Process {
    let process = Process::new(db, "1", Live, &["pro"]);
    let ends = (jiff::Timestamp::now() + DAY).as_second();
    for name in ["ann", "bob"] {
        let fields = json!({"metadata": {"subject": name}, "cancel_at": ends});
        process.take(subscription(Live, &format!("sub_{name}"), fields)).await;
    }
    process.told().await;
    process
}

async fn is_named(process: &Process, id: &str) {
    until("the status names it", async || process.problem("damaged").await.is_some_and(|said| said.contains(id))).await;
}

async fn is_mended(process: &Process) -> Result {
    process.ledger.rebuild(|_, _| {}).await?;
    assert_eq!(process.problem("damaged").await, None);
    Ok(())
}

async fn a_damaged_state_stops_no_other_deadline_or_refold(db: &Db) -> Result {
    two_subscribers(db).await;
    db.execute("update oncehook_objects set state = 'rubbish' where id = 'sub_ann'").await?;
    let process = Process::new(db, "2", Live, &["extra", "pro"]);
    assert_eq!(process.told().await, ["live entitlement.granted bob extra"]);
    assert_eq!(process.holds("ann").await, ["pro"]);
    is_named(&process, "sub_ann").await;

    is_mended(&process).await?;
    assert_eq!(process.told().await, ["live entitlement.granted ann extra"]);
    db.execute("update oncehook_objects set state = 'rubbish' where id = 'sub_ann'").await?;
    process.kit.advance(2 * DAY);
    let told = process.told().await;
    assert!(told.contains(&"live entitlement.revoked bob pro".into()), "{told:?}");
    assert_eq!(process.holds("ann").await, NOTHING);
    Ok(())
}

async fn a_damaged_subject_is_counted_afresh(db: &Db) -> Result {
    let process = two_subscribers(db).await;
    db.execute("update oncehook_objects set state = 'rubbish' where id = 'ann' and kind = 6").await?;
    process.take(buyer(Live, "ann")).await;
    is_named(&process, "ann").await;
    is_mended(&process).await?;
    assert_eq!(process.holds("ann").await, ["forever", "pro"]);
    assert_eq!(process.told().await, ["live entitlement.granted ann forever", "live order.paid ann"]);
    Ok(())
}

async fn a_damaged_view_spoils_no_list(db: &Db) -> Result {
    let process = two_subscribers(db).await;
    db.execute("update oncehook_objects set view = '[]' where id = 'sub_ann'").await?;
    let listed = async || process.ledger.subscriptions(&ListFilter::default()).await.unwrap().data.len();
    assert_eq!((listed().await, process.holds("ann").await), (1, vec!["pro".into()]));
    is_named(&process, "sub_ann").await;
    is_mended(&process).await?;
    assert_eq!((listed().await, process.told().await), (2, vec![]));
    Ok(())
}

async fn a_damaged_payload_stops_no_rebuild(db: &Db) -> Result {
    let process = two_subscribers(db).await;
    let ann = "(select seq from oncehook_events where id = 'evt_sub_ann')";
    db.execute(&format!("update oncehook_payloads set body = {} where seq = {ann}", db.pick("x'ff00'", "'\\xff00'")))
        .await?;
    assert!(process.kit.log().payload("stripe", "evt_sub_ann").await.is_err());
    is_named(&process, "evt_sub_ann").await;
    let rebuilt = process.ledger.rebuild(|_, _| {}).await?;
    assert_eq!((rebuilt.events, rebuilt.damaged_payloads), (1, 1));
    assert_eq!((process.holds("ann").await, process.told().await), (vec!["pro".into()], vec![]));
    Ok(())
}

async fn a_link_over_many_purchases_goes_in_batches(db: &Db) -> Result {
    const PURCHASES: i64 = 1300;
    let process = Process::with(db.store(), |hook| hook);
    for hundred in 0..PURCHASES / 100 {
        let bought = |n| subscription(Live, &format!("sub_{hundred}_{n}"), json!({"customer": "cus_big"}));
        futures_util::future::join_all((0..100).map(|n| process.take(bought(n)))).await;
    }
    let seats = async |subject| process.ledger.entitlements(subject).await.unwrap().get("pro").map(|pro| pro.quantity);

    // By webhook, the answer does not wait for them all.
    let customer = json!({"id": "cus_big", "object": "customer", "metadata": {"subject": "ann"}});
    process.take(stripe_event(Live, "customer.updated", customer)).await;
    assert_eq!(seats("ann").await, Some(1000));
    process.told().await;
    assert_eq!(seats("ann").await, Some(PURCHASES));

    process.ledger.record(vec![Fact::link(Live, "stripe", "cus_big", "bob")?]).await?;
    assert_eq!((seats("ann").await, seats("bob").await), (None, Some(PURCHASES)));
    Ok(())
}
