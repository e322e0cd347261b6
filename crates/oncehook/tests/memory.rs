//! The limit on large bodies is the process's, so its test has a process of its own.

use std::sync::Arc;

use oncehook::providers::Stripe;
use oncehook::testing::TestKit;
use oncehook::{ClaimStore, Event, Webhook};
use tokio::sync::Semaphore;

#[tokio::test]
async fn a_large_body_counts_until_its_handler_has_ended() -> anyhow::Result<()> {
    let (running, go) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let gates = (running.clone(), go.clone());
    let kit = TestKit::new(Webhook::new(Stripe::new("whsec_test")?, ClaimStore::off()).fallback(move |_: Event| {
        let (running, go) = gates.clone();
        running.add_permits(1);
        async move { Ok(go.acquire().await.map(drop)?) }
    }))?;
    let (body, sender) = (vec![b' '; 10 << 20], kit.clone());
    let six = tokio::spawn(async move { sender.send_at_once(vec![b' '; 10 << 20], 6).await });
    running.acquire_many(6).await?.forget();
    assert_eq!(kit.send(body.clone()).await.status, 503);
    go.add_permits(1);
    assert!(six.await?.iter().all(|reply| reply.status == 200));
    assert_eq!(kit.send(body).await.status, 200);
    Ok(())
}
