//! Lenient access to a payload. One pass lays its values out flat, borrowing their text; a field that is missing or
//! of an unexpected type then reads as nothing.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::key::is_id;
use crate::time::{self, SECOND};

/// Bounds the memory that reading takes. The largest billing events hold a few thousand values.
const MAX_VALUES: usize = 200_000;
/// Longer text, such as a status or an email address, is cut to this many characters.
const MAX_TEXT: usize = 320;
/// Sums of quantities up to this cannot overflow.
pub(crate) const MAX_QUANTITY: i64 = 1_000_000_000;

pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    /// With the number of values inside it, at any depth.
    Array(usize),
    Object(usize),
}

struct Node<'a> {
    key: Cow<'a, str>,
    value: Value<'a>,
}

pub(crate) struct Document<'a>(Vec<Node<'a>>);

impl<'a> Document<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|error| format!("the body is not UTF-8: {error}"))?;
        let mut nodes = Vec::with_capacity((bytes.len() / 20).min(1024));
        let mut parser = serde_json::Deserializer::from_str(text);
        Append { nodes: &mut nodes, key: Cow::Borrowed("") }
            .deserialize(&mut parser)
            .and_then(|()| parser.end())
            .map_err(|error| format!("the body cannot be read as JSON: {error}"))?;
        Ok(Self(nodes))
    }

    pub fn root(&self) -> Field<'_> {
        Field(&self.0)
    }
}

/// A value followed by everything inside it; empty for a missing one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Field<'a>(&'a [Node<'a>]);

impl<'a> Field<'a> {
    pub fn value(self) -> &'a Value<'a> {
        self.0.first().map_or(&Value::Null, |node| &node.value)
    }

    /// The name that its object gives it.
    pub fn key(self) -> &'a str {
        self.0.first().map_or("", |node| &node.key)
    }

    /// An array's items, or an object's values.
    pub fn children(self) -> impl Iterator<Item = Field<'a>> {
        let mut rest = self.0.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let inside = match rest.first()?.value {
                Value::Array(inside) | Value::Object(inside) => inside,
                _ => 0,
            };
            rest.split_off(..=inside).map(Field)
        })
    }

    pub fn get(self, key: &str) -> Self {
        self.children().find(|child| child.key() == key).unwrap_or_default()
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    pub fn is_null(self) -> bool {
        matches!(self.value(), Value::Null)
    }

    pub fn is_object(self) -> bool {
        matches!(self.value(), Value::Object(_))
    }

    pub fn is_true(self) -> bool {
        matches!(self.value(), Value::Bool(true))
    }

    /// Text to compare with; empty for anything else.
    pub fn str(self) -> &'a str {
        match self.value() {
            Value::Text(text) => text,
            _ => "",
        }
    }

    /// Text that is fit to store: bounded, and with no NUL, which Postgres refuses.
    pub fn text(self) -> Option<String> {
        let text = self.str();
        let end = text.char_indices().nth(MAX_TEXT).map_or(text.len(), |(end, _)| end);
        (end > 0).then(|| text[..end].replace('\0', "\u{fffd}"))
    }

    pub fn currency(self) -> String {
        self.text().unwrap_or_default().to_ascii_lowercase()
    }

    /// Text or a number that can be a key. It is never shortened, which could make two ids one.
    pub fn id(self) -> Option<String> {
        let id = match self.value() {
            Value::Text(text) => text.as_ref().to_owned(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            _ => return None,
        };
        is_id(&id).then_some(id)
    }

    /// The id in a field that may have been expanded to its object.
    pub fn reference(self) -> Option<String> {
        if self.is_object() { self.get("id").id() } else { self.id() }
    }

    /// A whole number, however it is written.
    pub fn integer(self) -> Option<i64> {
        match self.value() {
            Value::Integer(number) => Some(*number),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => Some(*number as i64),
            Value::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn amount(self) -> Option<i64> {
        self.integer().filter(|amount| *amount >= 0)
    }

    /// Nothing if it is absent, and 0 if it is not a count.
    pub fn quantity(self) -> Option<i64> {
        (!self.is_null()).then(|| self.integer().unwrap_or(0).clamp(0, MAX_QUANTITY))
    }

    /// A time written in seconds, as milliseconds.
    pub fn unix_seconds(self) -> Option<i64> {
        Some(time::bounded(self.integer()?.saturating_mul(SECOND)))
    }

    pub fn unix_millis(self) -> Option<i64> {
        self.integer().map(time::bounded)
    }

    /// An RFC 3339 time, as milliseconds.
    pub fn date(self) -> Option<i64> {
        self.date_micros().map(|micros| time::bounded(micros / 1000))
    }

    pub fn date_micros(self) -> Option<i64> {
        self.str().parse().ok().map(Timestamp::as_microsecond)
    }
}

/// Appends one value, and what is inside it, under `key`.
struct Append<'n, 'a> {
    nodes: &'n mut Vec<Node<'a>>,
    key: Cow<'a, str>,
}

impl<'n, 'a> Append<'n, 'a> {
    #[inline]
    fn push<E: de::Error>(self, value: Value<'a>) -> Result<&'n mut Vec<Node<'a>>, E> {
        if self.nodes.len() == MAX_VALUES {
            return Err(E::custom(format_args!("it holds over {MAX_VALUES} values")));
        }
        self.nodes.push(Node { key: self.key, value });
        Ok(self.nodes)
    }
}

impl<'a> DeserializeSeed<'a> for Append<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Append<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.push(Value::Null).map(drop)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.push(Value::Bool(value)).map(drop)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.push(Value::Integer(value)).map(drop)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.push(value.try_into().map_or_else(|_| Value::Text(value.to_string().into()), Value::Integer)).map(drop)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.push(Value::Float(value)).map(drop)
    }

    fn visit_borrowed_str<E: de::Error>(self, value: &'a str) -> Result<(), E> {
        self.push(Value::Text(value.into())).map(drop)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.push(Value::Text(value.to_owned().into())).map(drop)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        let nodes = self.push(Value::Null)?;
        let first = nodes.len();
        while items.next_element_seed(Append { nodes, key: Cow::Borrowed("") })?.is_some() {}
        nodes[first - 1].value = Value::Array(nodes.len() - first);
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let nodes = self.push(Value::Null)?;
        let first = nodes.len();
        while let Some(Name(key)) = entries.next_key()? {
            entries.next_value_seed(Append { nodes, key })?;
        }
        nodes[first - 1].value = Value::Object(nodes.len() - first);
        Ok(())
    }
}
