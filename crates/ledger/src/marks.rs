//! Fingerprints of a Stripe object's fields, which let snapshots of one second be chained without keeping them.
//!
//! A field's digest is the sum of its leaves' digests. So spacing and key order do not matter, `null` equals absent,
//! and the digest before a partial change is found by swapping only the leaves that `previous_attributes` names.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use oncehook_core::json::{Node, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

/// Stripe's objects have about 50 fields, and metadata has at most 50 keys.
const MAX_FIELDS: usize = 128;

/// For each field, 16 bits of its name's digest and 16 of its value's, in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Marks(String);

impl Marks {
    /// The fields that hold something.
    pub fn of(object: Node) -> Self {
        let marks = object.children().take(MAX_FIELDS).map(|field| {
            let name = path(0, field);
            (name, digest(field, name))
        });
        Self::encode(marks.filter(|(_, value)| *value != 0))
    }

    /// The fields that `previous` says changed, as they were before.
    pub fn before(object: Node, previous: Node) -> Self {
        Self::encode(previous.children().take(MAX_FIELDS).map(|old| {
            let name = path(0, old);
            (name, digest_before(object.get(old.key()), old, name))
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encode(marks: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut bytes = Vec::with_capacity(128);
        for (name, value) in marks {
            bytes.extend((name as u16).to_be_bytes());
            bytes.extend((value as u16).to_be_bytes());
        }
        Self(STANDARD_NO_PAD.encode(bytes))
    }

    /// Values by name; 0 stands for nothing.
    pub fn fields(&self) -> BTreeMap<u16, u16> {
        let bytes = STANDARD_NO_PAD.decode(&self.0).unwrap_or_default();
        let pair = |&[a, b, c, d]: &[u8; 4]| (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        bytes.as_chunks().0.iter().map(pair).collect()
    }
}

fn path(parent: u64, child: Node) -> u64 {
    hash(child.key(), parent)
}

fn digest(json: Node, at: u64) -> u64 {
    match json.value() {
        Value::Null | Value::Bool(false) | Value::Other => 0,
        Value::Bool(true) => hash(&[], at),
        Value::Integer(number) => hash(&number.to_le_bytes(), at),
        Value::Unsigned(number) => hash(number.to_string().as_bytes(), at),
        Value::Float(number) => hash(&number.to_le_bytes(), at),
        Value::Text(text) => hash(text, at),
        Value::Array => json
            .children()
            .zip(1..)
            .map(|(item, place)| digest(item, at.wrapping_add(place)))
            .fold(0, u64::wrapping_add),
        Value::Object => {
            let filled = json.children().filter(|child| !child.is_null());
            filled.map(|child| digest(child, path(at, child))).fold(0, u64::wrapping_add)
        }
    }
}

/// Stripe gives a changed object in part, but an array, a plain value or an object that was empty in whole.
fn digest_before(new: Node, old: Node, at: u64) -> u64 {
    if !(new.value() == Value::Object && old.value() == Value::Object && old.children().next().is_some()) {
        return digest(old, at);
    }
    old.children().take(MAX_FIELDS).fold(digest(new, at), |sum, old| {
        let (new, at) = (new.get(old.key()), path(at, old));
        sum.wrapping_sub(digest(new, at)).wrapping_add(digest_before(new, old, at))
    })
}
