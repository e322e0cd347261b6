//! A store that is locked, gone or silent gives 503 without waiting for it to come back, and then recovers.

use oncehook::testing::TestKit;
use oncehook::{Error, Event, Status, Store, Webhook};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::instance;
use crate::support::*;

suite!(sql: a_locked_store_is_a_503);

mod network {
    use super::*;
    suite!(postgres: a_lost_or_silent_server_is_a_503);
}

async fn is_refused(kit: &TestKit, id: &str) -> Result {
    let reply = tokio::time::timeout(10 * SECOND, kit.send(event(id, "paid"))).await?;
    assert_eq!((reply.status, reply.retry_after.is_some()), (503, true));
    Ok(())
}

async fn recovers(kit: &TestKit, id: &str) {
    until("the store is back", async || kit.send(event(id, "paid")).await.status == 200).await;
    assert_eq!(kit.record("stripe", id).await.status, Status::Processed);
}

async fn a_locked_store_is_a_503(db: &Db) -> Result {
    let kit = instance(db, |hook| hook.fallback(async |_: Event| Ok(())));
    kit.log().ready().await?;
    let holder = db.session().await?;
    holder.execute(db.pick("begin immediate", "begin; lock table oncehook_events")).await?;
    tokio::try_join!(is_refused(&kit, "evt_1"), is_refused(&kit, "evt_2"))?;
    let mut forged = kit.request(event("evt_3", "paid"));
    *forged.body_mut() = "{}".into();
    assert!(matches!(kit.log().receive("stripe", forged).await, oncehook::Begun::Answer(reply) if reply.status == 400));

    // A commit that ends after its 503 leaves a job for the provider's next copy.
    holder.execute("rollback").await?;
    tokio::join!(recovers(&kit, "evt_1"), recovers(&kit, "evt_2"));
    assert_eq!((db.count("oncehook_events").await, db.count("oncehook_attempts").await), (2, 2));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Open,
    Cut,
    Silent,
}

/// The database's URL through a relay, and the relay's switch.
async fn relay(url: &str) -> Result<(String, watch::Sender<Line>)> {
    let (mut url, listener) = (url::Url::parse(url)?, TcpListener::bind("127.0.0.1:0").await?);
    let (server, (switch, line)) = (url.socket_addrs(|| None)?[0], watch::channel(Line::Cut));
    url.set_port(Some(listener.local_addr()?.port())).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut line, mut far) = (line.clone(), TcpStream::connect(server).await.unwrap());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = line.wait_for(|line| *line != Line::Open) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                }
                let _ = line.wait_for(|line| *line != Line::Silent).await;
            });
        }
    });
    Ok((url.into(), switch))
}

async fn a_lost_or_silent_server_is_a_503(db: &Db) -> Result {
    let (url, switch) = relay(&db.url).await?;
    let kit = TestKit::new(Webhook::new(stripe(), Store::open(&url)?))?;
    for (id, outage) in [("from the start", Line::Cut), ("later", Line::Cut), ("silent", Line::Silent)] {
        switch.send_replace(outage);
        let (refused, ready) = tokio::join!(is_refused(&kit, id), kit.log().ready());
        assert!(refused.is_ok() && matches!(ready, Err(Error::Unavailable(_))), "{refused:?} {ready:?}");
        switch.send_replace(Line::Open);
        recovers(&kit, id).await;
    }
    Ok(())
}
