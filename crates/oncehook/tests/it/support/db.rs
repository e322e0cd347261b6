//! A fresh database for one test, and a connection to it that does not go through the library.

use oncehook::Store;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_postgres::NoTls;

use super::{MINUTE, Result, variable};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Sql {
    Sqlite,
    Postgres,
    PgBouncer,
}

pub struct Db {
    pub sql: Sql,
    pub url: String,
    name: String,
    folder: tempfile::TempDir,
}

/// Statements name tables as SQLite does: `oncehook_events`.
pub enum Session {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

fn with_database(variable_name: &str, name: &str) -> Result<String> {
    let mut url = url::Url::parse(&variable(variable_name))?;
    url.set_path(name);
    Ok(url.into())
}

impl Db {
    pub async fn new(sql: Sql) -> Result<Self> {
        let (name, folder) = (format!("test_{:016x}", fastrand::u64(..)), tempfile::tempdir()?);
        let url = match sql {
            Sql::Sqlite => format!("sqlite://{}", folder.path().join(&name).display()),
            Sql::Postgres => with_database("TEST_POSTGRES_URL", &name)?,
            Sql::PgBouncer => with_database("TEST_PGBOUNCER_URL", &name)?,
        };
        if sql != Sql::Sqlite {
            Session::postgres(&variable("TEST_POSTGRES_URL"))
                .await?
                .execute(&format!("create database {name}"))
                .await?;
        }
        Ok(Self { sql, url, name, folder })
    }

    /// A failed test keeps its Postgres database.
    pub async fn remove(self) -> Result {
        if self.sql == Sql::Sqlite {
            return Ok(());
        }
        let server = Session::postgres(&variable("TEST_POSTGRES_URL")).await?;
        server.execute(&format!("drop database {} with (force)", self.name)).await
    }

    /// Each has its own connections and its own clock, as another instance would.
    pub fn store(&self) -> Store {
        Store::open(&self.url).unwrap()
    }

    pub fn pick<T>(&self, sqlite: T, postgres: T) -> T {
        if self.sql == Sql::Sqlite { sqlite } else { postgres }
    }

    pub async fn session(&self) -> Result<Session> {
        if self.sql != Sql::Sqlite {
            return Session::postgres(&with_database("TEST_POSTGRES_URL", &self.name)?).await;
        }
        let connection = rusqlite::Connection::open(self.folder.path().join(&self.name))?;
        connection.busy_timeout(MINUTE)?;
        Ok(Session::Sqlite(connection))
    }

    pub async fn execute(&self, text: &str) -> Result {
        self.session().await?.execute(text).await
    }

    pub async fn rows(&self, text: &str) -> Vec<Value> {
        self.session().await.unwrap().rows(text).await.unwrap()
    }

    /// `from` is a table, with any condition.
    pub async fn count(&self, from: &str) -> u64 {
        self.rows(&format!("select count(*) as n from {from}")).await[0]["n"].as_u64().unwrap()
    }
}

impl Session {
    async fn postgres(url: &str) -> Result<Self> {
        let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(socket);
        Ok(Self::Postgres(client))
    }

    pub async fn execute(&self, text: &str) -> Result {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(text)?),
            Self::Postgres(client) => Ok(client.batch_execute(&text.replace("oncehook_", "oncehook.")).await?),
        }
    }

    /// Each row as a JSON object.
    pub async fn rows(&self, text: &str) -> Result<Vec<Value>> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare(text)?;
                let names: Vec<String> = statement.column_names().map(Into::into).collect();
                let rows = statement.query_map([], |row| {
                    Ok(names.iter().enumerate().map(|(at, name)| (name, json(row.get_ref_unwrap(at)))).collect())
                });
                Ok(rows?.collect::<rusqlite::Result<_>>()?)
            }
            Self::Postgres(client) => {
                let text = format!("select row_to_json(r)::text from ({}) r", text.replace("oncehook_", "oncehook."));
                client.query(&text, &[]).await?.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
            }
        }
    }
}

fn json(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(int) => int.into(),
        ValueRef::Real(real) => real.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}
