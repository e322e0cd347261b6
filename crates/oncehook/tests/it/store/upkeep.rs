//! Migrations, the API token and retention.

use futures_util::future::try_join_all;
use oncehook::{Engine, Error, Mode, Status, Store};

use super::instance;
use crate::support::*;

suite!(sql: instances_start_at_once, a_newer_or_unused_database_is_refused, retention_spares_what_is_owed);

mod races {
    use super::*;

    suite!(postgres: a_replay_during_a_prune_is_refused);

    async fn a_replay_during_a_prune_is_refused(db: &Db) -> Result {
        let app = App::start(Some(200)).await?;
        let kit = instance(db, |hook| hook.destination(app.destination("app")).retention(DAY));
        kit.send(event("evt_1", "paid")).await;
        assert_eq!(kit.run_due().await, (1, 0));
        kit.advance(2 * DAY);

        // A lock on the row keeps the prune from ending until the replay has had its chance.
        let holder = db.session().await?;
        holder.execute("begin; select from oncehook_payloads for update").await?;
        let waiting =
            async || db.count("pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'").await;
        let replay = async {
            until("the prune waits", async || waiting().await == 1).await;
            kit.log().replay("stripe", "evt_1").await
        };
        let release = async {
            until("the replay waits or is done", async || waiting().await + db.count("oncehook_jobs").await >= 2).await;
            holder.execute("rollback").await
        };
        let (pruned, replayed, released) = tokio::join!(kit.log().upkeep(MINUTE), replay, release);
        released.and(pruned.map_err(Into::into))?;
        assert!(matches!(replayed, Err(Error::Invalid(_))), "{replayed:?}");
        assert!(kit.owed().await.is_empty());
        Ok(())
    }
}

async fn instances_start_at_once(db: &Db) -> Result {
    let start = async |_| instance(db, |hook| hook.mode(Mode::Test)).log().api_token().await;
    let tokens = try_join_all((0..6).map(start)).await?;
    assert!(tokens[0].len() > 40 && tokens.iter().all(|token| *token == tokens[0]), "{tokens:?}");

    instance(db, |hook| hook.mode(Mode::Test)).log().ready().await?;
    let attached = Engine::attach(Store::open_existing(&db.url)?).await?;
    assert_eq!((attached.mode(), attached.api_token().await?), (Mode::Test, tokens[0].clone()));
    assert_eq!(db.count("oncehook_meta where value like '%whsec%'").await, 0);
    Ok(())
}

async fn a_newer_or_unused_database_is_refused(db: &Db) -> Result {
    assert!(matches!(Engine::attach(Store::open_existing(&db.url)?).await, Err(Error::Setup(_))));
    instance(db, |hook| hook).log().ready().await?;
    db.execute("update oncehook_meta set value = '999' where key = 'format'").await?;
    let kit = instance(db, |hook| hook);
    assert!(matches!(kit.log().ready().await, Err(Error::Setup(message)) if message.contains("upgrade oncehook")));
    assert_eq!((kit.send(event("evt_1", "paid")).await.status, db.count("oncehook_events").await), (503, 0));
    Ok(())
}

async fn retention_spares_what_is_owed(db: &Db) -> Result {
    let app = App::start(Some(500)).await?;
    let destination = app.destination("app").events(vec!["*:owed".into()]).retry(Vec::new());
    let kit = instance(db, |hook| hook.destination(destination).retention(30 * DAY));
    let kept = async || {
        let mut kept = Vec::new();
        for id in ["dead", "waiting", "old", "young"] {
            kept.extend(kit.log().payload("stripe", id).await.unwrap().map(|_| id));
        }
        kept
    };
    kit.send(event("dead", "owed")).await;
    assert_eq!(kit.run_due().await, (0, 1));
    kit.send_shuffled([event("waiting", "owed"), event("old", "idle")], 1, 0).await;
    kit.advance(29 * DAY);
    kit.send(event("young", "idle")).await;
    kit.advance(2 * DAY);
    kit.log().upkeep(MINUTE).await?;
    assert_eq!(kept().await, ["dead", "waiting", "young"]);

    assert_eq!(word(&kit.send(event("old", "idle")).await), "duplicate");
    assert_eq!(kit.record("stripe", "old").await.status, Status::Processed);
    assert!(matches!(kit.log().replay("stripe", "old").await, Err(Error::Invalid(_))));

    app.answer(200);
    kit.log().replay("stripe", "dead").await?;
    assert_eq!(kit.run_due().await, (2, 0));
    kit.log().upkeep(MINUTE).await?;
    assert_eq!(kept().await, ["young"]);
    Ok(())
}
