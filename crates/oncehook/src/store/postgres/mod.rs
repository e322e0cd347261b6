//! Postgres. Nothing outlives a transaction (no named statement, session setting, session lock or `LISTEN`), so a
//! transaction-mode pooler needs no setting.

mod pool;
mod query;
mod session;
mod tls;
pub(super) mod url;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_postgres::error::SqlState;

use self::pool::Pool;
use super::migrate::record_format;
use super::{Driver, Rows, Session, Skew, Statement, TIME_LIMIT, Traits, within};
use crate::error::{Error, Obstacle, Result, describe};

const CONNECTIONS: usize = 10;
const MIGRATIONS: [&str; 2] = [include_str!("1.sql"), include_str!("2.sql")];

/// The lock's key is "migrates" in ASCII. A migration may take long, but must not queue for long behind the app's
/// queries, since everything else would then queue behind it.
const BEGIN_MIGRATION: &str = "begin; set local statement_timeout = 0;
    select pg_advisory_xact_lock(7883946363647714675); set local lock_timeout = '5s'";

pub(super) struct Postgres {
    pool: Arc<Pool>,
    /// Fewer than the connections, so that slow reads never hold up receiving.
    readers: Semaphore,
    skew: Arc<Skew>,
    sleeps: bool,
    role: String,
}

impl Postgres {
    /// `address` is the URL after its scheme.
    pub fn new(address: &str, runtime: Handle, skew: Arc<Skew>) -> Result<Self> {
        let server = url::Server::parse(address)?;
        let (size, sleeps) = (server.connection_limit.unwrap_or(CONNECTIONS).min(CONNECTIONS), server.sleeps);
        let role = server.config.get_user().unwrap_or("ROLE").into();
        let readers = Semaphore::new((size * 3).div_ceil(5));
        Ok(Self { pool: Pool::new(server, size, runtime), readers, skew, sleeps, role })
    }
}

impl Driver for Postgres {
    fn traits(&self) -> Traits {
        // One batch is folded while the other is on its way.
        Traits { batches_at_once: 2, look_every: Duration::from_secs(1), sleeps: Some(self.sleeps) }
    }

    fn read(&self, statement: Statement, _slow: bool) -> BoxFuture<'_, Result<Rows>> {
        Box::pin(within(TIME_LIMIT, async move {
            let _turn = self.readers.acquire().await;
            loop {
                let mut client = self.pool.get().await?;
                let rows = query::run(&client, &statement).await;
                if !client.was_lost_while_idle(&rows) {
                    client.reusable = rows.is_ok();
                    return rows;
                }
            }
        }))
    }

    fn session(&self) -> BoxFuture<'_, Result<Box<dyn Session>>> {
        Box::pin(async { Ok(Box::new(session::Writer::new(self.pool.clone(), self.skew.clone())) as _) })
    }

    fn tables_query(&self) -> &'static str {
        "select tablename::text from pg_catalog.pg_tables where schemaname = 'oncehook'"
    }

    /// It is one message, so that a process that is frozen meanwhile holds nothing.
    fn migrate(&self, format: usize) -> BoxFuture<'_, Result<()>> {
        let record = record_format(format).replace("oncehook_", "oncehook.");
        let script = format!("{BEGIN_MIGRATION}; {}; {record}; commit", MIGRATIONS[format - 1]);
        Box::pin(async move {
            let mut client = self.pool.get().await?;
            match client.batch_execute(&script).await {
                Ok(()) => {
                    client.reusable = true;
                    Ok(())
                }
                Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    // Behind Supabase's pooler the user is `role.project`.
                    let (cause, role) = (describe(&error), self.role.split('.').next().unwrap_or_default());
                    Err(Error::Setup(match format {
                        1 => format!(
                            "Postgres refused ({cause}): as an administrator, run `create schema oncehook authorization \"{role}\"`"
                        ),
                        _ => format!(
                            "Postgres refused the upgrade ({cause}): start once with the role that owns the schema"
                        ),
                    }))
                }
                Err(error) => Err(error.into()),
            }
        })
    }

    fn disconnect(&self) {
        self.pool.close_idle();
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let obstacle = match error.code().map_or("", SqlState::code) {
            // A failed guard, a deadlock, or a row that another instance inserted first.
            "40001" | "40P01" | "23505" => Obstacle::Conflict,
            "25006" => Obstacle::ReadOnly,
            "53300" => Obstacle::Crowded,
            // No such table or schema.
            "42P01" | "3F000" => return super::vanished(),
            // No such database, a missing right, or a wrong password.
            "3D000" | "42501" | "28000" | "28P01" => {
                return Self::Setup(format!(
                    "Postgres refused ({}): check the database URL and its role",
                    describe(&error)
                ));
            }
            // A bad value, constraint, statement or size, or a trigger's refusal. Trying again would not help.
            code if ["22", "23", "42", "54", "P0"].iter().any(|class| code.starts_with(class)) => {
                return Self::data(error);
            }
            _ => return Self::unavailable(error),
        };
        Self::unavailable(obstacle(Arc::new(error)))
    }
}
