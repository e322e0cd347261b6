//! Runs the shared dialect on Postgres.

use std::borrow::Cow;

use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use crate::error::Result;
use crate::store::sql::expand;
use crate::store::{Rows, Statement, Value};

type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

/// An unnamed statement, which takes one round trip.
pub(super) async fn run(client: &Client, statement: &Statement) -> Result<Rows> {
    let parameters: Vec<_> = match statement.width {
        None => statement.values.iter().map(scalar).collect(),
        Some(width) => (0..width).map(|column| array(&statement.values[column..], width)).collect(),
    };
    let rows: Vec<_> = client.query_typed_raw(&translate(statement)?, parameters).await?.try_collect().await?;
    rows.iter().map(|row| (0..row.len()).map(|column| Ok(cell(row, column)?)).collect()).collect()
}

fn translate(statement: &Statement) -> Result<String> {
    // In a `from`, `unnest` would copy each array to a temporary table first.
    let rows = || {
        let columns = (1..=statement.width.unwrap_or(0)).map(|column| format!("unnest(${column}) column{column}"));
        format!("select {}", columns.collect::<Vec<_>>().join(","))
    };
    expand(&statement.text.replace("oncehook_", "oncehook.").replace('?', "$"), |mark| {
        Some(match mark {
            "rows" => rows(),
            "in" if statement.width == Some(1) => "= any($1)".into(),
            "in" => format!("in ({})", rows()),
            "table" => format!("({}) r", rows()),
            "skip_locked" => "for update skip locked".into(),
            "json" => "::json".into(),
            "now" => "oncehook.now_ms()".into(),
            _ => return None,
        })
    })
}

fn scalar(value: &Value) -> Parameter<'_> {
    match value {
        Value::Int(_) => (Box::new(int(value)), Type::INT8),
        // No key holds NUL, so a look-up with it must find nothing, not a key with U+FFFD in its place.
        Value::Text(Some(text)) if text.contains('\0') => (Box::new(crate::random::hex::<16>()), Type::TEXT),
        Value::Text(_) => (Box::new(text(value)), Type::TEXT),
        Value::Bytes(_) => (Box::new(bytes(value)), Type::BYTEA),
    }
}

/// The column that starts at `values[0]`.
fn array(values: &[Value], width: usize) -> Parameter<'_> {
    let column = values.iter().step_by(width);
    match values[0] {
        Value::Int(_) => (Box::new(column.map(int).collect::<Vec<_>>()), Type::INT8_ARRAY),
        Value::Text(_) => (Box::new(column.map(text).collect::<Vec<_>>()), Type::TEXT_ARRAY),
        Value::Bytes(_) => (Box::new(column.map(bytes).collect::<Vec<_>>()), Type::BYTEA_ARRAY),
    }
}

fn int(value: &Value) -> Option<i64> {
    if let Value::Int(int) = value { *int } else { None }
}

/// Postgres cannot hold NUL in text. Keys are free of it by now; this is for error messages.
fn text(value: &Value) -> Option<Cow<'_, str>> {
    let Value::Text(Some(text)) = value else { return None };
    Some(if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { Cow::Borrowed(text) })
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::Bytes(bytes) = value { bytes.as_deref() } else { None }
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[column].type_() {
        Type::VOID => Value::Int(None),
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.into(),
        Type::INT2 => row.try_get::<_, Option<i16>>(column)?.map(i64::from).into(),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(i64::from).into(),
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.into(),
        _ => row.try_get::<_, Option<String>>(column)?.into(),
    })
}
