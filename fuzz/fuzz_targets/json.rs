//! The scanner that finds an event's id: it must agree with serde_json on all that is JSON, and survive the rest.

#![no_main]
#![allow(dead_code, reason = "the private modules are taken whole")]

#[path = "../../crates/core/src/json.rs"]
mod json;
#[path = "../../crates/core/src/text.rs"]
mod text;

use std::collections::BTreeMap;

use json::Json;
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 32;

/// Goes through everything that the scanner finds, comparing it with `oracle` where there is one.
fn walk(json: Json<'_>, oracle: Option<&RawValue>, depth: usize) {
    let (mut members, mut elements) = (BTreeMap::new(), Vec::new());
    let is_object = json.members(|key, value| _ = members.insert(key.into_owned(), value)).is_some();
    let is_array = json.elements(|value| elements.push(value)).is_some();
    let text = json.text();
    if depth == MAX_DEPTH {
        return;
    }
    let Some(oracle) = oracle.map(RawValue::get) else {
        return members.into_values().chain(elements).for_each(|inner| walk(inner, None, depth + 1));
    };
    assert_eq!(json.bytes(), oracle.as_bytes());
    assert_eq!((is_object, is_array), (oracle.starts_with('{'), oracle.starts_with('[')));
    assert_eq!(json.flag(), serde_json::from_str(oracle).ok());
    if let Ok(expected) = serde_json::from_str::<String>(oracle) {
        assert_eq!(text, Some(text::lossless(Some(expected), &[])));
    } else if let Ok(expected) = serde_json::from_str::<BTreeMap<String, &RawValue>>(oracle) {
        assert_eq!(members.len(), expected.len());
        for (key, value) in expected {
            walk(members[text::lossless(Some(key), &[]).as_bytes()], Some(value), depth + 1);
        }
    } else if let Ok(expected) = serde_json::from_str::<Vec<&RawValue>>(oracle) {
        assert_eq!(elements.len(), expected.len());
        elements.into_iter().zip(expected).for_each(|(found, value)| walk(found, Some(value), depth + 1));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| walk(Json::new(input), serde_json::from_slice(input).ok(), 0));
