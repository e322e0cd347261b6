//! The JSON reader, on bodies that a strict parser would refuse too.

use oncehook_core::json::{Document, DocumentError, Json, Node, Value};

#[test]
fn setting_a_member_keeps_every_other_byte() {
    for (object, wanted) in [
        (r#"{"a": "\ud83d", "b" : [1], "c": 1.0}"#, Some(r#"{"a": "\ud83d", "b" : 7, "c": 1.0}"#)),
        (r#"{"a": {"b": 1}}"#, Some(r#"{"b":7,"a": {"b": 1}}"#)),
        ("{ }", Some(r#"{"b":7 }"#)),
        ("[1]", None),
    ] {
        assert_eq!(Json::new(object.as_bytes()).with_member("b", b"7"), wanted.map(Vec::from));
    }
}

#[test]
fn an_oddity_in_one_field_costs_no_other() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for odd in [&br#""\ud83d""#[..], b"\"\xff\"", b"\"a\nb\"", br#""\q""#, b"1e999", b"NaN", b"[1,]", deep.as_bytes()] {
        let body = ["\u{feff}".as_bytes(), br#"{"id": "first", "odd": {"\ud83d": "#, odd, br#"}, "i\u0064": "a\"b"}"#]
            .concat();
        assert_eq!(Json::new(&body).at("id").and_then(Json::text).unwrap(), "a\"b");
        assert_eq!(Document::parse(&body).unwrap().root().get(b"id").value(), Value::Text(b"a\"b"));
    }
}

#[test]
fn a_document_tells_values_apart() {
    let document = Document::parse(br#"[null, true, -1, 18446744073709551615, 1.0, "", [[]], {"a": 1}, nil]"#).unwrap();
    let (numbers, text) = ([Value::Integer(-1), Value::Unsigned(u64::MAX), Value::Float(1.0)], Value::Text(b""));
    let wanted = [&[Value::Null, Value::Bool(true)][..], &numbers, &[text, Value::Array, Value::Object, Value::Other]];
    assert_eq!(Vec::from_iter(document.root().children().map(Node::value)), wanted.concat());
    assert!(document.root().get(b"a").is_null());
}

#[test]
fn a_document_is_one_whole_value_of_bounded_size() {
    for body in ["", "{", "[1}", r#"{"a" 1}"#, r#"{"a": }"#, "{1: 2}", "[1 2]", "[,]", "{} {}", r#""a\""#] {
        assert_eq!(Document::parse(body.as_bytes()).unwrap_err(), DocumentError::Malformed, "{body}");
    }
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    assert!(Document::parse(zeros(199_999).as_bytes()).is_ok());
    assert_eq!(Document::parse(zeros(200_000).as_bytes()).unwrap_err(), DocumentError::TooManyValues);
}
