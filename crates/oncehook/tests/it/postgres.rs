//! What only Postgres has: SQL functions for any language, prepared statements, and TLS.

use oncehook::testing::TestKit;
use oncehook::{Engine, Error, Event, Store, Task, Tx, Webhook};
use serde_json::json;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::store::instance;
use crate::support::*;

suite!(postgres:
    the_first_commit_settles_a_key,
    any_language_can_queue_a_task,
    statements_are_prepared_only_without_a_pooler,
    a_statement_with_many_large_rows_can_be_repeated,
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

async fn statements_are_prepared_only_without_a_pooler(db: &Db) -> Result {
    instance(db, |hook| hook).log().ready().await?;
    // A session can see only its own.
    let watch = "create table prepared (name text);
        create function watch() returns trigger language plpgsql as $$ begin
            insert into prepared select name from pg_prepared_statements where statement like 'insert into %events%';
            return null;
        end $$;
        create trigger watch after insert on oncehook.events execute function watch()";
    db.execute(watch).await?;
    let modes: &[_] = if db.sql == Sql::Postgres { &["disable", "prefer", "require"] } else { &["disable", "prefer"] };
    for mode in modes {
        let kit = TestKit::new(Webhook::new(stripe(), Store::open(&format!("{}?sslmode={mode}", db.url))?))?;
        for n in 0..20 {
            assert_eq!(word(&kit.send(event(&format!("evt_{mode}_{n}"), "paid")).await), "accepted");
        }
        assert_eq!(db.count("prepared").await > 0, db.sql == Sql::Postgres, "{mode}");
        db.execute("delete from prepared").await?;
    }
    Ok(())
}

async fn a_statement_with_many_large_rows_can_be_repeated(db: &Db) -> Result {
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
async fn a_database_that_takes_no_writes_is_found_out() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    instance(&db, |hook| hook).log().database_time().await?;
    let read_only = Store::open(&format!("{}?options=-c%20default_transaction_read_only%3Don", db.url))?;
    let refusal = Engine::attach(read_only).await?.database_time().await.unwrap_err();
    assert!(refusal.to_string().contains("read-only"), "{refusal}");
    db.remove().await
}

/// Whether oncehook's connections to this database are encrypted, or why it has none.
async fn encrypted(db: &Db, url: String) -> Result<bool, Error> {
    let name = format!("tls_{}", fastrand::u64(..));
    let engine = Engine::builder(Store::open(&format!("{url}&application_name={name}"))?).build()?;
    engine.ready().await?;
    let text =
        format!("select ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = '{name}'");
    Ok(db.rows(&text).await[0]["ssl"] == true)
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn no_sslmode_gives_less_than_libpq() -> Result {
    let (db, folder) = (Db::new(Sql::Postgres).await?, tempfile::tempdir()?);
    let (ours, theirs) = (variable("TEST_POSTGRES_CA"), folder.path().join("ca.crt").display().to_string());
    let generate =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=other -keyout ca.key -out ca.crt";
    assert!(
        std::process::Command::new("openssl").args(generate.split(' ')).current_dir(&folder).output()?.status.success()
    );

    // The certificate names `localhost` only.
    let (named, unnamed) = ("localhost", "127.0.0.1");
    for (host, mode, roots, expected) in [
        (named, "disable", "", Some(false)),
        (unnamed, "allow", "", Some(true)),
        (unnamed, "prefer", "", Some(true)),
        (unnamed, "require", "", Some(true)),
        (unnamed, "require", &*ours, Some(true)),
        (named, "require", &*theirs, None),
        (unnamed, "verify-ca", &*ours, Some(true)),
        (named, "verify-ca", &*theirs, None),
        (named, "verify-ca", "", None),
        (named, "verify-full", &*ours, Some(true)),
        (unnamed, "verify-full", &*ours, None),
        (named, "verify-full", &*theirs, None),
        (named, "verify-full", "", None),
        (named, "verify-full", "system", None),
        (named, "verify-full", "/no/such/file", None),
        (named, "verify_full", &*ours, None),
    ] {
        let roots = if roots.is_empty() { String::new() } else { format!("&sslrootcert={roots}") };
        let result = encrypted(&db, format!("{}?sslmode={mode}{roots}", db.url.replace(unnamed, host))).await;
        assert_eq!(result.as_ref().ok(), expected.as_ref(), "{host} {mode} {roots}: {result:?}");
    }
    // PgBouncer offers no TLS here.
    let plain = Store::open(&format!("{}?sslmode=require", variable("TEST_PGBOUNCER_URL")))?;
    assert!(Engine::attach(plain).await.is_err_and(|error| error.to_string().contains("TLS")));

    // The engine's own connections are made as the app's pool says.
    let through_pool = async |host| {
        let url = format!("{}?sslmode=verify-full&sslrootcert={ours}", db.url.replace(unnamed, host));
        Ok::<_, anyhow::Error>(Webhook::new(stripe(), PgPoolOptions::new().connect_lazy(&url)?).ready().await?)
    };
    assert!(through_pool(named).await.is_ok() && through_pool(unnamed).await.is_err());
    db.remove().await
}

#[tokio::test]
#[ignore = "needs Postgres: run scripts/test"]
async fn the_engine_connects_as_the_pool_does() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    let number = fastrand::u64(..);
    let (user, owner) = (format!("a@b/c:%41 {number}"), format!("owner_{number}"));
    db.execute(&format!("create role {owner} superuser; create role \"{user}\" login in role {owner}")).await?;
    let options = db.url.parse::<PgConnectOptions>()?.username(&user).password("p@ss/%41?").options([
        ("role", &*owner),
        // A handler must be right at this level too.
        ("default_transaction_isolation", "serializable"),
    ]);
    let hook = Webhook::new(stripe(), PgPoolOptions::new().connect_lazy_with(options));
    let kit = TestKit::new(hook.fallback(async |_: Event, _: Tx| Ok(())))?;
    kit.log().ready().await?;
    assert_eq!(word(&kit.send(event("evt_1", "paid")).await), "accepted");
    assert_eq!(db.count(&format!("pg_tables where tablename = 'events' and tableowner = '{owner}'")).await, 1);
    db.remove().await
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
