//! Handlers in a transaction of the app's own pool, and the tasks that they queue.

use std::sync::Arc;

use oncehook::ledger::Order;
use oncehook::testing::TestKit;
use oncehook::{Begun, Database, Event, Notice, Status, Task, Tx, Webhook};
use parking_lot::Mutex;
use serde_json::Value;
use sqlx::Pool;
use tokio::sync::Semaphore;
use tower_service::Service;

use crate::store::ledger::{catalog, story};
use crate::support::*;

/// Each case is generic over the database, and is given a service on a new pool whenever it asks.
macro_rules! on_pools {
    ($($case:ident),* $(,)?) => {
        mod pools {
            use super::*;
            suite!(transactions: $($case),*);
            $(async fn $case(rig: &Rig) -> Result {
                match rig.db().sql {
                    Sql::Sqlite => super::$case(rig, || Webhook::new(stripe(), rig.setup.sqlite_pool())).await,
                    _ => super::$case(rig, || Webhook::new(stripe(), rig.setup.postgres_pool())).await,
                }
            })*
        }
    };
}

on_pools!(
    two_events_for_one_object_have_one_effect,
    a_task_commits_with_its_handler_and_keeps_its_key,
    a_task_holds_up_no_answer_and_outlives_a_drains_budget,
    a_worker_runs_what_was_queued_before_a_restart,
    a_commit_that_was_never_recorded_is_not_repeated,
    a_misused_transaction_commits_nothing,
    order_paid_issues_one_licence,
);

trait Start<DB: Database>: Fn() -> Webhook<Pool<DB>> {}
impl<DB: Database, F: Fn() -> Webhook<Pool<DB>>> Start<DB> for F {}

async fn queue_receipt<DB: Database>(event: Event, mut tx: Tx<DB>) -> Result {
    tx.after("receipt", &(&event.id, "it's \\ \0 é")).await?;
    anyhow::ensure!(event.kind != "fail", "declined");
    Ok(())
}

async fn two_events_for_one_object_have_one_effect<DB: Database>(rig: &Rig, start: impl Start<DB>) -> Result
where
    Tx<DB>: Effect,
{
    let issue = async |event: Event, mut tx: Tx<DB>| {
        let key = format!("it's \\ {}", event.object::<Value>()?["id"]);
        if tx.settle(&key).await? {
            tx.effect("licence").await?;
        }
        anyhow::ensure!(event.kind != "fail", "declined");
        Ok(())
    };
    let (one, other) = (TestKit::new(start().fallback(issue))?, TestKit::new(start().fallback(issue))?);
    // A rollback gives the key back.
    assert_eq!(one.send(event("evt_0", "fail")).await.status, 500);
    let sends = (1..=12).map(|n| [&one, &other][n % 2].send(event(&format!("evt_{n}"), "paid")));
    assert!(futures_util::future::join_all(sends).await.iter().all(|reply| word(reply) == "accepted"));
    assert_eq!(rig.effects().await, ["licence"]);
    Ok(())
}

async fn a_task_commits_with_its_handler_and_keeps_its_key<DB: Database>(_: &Rig, start: impl Start<DB>) -> Result {
    let runs = Arc::new(Mutex::new(Vec::<Task>::new()));
    let seen = runs.clone();
    let send = move |task: Task| {
        seen.lock().push(task);
        let attempt = seen.lock().len();
        async move { if attempt < 3 { anyhow::bail!("the mail server is down") } else { Ok(()) } }
    };
    let kit = TestKit::new(start().fallback(queue_receipt).task("receipt", send.clone()))?;
    assert_eq!(kit.send(event("evt_0", "fail")).await.status, 500);
    kit.send_shuffled([event("evt_1", "paid")], 3, 0).await;
    assert_eq!(kit.owed().await.iter().map(|job| &*job.queue).collect::<Vec<_>>(), ["handler:stripe", "task:receipt"]);
    assert_eq!(kit.record("stripe", "evt_1").await.status, Status::Processed);

    // Another process, which has only the task.
    let kit = TestKit::new(start().task("receipt", send).retry([MINUTE, 10 * MINUTE]))?;
    for (minutes, outcome) in [(0, (0, 1)), (0, (0, 0)), (1, (0, 1)), (5, (0, 0)), (5, (1, 0)), (600, (0, 0))] {
        kit.advance(minutes * MINUTE);
        assert_eq!(kit.run_due().await, outcome);
    }
    let runs = runs.lock();
    assert!(runs.iter().all(|task| task.key == runs[0].key && task.name == "receipt"));
    assert_eq!(runs[2].payload::<[String; 2]>()?, ["evt_1", "it's \\ \0 é"]);
    Ok(())
}

async fn a_task_holds_up_no_answer_and_outlives_a_drains_budget<DB: Database>(
    _: &Rig,
    start: impl Start<DB>,
) -> Result {
    let gate = Arc::new(Semaphore::new(0));
    let passes = gate.clone();
    let send = move |_: Task| {
        let passes = passes.clone();
        async move { Ok(passes.acquire().await.map(|pass| pass.forget())?) }
    };
    let mut hook = start().fallback(queue_receipt).task("receipt", send).without_worker();
    let kit = TestKit::new(hook.clone())?;
    assert_eq!(hook.call(kit.request(event("evt_1", "paid"))).await?.status(), 200);
    assert_eq!(kit.owed().await[0].status, Status::Received);

    until("a drain runs out of time", async || hook.drain(SECOND / 2).await.unwrap().unfinished == 1).await;
    assert_eq!(kit.owed().await[0].status, Status::Processing);
    gate.add_permits(2);
    until("the task ends by itself", async || kit.owed().await.is_empty()).await;
    assert_eq!(gate.available_permits(), 1);
    Ok(())
}

async fn a_worker_runs_what_was_queued_before_a_restart<DB: Database>(rig: &Rig, start: impl Start<DB>) -> Result
where
    Tx<DB>: Effect,
{
    let send = async |task: Task, mut tx: Tx<DB>| tx.effect(&task.payload::<[String; 2]>()?[0]).await;
    let app = || start().fallback(queue_receipt).task("receipt", send);
    let kit = TestKit::new(app())?;
    kit.send(event("evt_1", "paid")).await;

    let mut hook = app();
    hook.ready().await?;
    until("the task runs with no request", async || rig.effects().await == ["evt_1"]).await;
    hook.call(kit.request(event("evt_2", "paid"))).await?;
    until("the next runs too", async || rig.effects().await == ["evt_1", "evt_2"]).await;
    hook.spawn_worker()?.stop().await;
    assert!(kit.owed().await.is_empty());
    Ok(())
}

/// As when the process dies just after the handler's commit.
async fn a_commit_that_was_never_recorded_is_not_repeated<DB: Database>(rig: &Rig, start: impl Start<DB>) -> Result
where
    Tx<DB>: Effect,
{
    let app = || TestKit::new(start().fallback(async |_: Event, mut tx: Tx<DB>| tx.effect("again").await));
    let (dead, next) = (app()?, app()?);
    let Begun::Run(job) = dead.log().receive("stripe", dead.request(event("evt_1", "paid"))).await else { panic!() };
    rig.db().execute(&format!("insert into oncehook_settled values ('{}')", job.key())).await?;

    assert_eq!(word(&next.send(event("evt_1", "paid")).await), "duplicate");
    next.advance(2 * MINUTE);
    assert_eq!(next.run_due().await, (0, 0));
    assert_eq!(next.record("stripe", "evt_1").await.status, Status::Processed);
    assert_eq!(job.finish(oncehook::Outcome::Failed("the connection broke".into())).await.status, 200);
    assert_eq!(rig.effects().await, [""; 0]);
    Ok(())
}

async fn a_misused_transaction_commits_nothing<DB: Database>(rig: &Rig, start: impl Start<DB>) -> Result
where
    Tx<DB>: Effect,
{
    // This undoes the transaction on either database.
    let poison = rig.db().pick(
        "create trigger poison before insert on effects when new.what = 'poison' begin select raise(rollback, 'no'); end",
        "alter table effects add check (what <> 'poison')",
    );
    rig.db().execute(poison).await?;
    let misuse = async |event: Event, mut tx: Tx<DB>| {
        tx.effect("first").await?;
        match &*event.kind {
            "swallow" => {
                assert!(tx.effect("poison").await.is_err());
                let _ = tx.effect("after the rollback").await;
            }
            "unknown task" => drop(tx.after("reciept", &1).await?),
            "large task" => drop(tx.after("receipt", &"x".repeat(1 << 20)).await?),
            "bad key" => drop(tx.settle("a\0b").await?),
            _ => drop(tokio::spawn(async move { (tokio::time::sleep(SECOND / 10).await, drop(tx)) })),
        }
        Ok(())
    };
    let kit = TestKit::new(start().fallback(misuse).task("receipt", async |_: Task| Ok(())))?;
    let cases = [
        ("swallow", "did it ignore a failed query?"),
        ("unknown task", "no task is named \"reciept\""),
        ("large task", "over 1 MiB"),
        ("bad key", "no NUL"),
        ("leak", "still held elsewhere"),
    ];
    for (kind, cause) in cases {
        assert_eq!(kit.send(event(kind, kind)).await.status, 500, "{kind}");
        let error = kit.record("stripe", kind).await.error.unwrap();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(rig.effects().await, [""; 0]);
    Ok(())
}

async fn order_paid_issues_one_licence<DB: Database>(rig: &Rig, start: impl Start<DB>) -> Result
where
    Tx<DB>: Effect,
{
    let issue = async |notice: Notice, mut tx: Tx<DB>| tx.effect(&notice.data::<Order>()?.subject.unwrap()).await;
    let app = || TestKit::new(start().billing(catalog()).on_notice("order.paid", issue));
    let (one, other) = (app()?, app()?);
    let orders = [story("stripe", "order", Some("ws_1"), 1), story("stripe", "refund", Some("ws_2"), 2)].concat();
    one.send_shuffled(orders[..4].to_vec(), 1, 0).await;
    tokio::join!(one.send_shuffled(orders.clone(), 2, 1), other.send_shuffled(orders, 2, 2));
    tokio::join!(one.run_due(), other.run_due());
    one.log().ledger(None).rebuild(|_, _| {}).await?;
    assert_eq!(one.run_due().await, (0, 0));
    assert_eq!(rig.effects().await, ["ws_1", "ws_2"]);
    Ok(())
}
