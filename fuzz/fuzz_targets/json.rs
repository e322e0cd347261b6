//! The JSON reader: its scanner and its index must agree with serde_json on all that is JSON, and survive the rest.

#![no_main]

use std::collections::BTreeMap;

use oncehook_core::json::{Document, DocumentError, Json, Node, Value};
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
        assert_eq!(text, Some(marked(expected)));
    } else if let Ok(expected) = serde_json::from_str::<BTreeMap<String, &RawValue>>(oracle) {
        assert_eq!(members.len(), expected.len());
        for (key, value) in expected {
            walk(members[marked(key).as_bytes()], Some(value), depth + 1);
        }
    } else if let Ok(expected) = serde_json::from_str::<Vec<&RawValue>>(oracle) {
        assert_eq!(elements.len(), expected.len());
        elements.into_iter().zip(expected).for_each(|(found, value)| walk(found, Some(value), depth + 1));
    }
}

/// The scanner doubles a leading NUL, which otherwise marks text that is not Unicode.
fn marked(text: String) -> String {
    if text.starts_with('\0') { format!("\0{text}") } else { text }
}

fn compare(node: Node<'_>, oracle: &serde_json::Value) {
    use serde_json::Value as Oracle;
    match (node.value(), oracle) {
        (Value::Array, Oracle::Array(items)) => {
            assert_eq!(node.children().count(), items.len());
            node.children().zip(items).for_each(|(node, item)| compare(node, item));
        }
        (Value::Object, Oracle::Object(members)) => {
            members.iter().for_each(|(key, value)| compare(node.get(marked(key.clone()).as_bytes()), value));
        }
        (Value::Text(text), _) => assert_eq!(Some(text), oracle.as_str().map(str::as_bytes)),
        (Value::Integer(number), _) => assert_eq!(*oracle, number),
        (Value::Unsigned(number), _) => assert_eq!(*oracle, number),
        (Value::Float(number), _) => assert_eq!(*oracle, number),
        (Value::Bool(flag), _) => assert_eq!(*oracle, flag),
        (value, _) => assert_eq!((value, oracle), (Value::Null, &Oracle::Null)),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    walk(Json::new(input), serde_json::from_slice(input).ok(), 0);
    match (Document::parse(input), serde_json::from_slice(input)) {
        (Ok(document), Ok(oracle)) => compare(document.root(), &oracle),
        (Err(error), Ok(_)) => assert_eq!(error, DocumentError::TooManyValues),
        (_, Err(_)) => {}
    }
});
