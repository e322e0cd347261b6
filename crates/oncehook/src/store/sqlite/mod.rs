//! SQLite: one connection that writes, on the store's thread, and a few that read.

mod checkpoint;
mod connect;
#[cfg(feature = "ledger")]
mod old_copies;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, params_from_iter};
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

use super::sql::{OwnedStatement, Row, Statement, Transaction};
use super::{Driver, TIME_LIMIT, Value, within};
use crate::error::{Error, Result};

/// Whose file it is. In the app's, the views' short names are left free for its own tables.
pub(super) enum File {
    Own,
    #[cfg_attr(not(feature = "sqlx-sqlite"), expect(dead_code))]
    Apps,
}

pub(super) struct Sqlite {
    file: File,
    readers: Arc<Readers>,
    writer: Arc<tokio::sync::Mutex<Option<Connection>>>,
    /// Handlers queue here first, so that receiving waits for one of them at most.
    #[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
    handlers: Arc<tokio::sync::Mutex<()>>,
    runtime: Handle,
}

struct Readers {
    path: PathBuf,
    may_create: bool,
    /// No more than the threads that read at once.
    idle: Mutex<Vec<Connection>>,
}

impl Sqlite {
    pub fn new(path: &Path, may_create: bool, file: File, runtime: Handle) -> Result<Self> {
        Ok(Self {
            file,
            readers: Arc::new(Readers { path: connect::check_path(path)?, may_create, idle: Mutex::default() }),
            writer: Arc::default(),
            #[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
            handlers: Arc::default(),
            runtime,
        })
    }
}

impl Readers {
    fn run(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| connect::reader(&self.path, self.may_create), Ok)?;
        let rows = run(&connection, statement)?;
        self.idle.lock().push(connection);
        Ok(rows)
    }
}

impl Driver for Sqlite {
    fn begin(&self) -> BoxFuture<'_, Result<Arc<dyn Transaction>>> {
        Box::pin(async {
            let mut turn = self.writer.clone().lock_owned().await;
            if turn.is_none() {
                *turn = Some(connect::writer(&self.readers.path, self.runtime.clone())?);
            }
            let writing = Writing { turn: Mutex::new(turn) };
            writing.with(|connection| connection.prepare_cached("begin immediate")?.execute([]))?;
            Ok(Arc::new(writing) as _)
        })
    }

    fn read<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        ready(self.readers.run(statement)).boxed()
    }

    fn scan<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        let (readers, statement) = (self.readers.clone(), OwnedStatement::new(statement));
        let task = self.runtime.spawn_blocking(move || readers.run(statement.get()));
        within(TIME_LIMIT, async { task.await.map_err(Error::unavailable)? }).boxed()
    }

    #[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
    fn make_way(&self) -> BoxFuture<'_, Box<dyn Send + Sync>> {
        Box::pin(async {
            let first_in_line = self.handlers.clone().lock_owned().await;
            Box::new((Mutex::new(self.writer.clone().lock_owned().await), first_in_line)) as _
        })
    }

    #[cfg(feature = "ledger")]
    fn drop_old_copies(&self) -> BoxFuture<'_, Result<super::OldCopies>> {
        Box::pin(self.scrub())
    }

    fn installed_query(&self) -> &'static str {
        "select 1 from sqlite_schema where name = 'oncehook_meta'"
    }

    fn migrations(&self) -> &'static [&'static str] {
        match self.file {
            File::Own => &[concat!(include_str!("1.sql"), include_str!("1-short-names.sql"))],
            File::Apps => &[include_str!("1.sql")],
        }
    }
}

struct Writing {
    turn: Mutex<OwnedMutexGuard<Option<Connection>>>,
}

impl Writing {
    fn with<T>(&self, call: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        Ok(call(self.turn.lock().as_ref().expect("`begin` opened the connection"))?)
    }
}

impl Transaction for Writing {
    fn began_ms(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }

    fn run<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>> {
        ready(self.with(|connection| run(connection, statement))).boxed()
    }

    fn insert_new<'a>(&'a self, statement: Statement<'a>, _: [&'a str; 2]) -> BoxFuture<'a, Result<Vec<Option<i64>>>> {
        let inserted = self.with(|connection| {
            let mut insert = connection.prepare_cached(&translate(statement))?;
            let seq = |changed: usize| (changed > 0).then(|| connection.last_insert_rowid());
            runs(statement).map(|row| insert.execute(params_from_iter(row)).map(seq)).collect()
        });
        ready(inserted).boxed()
    }

    fn script<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<()>> {
        ready(self.with(|connection| connection.execute_batch(text))).boxed()
    }

    /// `begin immediate` has taken it.
    fn lock(&self) -> BoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed()
    }

    fn commit(&self) -> BoxFuture<'_, Result<()>> {
        ready(self.with(|connection| connection.prepare_cached("commit")?.execute([]).map(drop))).boxed()
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        // Closing the connection rolls back too.
        self.turn.get_mut().take_if(|open| !open.is_autocommit() && open.execute_batch("rollback").is_err());
    }
}

fn run(connection: &Connection, statement: Statement<'_>) -> rusqlite::Result<Vec<Row>> {
    let mut prepared = connection.prepare_cached(&translate(statement))?;
    // As on Postgres, a statement need not use all the values that it is given.
    let (parameters, columns) = (prepared.parameter_count(), prepared.column_count());
    let mut found = Vec::new();
    for values in runs(statement) {
        let mut rows = prepared.query(params_from_iter(values.iter().take(parameters)))?;
        while let Some(row) = rows.next()? {
            found.push((0..columns).map(|column| cell(row.get_ref_unwrap(column))).collect());
        }
    }
    Ok(found)
}

/// The parameters of each time that the statement runs.
fn runs<'a>(statement: Statement<'a>) -> impl Iterator<Item = &'a [Value<'a>]> {
    let Statement { values, width, .. } = statement;
    let (times, width) = width.map_or((1, values.len()), |width| (values.len() / width, width));
    (0..times).map(move |time| &values[time * width..][..width])
}

fn translate(statement: Statement<'_>) -> std::borrow::Cow<'_, str> {
    if !statement.text.contains('{') {
        return statement.text.into();
    }
    let row = format!("({})", vec!["?"; statement.width.unwrap_or(0)].join(","));
    super::sql::expand(statement.text, |mark| match mark {
        "rows" => format!("values {row}"),
        "in" => format!("= {row}"),
        "table" => format!("(values {row}) r"),
        _ => String::new(),
    })
    .into()
}

fn value_ref<'a>(value: &'a Value<'_>) -> ValueRef<'a> {
    match value {
        Value::Int(Some(int)) => ValueRef::Integer(*int),
        Value::Text(Some(text)) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(Some(bytes)) => ValueRef::Blob(bytes),
        _ => ValueRef::Null,
    }
}

fn cell(value: ValueRef<'_>) -> Value<'static> {
    match value {
        ValueRef::Null => Value::Int(None),
        ValueRef::Integer(int) => int.into(),
        ValueRef::Real(real) => (real as i64).into(),
        ValueRef::Text(text) =>
        // Text that is not UTF-8 becomes a value of the wrong type, which decoding refuses.
        {
            String::from_utf8(text.into()).map_or_else(|bad| Value::Bytes(Some(bad.into_bytes().into())), Into::into)
        }
        ValueRef::Blob(bytes) => Value::Bytes(Some(bytes.to_vec().into())),
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(value_ref(self)))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch) => Self::data(error),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                Self::Setup(format!("the SQLite file is damaged or is not a database ({error}): restore a backup"))
            }
            _ => Self::unavailable(error),
        }
    }
}
