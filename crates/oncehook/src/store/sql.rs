//! One dialect of SQL for both databases, and the values that travel with it.
//!
//! Statements are written for SQLite: tables are `oncehook_name` and parameters `?1`. A statement that is run for many
//! rows at once has no `?`, and names its rows with one of three marks. SQLite runs it once a row, which costs no
//! round trip there; Postgres runs it once, over arrays.
//!
//! | Mark | Stands for |
//! |---|---|
//! | `{rows}` | the rows of an `insert` |
//! | `{in}` | "is one of the rows", after a column or a list of columns |
//! | `{table}` | a table `r` with `column1`, `column2`, … |
//! | `{skip locked}` | on Postgres, locks the selected rows and passes over those that others hold |
//! | `{json}` | lets the text column before it be read with `->>` |

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use oncehook_core::Mode;

use crate::error::{Error, Result};

/// A parameter or a cell. A null keeps its type, which Postgres needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
}

macro_rules! into_value {
    ($($from:ty => $variant:ident, $convert:expr;)*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(Some($convert(value)))
            }
        }

        impl<'a> From<Option<$from>> for Value<'a> {
            fn from(value: Option<$from>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

into_value! {
    i64 => Int, i64::from;
    bool => Int, i64::from;
    &'a str => Text, Cow::Borrowed;
    &'a String => Text, Cow::from;
    String => Text, Cow::Owned;
    Mode => Text, |mode: Mode| Cow::Borrowed(mode.as_str());
    &'a [u8] => Bytes, Cow::Borrowed;
}

/// An array of [`Value`]s.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::store::Value::from($value)),*] };
}
pub(crate) use values;

pub(crate) type Row = Vec<Value<'static>>;

pub(crate) trait FromCell: Sized {
    fn from_cell(cell: Value<'static>) -> Option<Self>;
}

macro_rules! from_cell {
    ($($to:ty: $variant:ident($value:ident) => $convert:expr;)*) => {$(
        impl FromCell for $to {
            fn from_cell(cell: Value<'static>) -> Option<Self> {
                if let Value::$variant(Some($value)) = cell { Some($convert) } else { None }
            }
        }
    )*};
}

from_cell! {
    i64: Int(value) => value;
    bool: Int(value) => value != 0;
    String: Text(value) => value.into_owned();
    Mode: Text(value) => if value == Mode::Live.as_str() { Mode::Live } else { Mode::Test };
    Vec<u8>: Bytes(value) => value.into_owned();
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Value<'static>) -> Option<Self> {
        match cell {
            Value::Int(None) | Value::Text(None) | Value::Bytes(None) => Some(None),
            cell => T::from_cell(cell).map(Some),
        }
    }
}

pub(crate) type Cells = std::vec::IntoIter<Value<'static>>;

/// Takes its columns from a row, in order: a cell, a tuple, or a struct made with [`row!`].
pub(crate) trait FromRow: Sized {
    fn take(cells: &mut Cells) -> Option<Self>;
}

impl<T: FromCell> FromRow for T {
    fn take(cells: &mut Cells) -> Option<Self> {
        T::from_cell(cells.next()?)
    }
}

macro_rules! tuples {
    ($($($name:ident)+;)*) => {$(
        impl<$($name: FromRow),+> FromRow for ($($name,)+) {
            fn take(cells: &mut Cells) -> Option<Self> {
                Some(($($name::take(cells)?,)+))
            }
        }
    )*};
}

tuples! { A B; A B C; A B C D; A B C D E; A B C D E F; }

/// Declares a struct whose fields are a query's columns, in order.
macro_rules! row {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        $vis struct $name { $(pub $field: $type),* }

        impl $crate::store::FromRow for $name {
            fn take(cells: &mut $crate::store::Cells) -> Option<Self> {
                Some(Self { $($field: $crate::store::FromRow::take(cells)?),* })
            }
        }
    };
}
pub(crate) use row;

pub(super) fn decode<R: FromRow>(rows: Vec<Row>) -> Result<Vec<R>> {
    let decoded = rows.into_iter().map(|row| R::take(&mut row.into_iter()));
    decoded.collect::<Option<_>>().ok_or_else(|| Error::data("a column holds a value of the wrong type"))
}

#[derive(Clone, Copy)]
pub(super) struct Statement<'a> {
    pub text: &'a str,
    pub values: &'a [Value<'a>],
    /// For a statement over many rows, how many of `values` make one.
    pub width: Option<usize>,
}

impl Statement<'static> {
    #[cfg(feature = "postgres")]
    pub fn plain(text: &'static str) -> Self {
        Self { text, values: &[], width: None }
    }
}

/// A statement that another task can hold.
pub(super) struct OwnedStatement(String, Vec<Value<'static>>, Option<usize>);

impl OwnedStatement {
    pub fn new(Statement { text, values, width }: Statement<'_>) -> Self {
        let owned = |value: &Value<'_>| match value {
            Value::Int(int) => Value::Int(*int),
            Value::Text(text) => Value::Text(text.as_deref().map(|text| text.to_owned().into())),
            Value::Bytes(bytes) => Value::Bytes(bytes.as_deref().map(|bytes| bytes.to_vec().into())),
        };
        Self(text.into(), values.iter().map(owned).collect(), width)
    }

    pub fn get(&self) -> Statement<'_> {
        Statement { text: &self.0, values: &self.1, width: self.2 }
    }
}

/// An open write transaction. Dropping it rolls back.
pub(super) trait Transaction: Send + Sync {
    /// The database's clock when it began.
    fn began_ms(&self) -> i64;
    fn run<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<Row>>>;
    /// Runs a statement whose rows nobody wants. Its error may come from a later call instead, the commit at the latest.
    fn execute<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.run(statement).await.map(drop) })
    }
    fn insert_new<'a>(&'a self, statement: Statement<'a>, key: [&'a str; 2])
    -> BoxFuture<'a, Result<Vec<Option<i64>>>>;
    /// Runs statements in the database's own dialect.
    fn script<'a>(&'a self, text: &'a str) -> BoxFuture<'a, Result<()>>;
    fn lock(&self) -> BoxFuture<'_, Result<()>>;
    fn commit(&self) -> BoxFuture<'_, Result<()>>;
}

/// A write transaction. On Postgres, calls that return nothing do not wait for an answer, and calls that are joined
/// travel together. All run in the order written.
#[derive(Clone)]
pub(crate) struct Sql {
    pub(super) transaction: Arc<dyn Transaction>,
    /// The database's clock, so that instances with different clocks agree on leases.
    pub now_ms: i64,
}

impl Sql {
    pub async fn query<R: FromRow>(&self, text: &str, values: &[Value<'_>]) -> Result<Vec<R>> {
        decode(self.transaction.run(Statement { text, values, width: None }).await?)
    }

    pub async fn execute(&self, text: &str, values: &[Value<'_>]) -> Result<()> {
        self.transaction.execute(Statement { text, values, width: None }).await
    }

    /// Runs a query for many rows. They must be distinct, or the two databases answer differently.
    pub async fn query_each<R: FromRow, const N: usize>(&self, text: &str, rows: &[[Value<'_>; N]]) -> Result<Vec<R>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        decode(self.transaction.run(Statement { text, values: rows.as_flattened(), width: Some(N) }).await?)
    }

    pub async fn execute_each<const N: usize>(&self, text: &str, rows: &[[Value<'_>; N]]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.transaction.execute(Statement { text, values: rows.as_flattened(), width: Some(N) }).await
    }

    /// Runs an `insert`, and gives each row's new `seq`, or `None` where a conflict left it out.
    /// `key` names the first two columns, which tell the rows apart.
    pub async fn insert_new<const N: usize>(
        &self,
        text: &str,
        key: [&str; 2],
        rows: &[[Value<'_>; N]],
    ) -> Result<Vec<Option<i64>>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        self.transaction.insert_new(Statement { text, values: rows.as_flattened(), width: Some(N) }, key).await
    }

    /// Takes the one lock over the ledger, the order of notices and the schema, until the transaction ends.
    pub async fn lock(&self) -> Result<()> {
        self.transaction.lock().await
    }

    pub async fn meta(&self, key: &str) -> Result<Option<String>> {
        Ok(self.query(SELECT_META, &values![key]).await?.pop())
    }

    pub async fn set_meta(&self, key: &str, value: &str) -> Result<()> {
        let text = "insert into oncehook_meta values (?1, ?2) on conflict (key) do update set value = excluded.value";
        self.execute(text, &values![key, value]).await
    }
}

pub(super) const SELECT_META: &str = "select value from oncehook_meta where key = ?1";

/// Replaces each `{mark}` in a statement.
pub(super) fn expand(text: &str, meaning: impl Fn(&str) -> String) -> String {
    let mut expanded = String::with_capacity(text.len() + 64);
    for (index, part) in text.split(['{', '}']).enumerate() {
        if index % 2 == 0 { expanded += part } else { expanded += &meaning(part) }
    }
    expanded
}
