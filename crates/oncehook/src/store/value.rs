//! Parameters on their way to the database, and rows on their way back.

use std::borrow::Cow;

use bytes::Bytes;
use oncehook_core::Mode;

use crate::error::{Error, Result};

/// A parameter or a cell. A null keeps its type, which Postgres needs.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(Option<i64>),
    Text(Option<Cow<'static, str>>),
    Bytes(Option<Bytes>),
}

macro_rules! into_value {
    ($($from:ty => $variant:ident, $convert:expr;)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$from>> for Value {
            fn from(value: Option<$from>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

into_value! {
    i64 => Int, i64::from;
    bool => Int, i64::from;
    &str => Text, |text| text.to_owned().into();
    &String => Text, |text| text.clone().into();
    String => Text, Cow::Owned;
    Mode => Text, |mode| mode.as_str().into();
    Bytes => Bytes, Bytes::from;
    Vec<u8> => Bytes, Bytes::from;
}

/// An array of [`Value`]s.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::store::Value::from($value)),*] };
}
pub(crate) use values;

pub(super) type Rows = Vec<Vec<Value>>;
pub(crate) type Cells = std::vec::IntoIter<Value>;

/// Takes its columns from a row, in order: a cell, a tuple, or a struct made with [`row!`].
pub(crate) trait FromRow: Sized {
    fn take(cells: &mut Cells) -> Option<Self>;
}

macro_rules! from_cell {
    ($($to:ty { $($cell:pat => $convert:expr,)* })*) => {$(
        impl FromRow for Option<$to> {
            fn take(cells: &mut Cells) -> Option<Self> {
                match cells.next()? {
                    Value::Int(None) | Value::Text(None) | Value::Bytes(None) => Some(None),
                    $($cell => Some(Some($convert)),)*
                    _ => None,
                }
            }
        }

        impl FromRow for $to {
            fn take(cells: &mut Cells) -> Option<Self> {
                Option::take(&mut <Option<$to> as FromRow>::take(cells)?)
            }
        }
    )*};
}

// SQLite lets any column hold text or bytes. Taking one for the other leaves a damaged cell to its own row's reader.
from_cell! {
    i64 { Value::Int(Some(int)) => int, }
    bool { Value::Int(Some(int)) => int != 0, }
    Mode { Value::Text(Some(text)) => if text == Mode::Test.as_str() { Mode::Test } else { Mode::Live }, }
    String {
        Value::Text(Some(text)) => text.into_owned(),
        Value::Bytes(Some(bytes)) => String::from_utf8_lossy(&bytes).into(),
    }
    Vec<u8> {
        Value::Bytes(Some(bytes)) => bytes.into(),
        Value::Text(Some(text)) => text.into_owned().into(),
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
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        $vis struct $name { $($(#[$doc])* pub $field: $type),* }

        impl $crate::store::FromRow for $name {
            fn take(cells: &mut $crate::store::Cells) -> Option<Self> {
                Some(Self { $($field: $crate::store::FromRow::take(cells)?),* })
            }
        }
    };
}
pub(crate) use row;

pub(super) fn decode<R: FromRow>(rows: Rows) -> Result<Vec<R>> {
    let decoded = rows.into_iter().map(|row| R::take(&mut row.into_iter()));
    decoded.collect::<Option<_>>().ok_or_else(|| Error::data("a column holds a value of the wrong type"))
}
