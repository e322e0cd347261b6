//! A Stripe payment issues exactly one licence and one receipt.

use std::path::{Path, PathBuf};

use oncehook::providers::Stripe;
use oncehook::{Event, Task, Tx, Webhook};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};

const PRICE: (i64, &str) = (1900, "usd");

#[derive(Deserialize)]
struct Payment {
    id: String,
    amount_received: i64,
    currency: String,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    payment: String,
    licence: String,
}

/// Opens the app's database. oncehook keeps its own tables in the same file.
pub async fn database(path: &Path) -> anyhow::Result<SqlitePool> {
    let pool = SqlitePool::connect_with(SqliteConnectOptions::new().filename(path).create_if_missing(true)).await?;
    sqlx::query("create table if not exists licences (key text primary key, payment text not null)")
        .execute(&pool)
        .await?;
    Ok(pool)
}

/// The service to mount. Receipts are written to the folder `outbox`, which stands in for an email API.
pub fn webhook(secret: &str, pool: SqlitePool, outbox: PathBuf) -> anyhow::Result<Webhook<SqlitePool>> {
    Ok(Webhook::new(Stripe::new(secret)?, pool)
        .on("payment_intent.succeeded", issue_licence)
        .task("receipt", move |task: Task| send_receipt(task, outbox.clone())))
}

/// All of this commits once, or not at all.
async fn issue_licence(event: Event, mut tx: Tx<Sqlite>) -> anyhow::Result<()> {
    let payment: Payment = event.object()?;
    if event.account.is_some() || (payment.amount_received, &*payment.currency) != PRICE {
        return Ok(());
    }
    // Stripe can send two events, with different ids, for one payment.
    if !tx.settle(&format!("licence:{}", payment.id)).await? {
        return Ok(());
    }
    let licence = sqlx::query_scalar("insert into licences values (hex(randomblob(16)), $1) returning key")
        .bind(&payment.id)
        .fetch_one(&mut *tx)
        .await?;
    tx.after("receipt", &Receipt { payment: payment.id, licence }).await?;
    Ok(())
}

/// A task runs at least once. Its key stays the same, so a repeat overwrites the file; an email API would take it as
/// the idempotency key.
async fn send_receipt(task: Task, outbox: PathBuf) -> anyhow::Result<()> {
    let Receipt { payment, licence } = task.payload()?;
    tokio::fs::create_dir_all(&outbox).await?;
    tokio::fs::write(outbox.join(&task.key), format!("Thank you for payment {payment}. Your licence: {licence}\n"))
        .await?;
    Ok(())
}
