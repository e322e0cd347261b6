//! Wrong clocks, and idle time.

use oncehook::Mode::Live;

use super::*;

#[tokio::test]
async fn a_clock_that_was_fast_leaves_no_mark() -> Result {
    let db = Db::new(Sql::Sqlite).await?;
    let (right, fast) = (Process::new(&db, "1", Live, &["pro"]), Process::new(&db, "1", Live, &["pro"]));
    let ends = (jiff::Timestamp::now() + 30 * DAY).as_second();
    right.take(subscription(Live, "sub_1", json!({"metadata": {"subject": "ann"}, "cancel_at": ends}))).await;
    right.told().await;
    fast.kit.advance(40 * DAY);
    assert_eq!(fast.told().await, ["live entitlement.revoked ann pro"]);

    assert_eq!(right.holds("ann").await, ["pro"]);
    assert!(right.ledger.subscription("stripe", "sub_1").await?.unwrap().access);
    assert_eq!(db.count("oncehook_entitlements where subject = 'ann'").await, 1);
    assert_eq!(right.told().await, ["live entitlement.granted ann pro"]);
    right.kit.advance(31 * DAY);
    assert_eq!(right.told().await, ["live entitlement.revoked ann pro"]);
    Ok(())
}

suite!(postgres: an_erasure_goes_by_the_databases_clock, a_sleeping_store_is_left_alone);

/// The database's clock is put a day back, which makes this machine's a day fast.
async fn an_erasure_goes_by_the_databases_clock(db: &Db) -> Result {
    Process::new(db, "1", Live, &["pro"]).kit.log().ready().await?;
    let behind = "(extract(epoch from clock_timestamp()) * 1000)::bigint - 86400000";
    db.execute(&format!("create or replace function oncehook.now_ms() returns bigint return {behind}")).await?;
    let process = Process::new(db, "1", Live, &["pro"]);
    process.kit.log().erase("ann", false).await?;

    let mut later = buyer(Live, "ann");
    let by_the_database = (jiff::Timestamp::now() - DAY + MINUTE).as_second();
    (later["created"], later["data"]["object"]["created"]) = (by_the_database.into(), by_the_database.into());
    process.take(later).await;
    assert!(process.kit.log().payload("stripe", "evt_cs_ann").await?.is_some());
    Ok(())
}

async fn a_sleeping_store_is_left_alone(db: &Db) -> Result {
    let process = Process::with(db.store().with_sleep(true), |hook| hook);
    let (kit, engine) = (&process.kit, process.kit.log());
    let ends = (jiff::Timestamp::now() + 40 * MINUTE).as_second();
    process.take(subscription(Live, "sub_1", json!({"metadata": {"subject": "ann"}, "cancel_at": ends}))).await;
    process.told().await;
    let pass_if_due = async || {
        if let Some(mut pass) = engine.pass_if_due(MINUTE) {
            assert!(pass.next().await.unwrap().is_empty());
        }
    };

    kit.advance(2 * MINUTE);
    pass_if_due().await;
    engine.ready().await?;
    assert!(engine.rest() > 25 * MINUTE, "{:?}", engine.rest());
    if db.sql == Sql::Postgres {
        let connections = "pg_stat_activity where datname = current_database() and application_name = 'oncehook'";
        until("its connections are closed", async || db.count(connections).await == 0).await;
    }

    // It looks every half hour, and when the deadline that it knows of has come.
    kit.advance(31 * MINUTE);
    assert!(engine.is_due());
    pass_if_due().await;
    assert!((MINUTE..8 * MINUTE).contains(&engine.rest()), "{:?}", engine.rest());
    assert_eq!(oncehook::Engine::attach(db.store()).await?.longest_sleep().await?, Some(30 * MINUTE));

    process.holds("ann").await;
    assert!(engine.rest() <= SECOND);
    Ok(())
}
