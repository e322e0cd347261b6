//! What the commands' own tests cannot reach: handlers, tasks and the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use oncehook::{Event, Notice, ReplayFilter, Task};

use super::instance;
use super::ledger::{catalog, story, tell};
use crate::support::*;

suite!(sql:
    a_bulk_replay_runs_each_unsettled_task_once,
    no_handler_sees_an_erased_subjects_late_event,
);

async fn a_bulk_replay_runs_each_unsettled_task_once(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.task("mail", async |_: Task| Ok(())));
    kit.log().ready().await?;
    // More than a batch. The last one's transaction committed, though its process never learned so.
    let dead = "insert into oncehook_jobs (key, queue, type, stage, ready_at, error, created_at)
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
