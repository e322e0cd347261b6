use std::time::Duration;

use anyhow::Result;
use oncehook::testing::TestKit;
use serde_json::{Value, json};
use sqlx::SqlitePool;
use tempfile::TempDir;

struct Shop {
    stripe: TestKit,
    pool: SqlitePool,
    folder: TempDir,
}

impl Shop {
    async fn open(folder: TempDir) -> Result<Self> {
        let pool = licences::database(&folder.path().join("test.db")).await?;
        let stripe = TestKit::new(licences::webhook("whsec_test", pool.clone(), folder.path().join("outbox"))?)?;
        Ok(Self { stripe, pool, folder })
    }

    /// Runs what is due, and counts licences and receipts.
    async fn issued(&self) -> Result<(i64, usize)> {
        self.stripe.drain().await?;
        let licences = sqlx::query_scalar("select count(*) from licences").fetch_one(&self.pool).await?;
        Ok((licences, self.folder.path().join("outbox").read_dir().map_or(0, Iterator::count)))
    }
}

fn paid(event: &str, payment: &str, amount: i64) -> Value {
    let object = json!({"id": payment, "amount_received": amount, "currency": "usd"});
    json!({"id": event, "type": "payment_intent.succeeded", "livemode": true, "data": {"object": object}})
}

#[tokio::test]
async fn twenty_copies_at_once_issue_one_licence() -> Result<()> {
    let shop = Shop::open(TempDir::new()?).await?;
    shop.stripe.send_at_once(paid("evt_1", "pi_1", 1900), 20).await;
    assert_eq!(shop.issued().await?, (1, 1));
    Ok(())
}

#[tokio::test]
async fn each_payment_counts_once_in_any_order() -> Result<()> {
    let shop = Shop::open(TempDir::new()?).await?;
    let events = [paid("evt_1", "pi_1", 1900), paid("evt_2", "pi_1", 1900), paid("evt_3", "pi_2", 1900)];
    let replies = shop.stripe.send_shuffled(events, 3, 42).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert_eq!(shop.issued().await?, (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_wrong_amount_issues_nothing() -> Result<()> {
    let shop = Shop::open(TempDir::new()?).await?;
    assert_eq!(shop.stripe.send(paid("evt_1", "pi_1", 19)).await.status, 200);
    assert_eq!(shop.issued().await?, (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_receipt_outlasts_an_outage_and_a_restart() -> Result<()> {
    let shop = Shop::open(TempDir::new()?).await?;
    let in_the_way = shop.folder.path().join("outbox");
    std::fs::write(&in_the_way, "")?;
    assert_eq!(shop.stripe.send(paid("evt_1", "pi_1", 1900)).await.status, 200);
    assert_eq!(shop.issued().await?, (1, 0));

    std::fs::remove_file(in_the_way)?;
    let shop = Shop::open(shop.folder).await?;
    shop.stripe.advance(Duration::from_secs(60));
    assert_eq!(shop.issued().await?, (1, 1));
    Ok(())
}
