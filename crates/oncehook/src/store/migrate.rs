//! Brings the database to this program's format, and reads its small settings.

use std::collections::HashMap;

use super::value::decode;
use super::{CLOCK_MARK, Statement, Store, each, sql, values};
use crate::error::{Error, Result};

const FORMAT_KEY: &str = "format";
/// For each format, a table that it added. A copy of the schema alone has the tables, but not the row that names their
/// format.
const FORMAT_TABLES: [&str; 2] = ["meta", "damage"];
const FORMAT: usize = FORMAT_TABLES.len();
/// A migration can lose a deadlock against the processes that are still running.
const TRIES: usize = 5;

type Meta = HashMap<String, String>;

impl Store {
    /// The values of some keys in `oncehook_meta`. As a process's first call, it checks the format in the same read.
    pub(crate) async fn meta(&self, keys: &[&str]) -> Result<Meta> {
        if !self.inner.migrated.initialized() {
            match self.meta_in_any_format(keys).await {
                Ok(meta) if meta.get(FORMAT_KEY) == Some(&FORMAT.to_string()) => {
                    _ = self.inner.migrated.set(());
                    return Ok(meta);
                }
                Err(error @ Error::Unavailable(_)) => return Err(error),
                _ => {}
            }
        }
        Ok(self.read(Statement::meta(keys)).await?.into_iter().collect())
    }

    async fn meta_in_any_format(&self, keys: &[&str]) -> Result<Meta> {
        let rows = self.inner.driver.read(Statement::meta(&[keys, &[FORMAT_KEY]].concat()), false).await?;
        Ok(decode(rows)?.into_iter().collect())
    }

    /// It runs once, and to its end even if the request that began it has been answered.
    pub(super) async fn migrate(&self) -> Result<()> {
        if self.inner.migrated.initialized() {
            return Ok(());
        }
        let store = self.clone();
        self.spawn(Box::pin(async move { store.inner.migrated.get_or_try_init(|| store.upgrade()).await.copied() }))
            .await
    }

    async fn upgrade(&self) -> Result<()> {
        let (mut format, mut tries) = (self.format().await?, 1);
        if format == 0 && !self.inner.may_create {
            let message = "oncehook has never used this database: check its URL, or start the server or app first";
            return Err(Error::Setup(message.into()));
        }
        while format < FORMAT {
            let Err(error) = self.inner.driver.migrate(format + 1).await else {
                format += 1;
                continue;
            };
            // It also fails if another process has just done it.
            match self.format().await? {
                found if found > format => format = found,
                _ if error.is_conflict() && tries < TRIES => tries += 1,
                _ => return Err(error),
            }
        }
        Ok(())
    }

    async fn format(&self) -> Result<usize> {
        let driver = &self.inner.driver;
        let tables: Vec<String> = decode(driver.read(sql!(driver.tables_query()), false).await?)?;
        let found = FORMAT_TABLES.iter().take_while(|table| tables.iter().any(|name| name == *table)).count();
        if found == 0 {
            return Ok(0);
        }
        match self.meta_in_any_format(&[]).await?.get(FORMAT_KEY) {
            Some(stated) => stated.parse().ok().filter(|stated| *stated <= FORMAT).ok_or_else(|| {
                Error::Setup(format!(
                    "the database is in format {stated}, and this oncehook reads formats up to {FORMAT}: upgrade oncehook"
                ))
            }),
            None if found == FORMAT => {
                let rows = [values![FORMAT_KEY, FORMAT.to_string()], values![CLOCK_MARK, "0"]];
                let insert = each("insert into oncehook_meta @rows on conflict do nothing", rows);
                driver.session().await?.commit(vec![insert]).await.map(|_| found)
            }
            None => Ok(found),
        }
    }
}

impl Statement {
    /// Gives those of the keys that `oncehook_meta` has, with their values.
    pub(crate) fn meta(keys: &[&str]) -> Self {
        each("select key, value from oncehook_meta where key @in", keys.iter().map(|key| values![*key]))
    }
}

/// The end of every migration.
pub(super) fn record_format(format: usize) -> String {
    format!(
        "insert into oncehook_meta values ('{FORMAT_KEY}', '{format}') on conflict (key) do update set value = excluded.value"
    )
}
