//! What the suites share.

mod app;
mod db;
mod rig;

use std::time::{Duration, Instant};

use oncehook::providers::Stripe;
use oncehook::testing::TestKit;
use oncehook::{Engine, EventRecord, JobFilter, JobRecord, Reply, Source};
use serde_json::{Value, json};

pub use self::app::{App, Delivery, SECRET};
pub use self::db::{Db, Sql};
pub use self::rig::{Effect, Rig, Setup, Way};

pub type Result<T = (), E = anyhow::Error> = std::result::Result<T, E>;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Makes a module of tests for each store. A case is `async fn(&Db)` for `sql` and `postgres`, and else `async fn(&Rig)`.
macro_rules! suite {
    (sql: $($cases:tt)*) => {
        suite!(@module on_sqlite, Db, Sql::Sqlite, [], $($cases)*);
        suite!(postgres: $($cases)*);
    };
    (postgres: $($cases:tt)*) => {
        suite!(@service on_postgres, Db, Sql::Postgres, $($cases)*);
        suite!(@service on_pgbouncer, Db, Sql::PgBouncer, $($cases)*);
    };
    (handlers: $($cases:tt)*) => {
        suite!(@module on_memory, Rig, Way::Memory, [], $($cases)*);
        suite!(@module on_custom, Rig, Way::Custom, [], $($cases)*);
        suite!(@service on_redis, Rig, Way::Redis, $($cases)*);
        suite!(@service on_upstash, Rig, Way::Upstash, $($cases)*);
        suite!(sql_handlers: $($cases)*);
    };
    (sql_handlers: $($cases:tt)*) => {
        suite!(@module on_sqlite, Rig, Way::Plain(Sql::Sqlite), [], $($cases)*);
        suite!(@service on_postgres, Rig, Way::Plain(Sql::Postgres), $($cases)*);
        suite!(@service on_pgbouncer, Rig, Way::Plain(Sql::PgBouncer), $($cases)*);
        suite!(transactions: $($cases)*);
    };
    (transactions: $($cases:tt)*) => {
        suite!(@module in_sqlite_transactions, Rig, Way::InTransaction(Sql::Sqlite), [], $($cases)*);
        suite!(postgres_transactions: $($cases)*);
    };
    (postgres_transactions: $($cases:tt)*) => {
        suite!(@service in_postgres_transactions, Rig, Way::InTransaction(Sql::Postgres), $($cases)*);
        suite!(@service in_pgbouncer_transactions, Rig, Way::InTransaction(Sql::PgBouncer), $($cases)*);
    };
    (@service $module:ident, $fixture:ident, $kind:expr, $($cases:tt)*) => {
        suite!(@module $module, $fixture, $kind, [#[ignore = "needs a service: run scripts/test"]], $($cases)*);
    };
    (@module $module:ident, $fixture:ident, $kind:expr, $attributes:tt, $($case:ident),+ $(,)?) => {
        mod $module {
            use $crate::support::*;
            $(suite!(@test $case, $fixture, $kind, $attributes);)+
        }
    };
    (@test $case:ident, $fixture:ident, $kind:expr, [$(#[$attribute:meta])?]) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $case() -> Result {
            #[cfg(unix)]
            $crate::processes::serve_if_asked().await?;
            let fixture = $fixture::new($kind).await?;
            tokio::time::timeout(3 * MINUTE, super::$case(&fixture)).await??;
            fixture.remove().await
        }
    };
}
pub(crate) use suite;

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

pub fn stripe() -> Source {
    Stripe::new("whsec_test").unwrap().into()
}

/// A live Stripe event.
pub fn event(id: &str, kind: &str) -> Value {
    json!({"id": id, "type": kind, "livemode": true, "data": {"object": {"id": "pi_1"}}})
}

/// `accepted`, `duplicate`, or an error's code.
pub fn word(reply: &Reply) -> String {
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    assert_eq!(reply.status == 200, body["error"].is_null(), "{reply:?}");
    body["status"].as_str().or(body["error"]["code"].as_str()).unwrap().into()
}

/// Waits for a condition, with a limit that a loaded machine does not reach.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < MINUTE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Short ways to look at a kit's store.
pub trait Look {
    fn log(&self) -> &Engine;

    async fn record(&self, source: &str, id: &str) -> EventRecord {
        self.log().event(source, id).await.unwrap().expect("the event is stored")
    }

    /// Oldest first.
    async fn owed(&self) -> Vec<JobRecord> {
        self.log().jobs(&JobFilter::default()).await.unwrap().data.into_iter().rev().collect()
    }

    /// Drains, and gives the numbers of successes and failures.
    async fn run_due(&self) -> (usize, usize);
}

impl Look for TestKit {
    fn log(&self) -> &Engine {
        self.engine().expect("a SQL store")
    }

    async fn run_due(&self) -> (usize, usize) {
        let drained = self.drain().await.unwrap();
        assert_eq!(drained.unfinished, 0);
        (drained.succeeded, drained.failed)
    }
}
