//! What the commands' own tests cannot reach: handlers, tasks and the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use oncehook::{Event, Notice, ReplayFilter, Task};
use serde_json::json;

use super::instance;
use super::ledger::{catalog, story, tell};
use crate::support::*;

suite!(sql:
    a_bulk_replay_runs_each_unsettled_task_once,
    no_handler_sees_an_erased_subjects_late_event,
    a_flagged_object_is_tried_ever_more_rarely,
);

async fn a_bulk_replay_runs_each_unsettled_task_once(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.task("mail", async |_: Task| Ok(())));
    kit.log().ready().await?;
    // More than a batch. The last one's transaction committed, though its process never learned so.
    let dead = "insert into oncehook_jobs (key, queue, type, state, due_at, error, created_at)
        with recursive n (i) as (select 1 union all select i + 1 from n where i < 503)
        select 'task_' || i, 'task:mail', 'mail', 2, 0, 'it timed out', 0 from n";
    db.execute(dead).await?;
    db.execute("insert into oncehook_settled values ('task_503')").await?;

    let (all, mut steps) = (ReplayFilter::default(), Vec::new());
    let rehearsed = kit.log().replay_failed(&all, true, |_, _| ()).await?;
    assert_eq!((rehearsed.tasks, rehearsed.settled, kit.run_due().await), (502, 1, (0, 0)));
    assert_eq!(kit.log().replay_failed(&all, false, |done, total| steps.push((done, total))).await?, rehearsed);
    assert_eq!(steps, [(500, 503), (503, 503)]);
    assert_eq!((kit.run_due().await, kit.owed().await.len()), ((502, 0), 0));
    Ok(())
}

async fn no_handler_sees_an_erased_subjects_late_event(db: &Db) -> Result {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let count = move |_: Event| {
        counter.fetch_add(1, SeqCst);
        async { Ok(()) }
    };
    let kit =
        instance(db, |hook| hook.billing(catalog()).fallback(count).on_notice("order.*", async |_: Notice| Ok(())));
    tell(&kit, story("stripe", "order", Some("ws_1"), 1)).await;
    // By another instance, after this one has cached the set-up.
    assert_eq!(instance(db, |hook| hook).log().erase("ws_1", false).await?.payloads, 2);

    let refund = story("stripe", "refund", Some("ws_1"), 1);
    tell(&kit, [refund.clone(), refund].concat()).await;
    assert_eq!((calls.load(SeqCst), kit.run_due().await), (2, (2, 0)), "only order.paid and order.refunded are owed");
    assert_eq!((db.count("oncehook_events").await, db.count("oncehook_payloads").await), (4, 0));
    tell(&kit, story("stripe", "order", Some("ws_2"), 2)).await;
    assert_eq!((calls.load(SeqCst), db.count("oncehook_payloads").await), (4, 2));
    Ok(())
}

async fn a_flagged_object_is_tried_ever_more_rarely(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.billing(catalog()));
    let thin = |event: usize, object: usize| {
        json!({"id": format!("evt_{event}"), "object": "v2.core.event", "livemode": true, "created": kit.now() - SECOND,
            "related_object": {"type": "subscription", "id": format!("sub_{object}")}})
    };
    kit.send(thin(0, 0)).await;
    let claimed = async || kit.log().claim_flagged("stripe", 10).await.unwrap().len();
    assert_eq!(claimed().await, 1);
    for minutes in [1, 4, 16, 64, 256, 1024, 1440, 1440] {
        kit.advance(minutes * MINUTE / 2);
        assert_eq!(claimed().await, 0, "{minutes}");
        kit.advance(minutes * MINUTE / 2 + SECOND);
        assert_eq!(claimed().await, 1, "{minutes}");
    }
    kit.send(thin(1, 0)).await;
    assert_eq!(claimed().await, 1, "a new cause starts afresh");

    let many: Vec<_> = (1..=105).map(|object| thin(100 + object, object)).collect();
    kit.send_shuffled(many, 1, 0).await;
    let first = kit.log().ledger(None).flagged("stripe", None).await?;
    let rest = kit.log().ledger(None).flagged("stripe", first.next_cursor.as_deref()).await?;
    assert_eq!((first.data.len(), rest.data.len(), rest.next_cursor), (100, 6, None));
    Ok(())
}
