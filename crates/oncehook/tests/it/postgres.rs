//! What only Postgres has: SQL functions for any language, and its connections.

use oncehook::{Task, Webhook};
use serde_json::json;

use crate::store::instance;
use crate::support::*;

suite!(postgres:
    the_first_commit_settles_a_key,
    any_language_can_queue_a_task,
    many_large_jobs_can_be_claimed,
);

async fn the_first_commit_settles_a_key(db: &Db) -> Result {
    instance(db, |hook| hook).log().ready().await?;
    let (one, other) = (db.session().await?, db.session().await?);
    for (end, second_is_first) in [("rollback", true), ("commit", false)] {
        let settle = format!("select oncehook.settle('{end}') as first");
        one.execute("begin").await?;
        assert_eq!(one.rows(&settle).await?, [json!({"first": true})]);
        let end_later = async {
            let waiting = "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
            until("the second waits", async || db.count(waiting).await == 1).await;
            one.execute(end).await
        };
        assert_eq!(tokio::try_join!(other.rows(&settle), end_later)?.0, [json!({"first": second_is_first})]);
    }
    // A missing header must not make every delivery look like the same one.
    for key in ["null", "''"] {
        assert!(one.execute(&format!("select oncehook.settle({key})")).await.is_err());
    }
    Ok(())
}

async fn any_language_can_queue_a_task(db: &Db) -> Result {
    let greet = async |task: Task| task.payload::<String>().map(|text| assert_eq!(text, "é"));
    let kit = instance(db, |hook| hook.task("greet", greet));
    kit.log().ready().await?;
    db.execute("begin; select oncehook.enqueue('greet', '\"lost\"'); rollback").await?;
    let key = db.rows("select oncehook.enqueue('greet', '\"é\"') as key").await.remove(0)["key"].take();
    assert_eq!(kit.owed().await[0].key, key);
    assert_eq!(kit.run_due().await, (1, 0));
    Ok(())
}

async fn many_large_jobs_can_be_claimed(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.task("big", async |_: Task| Ok(())));
    kit.log().ready().await?;
    db.execute("select oncehook.enqueue('big', repeat('1', 20000)) from generate_series(1, 400)").await?;
    let mut held = Vec::new();
    for _ in 0..4 {
        held.extend(kit.log().claim(100).await?);
    }
    assert_eq!(held.len(), 400);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn dropping_the_service_ends_its_worker_and_connections() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    let connections = "pg_stat_activity where datname = current_database() and application_name = 'oncehook'";
    let hook = Webhook::new(stripe(), db.store()).billing(Default::default()).task("idle", async |_: Task| Ok(()));
    hook.ready().await?;
    assert!(db.count(connections).await > 0);
    drop(hook);
    until("they are closed", async || db.count(connections).await == 0).await;
    db.remove().await
}
