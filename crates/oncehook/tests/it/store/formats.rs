//! What each release stored opens whole. `scripts/keep-format` made the databases.

use std::path::Path;

use oncehook::ledger::{ListFilter, OrderStatus};
use oncehook::{Arrival, Engine, EventFilter, JobFilter, Status};

use crate::support::*;

suite!(sql: format_1_opens_whole);

async fn restore(db: &Db, format: u32) -> Result<Engine> {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}"));
    match db.url.strip_prefix("sqlite://") {
        Some(file) => std::fs::write(file, std::fs::read(kept.join("oncehook.sqlite"))?)?,
        None => db.execute(&std::fs::read_to_string(kept.join("postgres.sql"))?).await?,
    }
    Ok(Engine::attach(db.store()).await?)
}

async fn format_1_opens_whole(db: &Db) -> Result {
    let engine = restore(db, 1).await?;
    let events = engine.events(&EventFilter::default()).await?.data;
    assert_eq!(events.len(), 25);
    for event in &events {
        let payload = engine.payload(&event.source, &event.id).await?.unwrap();
        serde_json::from_slice::<serde_json::Value>(&payload)?;
        // Polar's id is in a header.
        if let Some(resent) = Arrival::trusted(&event.source, &event.source, payload, String::new) {
            assert!(!engine.ingest(resent).await?, "{} is not a duplicate", event.id);
        }
    }

    let failed = events.iter().find(|event| event.status == Status::Failed).unwrap();
    assert_eq!((&*failed.kind, failed.attempts.len()), ("payout.paid", 1));
    let jobs = engine.jobs(&JobFilter::default()).await?.data;
    assert_eq!(jobs.iter().map(|job| &*job.kind).collect::<Vec<_>>(), ["payout.paid", "order.paid", "order.paid"]);
    // The job's key is derived as it was, so the replay revives it rather than adding another.
    assert_eq!(engine.replay(&failed.source, &failed.id).await?, 1);
    assert_eq!(engine.jobs(&JobFilter::default()).await?.data[0].key, jobs[0].key);

    let ledger = engine.ledger(None);
    for rebuilt in [false, true] {
        let subscriptions = ledger.subscriptions(&ListFilter::default()).await?.data;
        assert_eq!(subscriptions.len(), 5);
        assert!(subscriptions.iter().all(|one| one.subject.as_ref() == Some(&one.provider) && one.products == ["pro"]));
        assert!(ledger.has("stripe", "pro").await? && ledger.has("order", "lifetime").await?);
        assert_eq!(ledger.entitlements("granted").await?["pro"].quantity, 3);
        assert_eq!(ledger.subject("refund").await?.orders[0].status, OrderStatus::Refunded);
        let seller = &ledger.accounts(&ListFilter::default()).await?.data[0];
        assert_eq!((seller.charges_enabled, seller.payouts.len(), seller.transfers.len()), (true, 1, 1));
        if !rebuilt {
            ledger.rebuild(|_, _| {}).await?;
        }
    }
    assert_eq!(engine.jobs(&JobFilter::default()).await?.data.len(), jobs.len(), "a notice was sent again");
    Ok(())
}
