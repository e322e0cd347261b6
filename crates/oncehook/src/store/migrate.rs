use super::sql::{SELECT_META, Statement, decode};
use super::{Store, values};
use crate::error::{Error, Result};

const FORMAT: &str = "format";

impl Store {
    /// Brings the database to this program's format, once.
    pub(crate) async fn migrate(&self) -> Result<()> {
        if self.0.migrated.initialized() {
            return Ok(());
        }
        Box::pin(self.0.migrated.get_or_try_init(|| self.upgrade())).await.copied()
    }

    async fn upgrade(&self) -> Result<()> {
        let driver = &self.0.driver;
        let (installed, migrations) = (driver.installed_query(), driver.migrations());

        // Looking first spares every cold start the lock, and needs no right to create tables.
        if !driver.scan(Statement { text: installed, values: &[], width: None }).await?.is_empty() {
            let format = driver.scan(Statement { text: SELECT_META, values: &values![FORMAT], width: None }).await?;
            if pending(migrations, decode(format)?.pop())?.is_empty() {
                return Ok(());
            }
        } else if !self.0.may_create {
            let message = "oncehook has never used this database: check its URL, or start the server or app first";
            return Err(Error::Setup(message.into()));
        }

        self.transact(move |sql| async move {
            sql.lock().await?;
            let fresh = sql.query::<i64>(installed, &[]).await?.is_empty();
            let format = if fresh { None } else { sql.meta(FORMAT).await? };
            for script in pending(migrations, format)? {
                sql.transaction.script(script).await?;
            }
            sql.set_meta(FORMAT, &migrations.len().to_string()).await
        })
        .await
    }
}

fn pending(migrations: &'static [&'static str], format: Option<String>) -> Result<&'static [&'static str]> {
    let Some(format) = format else { return Ok(migrations) };
    format.parse().ok().and_then(|done: usize| migrations.get(done..)).ok_or_else(|| {
        Error::Setup(format!(
            "the database is in format {format}, and this oncehook reads formats up to {}: upgrade oncehook",
            migrations.len()
        ))
    })
}
