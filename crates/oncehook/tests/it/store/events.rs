//! The event log.

use futures_util::future::join_all;
use oncehook::testing::TestKit;
use oncehook::{Begun, Error, Event, EventFilter, Outcome, Status};
use serde_json::json;

use super::instance;
use crate::support::*;

suite!(sql:
    copies_on_two_instances_are_stored_once,
    any_signed_body_is_kept_byte_for_byte,
    one_bad_row_fails_alone,
    lists_filter_and_page,
);

async fn copies_on_two_instances_are_stored_once(db: &Db) -> Result {
    let app = App::start(Some(200)).await?;
    let kits = [(); 2].map(|()| instance(db, |hook| hook.destination(app.destination("app"))));
    for kit in &kits {
        kit.log().ready().await?;
    }
    // In opposite orders, which would deadlock if each batch kept its own.
    let sends = (0..300).map(|n| {
        let id = if n % 2 == 0 { n / 2 % 50 } else { 49 - n / 2 % 50 };
        kits[n % 2].send(event(&format!("evt_{id}"), "paid"))
    });
    let words: Vec<_> = join_all(sends).await.iter().map(word).collect();
    let told = |what: &str| words.iter().filter(|word| *word == what).count();
    assert_eq!((told("accepted"), told("duplicate")), (50, 250));
    for table in ["oncehook_events", "oncehook_payloads", "oncehook_jobs"] {
        assert_eq!(db.count(table).await, 50, "{table}");
    }
    let (one, other) = tokio::join!(kits[0].run_due(), kits[1].run_due());
    assert_eq!((one.0 + other.0, app.deliveries().len()), (50, 50));
    Ok(())
}

async fn any_signed_body_is_kept_byte_for_byte(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.billing(super::ledger::catalog()));
    let long = "x".repeat(10_000);
    let ids =
        ["a\0b", "a\u{fffd}b", "A\u{fffd}B", "{rows} ?1 $1 '; \\ oncehook_é", &(long.clone() + "1"), &(long + "2")];
    let mut bodies: Vec<_> = ids.iter().map(|id| event(id, "ty\0pe").to_string().into_bytes()).collect();
    let mut noise = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let unreadable = json!({"id": "odd", "type": "customer.subscription.updated", "data": {"object": {"id": "\0"}}});
    bodies.extend([Vec::new(), b"\xff\0 not JSON\r\n".into(), noise, unreadable.to_string().into()]);

    for body in &bodies {
        let reply = kit.send(body.clone()).await;
        assert_eq!(word(&reply), "accepted");
        let id = serde_json::from_str::<serde_json::Value>(&reply.body)?["id"].as_str().unwrap().to_owned();
        assert!(kit.log().payload("stripe", &id).await?.unwrap() == body, "{id}");
        assert_eq!(kit.record("stripe", &id).await.id, id);
    }
    for body in &bodies[..ids.len()] {
        assert_eq!(word(&kit.send(body.clone()).await), "duplicate");
    }
    assert!(kit.record("stripe", "odd").await.warning.is_some());
    assert!(kit.log().event("stripe", "a\0b").await?.is_none(), "a look-up with NUL must not find its neighbour");
    Ok(())
}

async fn one_bad_row_fails_alone(db: &Db) -> Result {
    let kit = instance(db, |hook| hook);
    kit.log().ready().await?;
    db.execute(db.pick(
        "create trigger picky before insert on oncehook_events when new.id = 'evt_20'
            begin select raise(abort, 'no'); end",
        "create function picky() returns trigger language plpgsql as $$ begin raise exception 'no'; end $$;
        create trigger picky before insert on oncehook_events for each row when (new.id = 'evt_20')
            execute function picky()",
    ))
    .await?;
    let replies = join_all((0..40).map(|n| kit.send(event(&format!("evt_{n}"), "paid")))).await;
    let refused: Vec<_> = replies.iter().enumerate().filter(|(_, reply)| reply.status != 200).collect();
    assert_eq!(refused, [(20, &oncehook::Reply::unavailable())]);
    assert_eq!(db.count("oncehook_events").await, 39);
    Ok(())
}

/// The ids that a filter finds, two to a page.
async fn ids(kit: &TestKit, filter: serde_json::Value) -> Result<String> {
    let (mut filter, mut ids) = (EventFilter { limit: Some(2), ..serde_json::from_value(filter)? }, String::new());
    loop {
        let page = kit.log().events(&filter).await?;
        assert!(page.data.iter().all(|event| filter.status.is_none_or(|status| status == event.status)));
        ids.extend(page.data.into_iter().map(|event| event.id));
        let Some(cursor) = page.next_cursor else { return Ok(ids) };
        filter.cursor = Some(cursor);
    }
}

async fn lists_filter_and_page(db: &Db) -> Result {
    let (app, second) = (App::start(Some(200)).await?, stripe().with_name("second")?);
    let destination = app.destination("app").events(vec!["*:owed".into(), "*:run".into()]);
    let kit = instance(db, |hook| hook.source(second).destination(destination).on("run", async |_: Event| Ok(())));
    for (id, source, kind) in [("a", "stripe", "idle"), ("b", "second", "idle"), ("c", "stripe", "owed")] {
        kit.source(source)?.send(event(id, kind)).await;
    }
    // Each of these has a delivery waiting too, and the job that stands worst speaks for the event.
    let begin = async |id| match kit.log().receive("stripe", kit.request(event(id, "run"))).await {
        Begun::Run(job) => job,
        Begun::Answer(reply) => panic!("{reply:?}"),
    };
    let _running = begin("d").await;
    begin("e").await.finish(Outcome::Failed("no\0".into())).await;
    begin("f").await.finish(Outcome::Succeeded).await;
    kit.source("second")?.send(event("g", "owed")).await;

    for (filter, found) in [
        (json!({}), "gfedcba"),
        (json!({"source": "second"}), "gb"),
        (json!({"type": "idle"}), "ba"),
        (json!({"type": "idle", "source": "stripe"}), "a"),
        (json!({"type": "id%"}), ""),
        (json!({"status": "processed"}), "ba"),
        (json!({"status": "received"}), "gfc"),
        (json!({"status": "received", "source": "stripe", "type": "owed"}), "c"),
        (json!({"status": "processing"}), "d"),
        (json!({"status": "failed"}), "e"),
        (json!({"status": "failed", "source": "second"}), ""),
    ] {
        assert_eq!(ids(&kit, filter.clone()).await?, found, "{filter}");
    }
    for filter in [json!({"limit": 0}), json!({"limit": 1001}), json!({"cursor": "x"})] {
        assert!(matches!(kit.log().events(&serde_json::from_value(filter)?).await, Err(Error::Invalid(_))));
    }

    let tail = kit.log().events_after(None).await?;
    assert_eq!(tail.data.len(), 7);
    kit.send(event("h", "idle")).await;
    let news = kit.log().events_after(tail.next_cursor.as_deref()).await?.data;
    assert_eq!(news.iter().map(|event| (&*event.id, event.status)).collect::<Vec<_>>(), [("h", Status::Processed)]);
    Ok(())
}
