//! A body with an index of all its values, for a reader that wants many of them.

use std::borrow::Cow;

use serde::de::{Deserializer, Visitor};

use super::{Json, split_key, split_value, string_length};

/// Bounds the memory that an index takes. The largest billing events hold a few thousand values.
const MAX_VALUES: usize = 200_000;
/// Bounds the recursion. A container below this depth is skipped, and reads as [`Value::Other`].
const MAX_DEPTH: usize = 128;

/// A body whose values have all been found, in one pass. They borrow their text from it.
#[derive(Debug)]
pub struct Document<'a>(Vec<Entry<'a>>);

/// Why a body cannot be indexed. What is inside its strings and numbers is never a reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentError {
    /// Its brackets, quotes, colons and commas are not those of one JSON value.
    #[error("the body cannot be read as JSON")]
    Malformed,
    /// It holds more than 200,000 values.
    #[error("the body holds over {MAX_VALUES} values")]
    TooManyValues,
}

#[derive(Debug)]
struct Entry<'a> {
    key: Cow<'a, [u8]>,
    token: Token<'a>,
}

#[derive(Debug)]
enum Token<'a> {
    /// As it is written: a number, `true`, `false`, `null`, or something that cannot be read.
    Bare(&'a [u8]),
    Text(Cow<'a, [u8]>),
    /// With the number of values inside it, at any depth. They are the entries that follow.
    Array(usize),
    Object(usize),
}

/// One value of a [`Document`], or a missing one, which reads as null.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node<'a>(&'a [Entry<'a>]);

/// What a [`Node`] holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// `null`, or a missing value.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number with no fraction or exponent, within the range of an `i64`.
    Integer(i64),
    /// Such a number that only a `u64` holds.
    Unsigned(u64),
    /// Any other number.
    Float(f64),
    /// A string, unescaped. It is UTF-8 unless the sender's was not, as with half an emoji.
    Text(&'a [u8]),
    /// See [`Node::children`].
    Array,
    /// See [`Node::get`].
    Object,
    /// Something that cannot be read, such as `NaN`, `1e999` or a string with an unknown escape.
    Other,
}

impl<'a> Document<'a> {
    /// Indexes a whole body.
    pub fn parse(body: &'a [u8]) -> Result<Self, DocumentError> {
        let mut document = Self(Vec::with_capacity((body.len() / 20).min(1024)));
        match document.add(Cow::Borrowed(&[]), Json::new(body).bytes(), 0) {
            Some([]) => Ok(document),
            _ if document.0.len() == MAX_VALUES => Err(DocumentError::TooManyValues),
            _ => Err(DocumentError::Malformed),
        }
    }

    /// The outermost value.
    pub fn root(&self) -> Node<'_> {
        Node(&self.0)
    }

    /// Adds the value at the start of `bytes`, with all that is inside it. Returns what follows it, less any space.
    #[inline(always)]
    fn add(&mut self, key: Cow<'a, [u8]>, bytes: &'a [u8], depth: usize) -> Option<&'a [u8]> {
        if self.0.len() == MAX_VALUES {
            return None;
        }
        let (token, rest) = match bytes.first()? {
            b'{' | b'[' if depth < MAX_DEPTH => return self.add_container(key, bytes, depth),
            b'"' => {
                let (length, has_escapes) = string_length(bytes)?;
                let (quoted, rest) = bytes.split_at(length);
                (if has_escapes { unescaped(quoted) } else { Token::Text(quoted[1..length - 1].into()) }, rest)
            }
            _ => split_value(bytes).map(|(value, rest)| (Token::Bare(value.bytes()), rest))?,
        };
        self.0.push(Entry { key, token });
        Some(rest.trim_ascii_start())
    }

    fn add_container(&mut self, key: Cow<'a, [u8]>, bytes: &'a [u8], depth: usize) -> Option<&'a [u8]> {
        let (is_object, place) = (bytes[0] == b'{', self.0.len());
        let close = if is_object { b'}' } else { b']' };
        self.0.push(Entry { key, token: Token::Array(0) });
        let mut rest = bytes[1..].trim_ascii_start();
        while *rest.first()? != close {
            let (key, value) = if is_object { split_key(rest)? } else { (Cow::Borrowed(&[][..]), rest) };
            rest = self.add(key, value, depth + 1)?;
            if *rest.first()? != close {
                rest = rest.strip_prefix(b",")?.trim_ascii_start();
            }
        }
        let inside = self.0.len() - place - 1;
        self.0[place].token = if is_object { Token::Object(inside) } else { Token::Array(inside) };
        Some(rest[1..].trim_ascii_start())
    }
}

/// Asks serde for bytes, since it refuses half an emoji in a `String`.
fn unescaped(quoted: &[u8]) -> Token<'_> {
    struct Bytes;

    impl Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.into())
        }
    }

    let text = serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Bytes);
    text.map_or(Token::Bare(quoted), |text| Token::Text(text.into()))
}

impl<'a> Node<'a> {
    /// What it holds. A number is only parsed here.
    #[inline]
    pub fn value(self) -> Value<'a> {
        match self.0.first().map(|entry| &entry.token) {
            None | Some(Token::Bare(b"null")) => Value::Null,
            Some(Token::Bare(b"true")) => Value::Bool(true),
            Some(Token::Bare(b"false")) => Value::Bool(false),
            Some(Token::Bare(written)) => number(written).unwrap_or(Value::Other),
            Some(Token::Text(text)) => Value::Text(text),
            Some(Token::Array(_)) => Value::Array,
            Some(Token::Object(_)) => Value::Object,
        }
    }

    /// Whether it is `null` or missing.
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.first().is_none_or(|entry| matches!(entry.token, Token::Bare(b"null")))
    }

    /// The name that its object gives it; empty for any other value.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.0.first().map_or(&[], |entry| &entry.key)
    }

    /// An array's items, or an object's values.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.0.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let inside = match rest.first()?.token {
                Token::Array(inside) | Token::Object(inside) => inside,
                _ => 0,
            };
            rest.split_off(..=inside).map(Node)
        })
    }

    /// An object's member. The last of a repeated key counts, as in [`Json::fields`].
    #[inline]
    pub fn get(self, key: &[u8]) -> Self {
        self.children().filter(|child| child.key() == key).last().unwrap_or_default()
    }
}

fn number(written: &[u8]) -> Option<Value<'static>> {
    let number: serde_json::Number = serde_json::from_slice(written).ok()?;
    let whole = number.as_i64().map(Value::Integer).or_else(|| number.as_u64().map(Value::Unsigned));
    whole.or_else(|| number.as_f64().map(Value::Float))
}
