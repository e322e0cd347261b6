//! The answers that particular senders need, on every path that makes an answer.

use oncehook::providers::{Shopify, Slack};
use oncehook::testing::TestKit;
use oncehook::{ClaimStore, Event, Source, Webhook};
use serde_json::json;
use tower_service::Service;

use crate::support::*;

const MODAL: &str = "payload=%7B%22type%22%3A%22view_submission%22%7D";
const COMMAND: &str = "command=%2Frefund&text=pi_1";

async fn handle(event: Event) -> Result {
    anyhow::ensure!(!event.raw.ends_with(b"fail"));
    Ok(())
}

#[tokio::test]
async fn slack_gets_an_empty_200_for_what_a_person_sent() -> Result {
    let (db, slack) = (Db::new(Sql::Sqlite).await?, Slack::new("secret")?);
    let kits = [
        (TestKit::new(Webhook::new(slack.clone(), ClaimStore::memory()).fallback(handle))?, 500),
        (TestKit::new(Webhook::new(slack.clone(), ClaimStore::memory()).on("other", handle))?, 200),
        (TestKit::new(Webhook::new(slack.clone(), db.store()).fallback(handle))?, 500),
        (TestKit::new(Webhook::new(slack.clone(), db.store()).on("other", handle))?, 200),
    ];
    for (number, (kit, on_failure)) in kits.iter().enumerate() {
        for form in [MODAL, COMMAND] {
            let reply = kit.send(form).await;
            assert_eq!((reply.status, &*reply.body), (200, ""), "{number}");
        }
        let failed = kit.send("text=fail").await;
        assert_eq!((failed.status, failed.body.is_empty()), (*on_failure, *on_failure == 200));
        assert_eq!(word(&kit.send(json!({"event_id": format!("Ev{number}")})).await), "accepted");
    }
    let other = TestKit::new(Webhook::new(stripe(), ClaimStore::memory()).fallback(handle))?;
    assert_eq!(word(&other.send(COMMAND).await), "accepted");
    Ok(())
}

#[tokio::test]
async fn shopify_gets_401_for_a_bad_signature() -> Result {
    let (db, shopify) = (Db::new(Sql::Sqlite).await?, Source::from(Shopify::new("secret")?).with_max_body(8));
    let forger = TestKit::new(Webhook::new(Shopify::new("another")?, ClaimStore::off()).fallback(handle))?;
    let mut with_claims = Webhook::new(shopify.clone(), ClaimStore::memory()).fallback(handle);
    let mut with_sql = Webhook::new(shopify, db.store()).fallback(handle);
    for (body, signed, status) in [("{}", true, 401), ("{}", false, 401), ("far too long", true, 413)] {
        let mut request = forger.request(body);
        if !signed {
            request.headers_mut().clear();
        }
        assert_eq!(with_claims.call(request.clone()).await?.status(), status);
        assert_eq!(with_sql.call(request).await?.status(), status);
    }
    Ok(())
}
