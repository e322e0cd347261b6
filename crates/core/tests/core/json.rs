//! The JSON reader, on bodies that a strict parser would refuse too.

use oncehook_core::json::Json;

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
