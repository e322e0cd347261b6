//! Mistakes in the set-up, and the service's own part of HTTP.

use oncehook::testing::TestKit;
use oncehook::{
    ClaimStore, Destination, Error, Event, Mode, Notice, Source, SourceSettings, Storage, Store, Task, Webhook,
};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tower_service::Service;

use crate::support::*;

async fn nothing<T>(_: T) -> Result {
    Ok(())
}

async fn is_refused<S: Storage>(mut hook: Webhook<S>, cause: &str) {
    let ready = hook.ready().await;
    assert!(matches!(&ready, Err(Error::Setup(message)) if message.contains(cause)), "{ready:?}");
    let request = TestKit::new(Webhook::new(stripe(), ClaimStore::off())).unwrap().request(event("evt_1", "paid"));
    assert_eq!(hook.call(request).await.unwrap().status(), 503, "so that the provider tries again");
}

#[tokio::test]
async fn a_wrong_set_up_is_named_and_loses_nothing() -> Result {
    let db = Db::new(Sql::Sqlite).await?;
    let (sql, memory) = (|| Webhook::new(stripe(), db.store()), || Webhook::new(stripe(), ClaimStore::memory()));
    is_refused(memory().on("paid", nothing::<Event>).on("paid", nothing::<Event>), "two handlers").await;
    is_refused(memory().source(stripe()), "two sources").await;
    is_refused(sql().task("receipt", nothing::<Task>).task("receipt", nothing::<Task>), "two handlers").await;
    is_refused(sql().on_notice("order.paid", nothing::<Notice>), "turn it on with `billing`").await;
    is_refused(sql().billing(Default::default()).on_notice("order.payed", nothing::<Notice>), "order.paid").await;
    for pattern in ["paddle:transaction.*", "*:invoice.paid"] {
        is_refused(memory().on(pattern, nothing::<Event>), "names no source").await;
    }
    for pattern in ["", "invoice.paid, invoice.sent", "invoice.paid "] {
        is_refused(memory().on(pattern, nothing::<Event>), "its own handler").await;
    }
    for pattern in ["order.paid", "entitlement.*"] {
        is_refused(sql().billing(Default::default()).on(pattern, nothing::<Event>), "`on_notice`").await;
    }
    let polar = SourceSettings { secrets: vec!["secret".into()], mode: Some(Mode::Live), ..Default::default() };
    memory().source(Source::from_settings("polar", &polar)?).on("order.paid", nothing::<Event>).ready().await?;
    is_refused(sql().lease(std::time::Duration::ZERO), "lease").await;
    is_refused(sql().destination(Destination::new("app", "http://127.0.0.1", SECRET)?.concurrency(0)), "concurrency")
        .await;
    is_refused(Webhook::new(stripe(), sqlx::SqlitePool::connect_lazy("sqlite::memory:")?), "must be a file").await;
    for url in
        ["", "mysql://user:hunter2@host/name", "postgres://user:hunter2@host:port/name", "sqlite://a.db?mode=rwc"]
    {
        assert!(matches!(Store::open(url), Err(Error::Setup(message)) if !message.contains("hunter2")), "{url}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pool_may_name_any_kind_of_host() -> Result {
    for host in ["/a/folder:with/a socket", "::1", "localhost"] {
        let pool = PgPoolOptions::new().connect_lazy_with(PgConnectOptions::new().host(host));
        // This reads the address, and does not connect.
        Webhook::new(stripe(), pool).engine()?;
    }
    Ok(())
}

#[tokio::test]
async fn requests_are_checked_before_any_handler() -> Result {
    let (db, small) = (Db::new(Sql::Sqlite).await?, stripe().with_name("small")?.with_max_body(10));
    let fail = async |_: Event| anyhow::bail!("reached");
    let mut doors = [
        axum::Router::new().fallback_service(Webhook::new(stripe(), db.store()).source(small.clone()).fallback(fail)),
        axum::Router::new().fallback_service(Webhook::new(stripe(), ClaimStore::memory()).source(small).fallback(fail)),
    ];
    let (fresh, late) = [(); 2].map(|()| TestKit::new(Webhook::new(stripe(), ClaimStore::off())).unwrap()).into();
    late.advance(6 * MINUTE);
    for (kit, method, path, status) in [
        (&fresh, "POST", "/any/where/stripe/", 500),
        (&fresh, "POST", "/webhooks/paddle", 404),
        (&fresh, "GET", "/webhooks/stripe", 405),
        (&fresh, "POST", "/webhooks/small", 413),
        (&late, "POST", "/webhooks/stripe", 400),
    ] {
        for door in &mut doors {
            let mut request = kit.request(event("evt_1", "paid"));
            (*request.method_mut(), *request.uri_mut()) = (method.parse()?, path.parse()?);
            assert_eq!(door.call(request).await?.status(), status, "{method} {path}");
        }
    }
    Ok(())
}
