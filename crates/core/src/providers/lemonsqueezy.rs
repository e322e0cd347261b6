//! Lemon Squeezy sends no event id, so an event is identified by a digest of what it says.
//!
//! Stores keep these ids for good: a change to the digest would make every resent event look new.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::{Identity, Mode, json::Json};

/// Deeper values count byte for byte, which bounds the recursion and the passes over the body.
const MAX_DEPTH: usize = 8;

pub(super) fn identify(body: Json<'_>) -> Identity {
    let [meta, data] = body.fields(["meta", "data"]);
    let [name, meta_test] = meta.map_or([None; 2], |meta| meta.fields(["event_name", "test_mode"]));
    let [kind, id, attributes] = data.map_or([None; 3], |data| data.fields(["type", "id", "attributes"]));
    let flags = [meta_test, attributes.and_then(|attributes| attributes.at("test_mode"))];
    // Where the two flags disagree, the event is a test.
    let test = flags.into_iter().flatten().filter_map(Json::flag).max();
    let name = name.and_then(Json::text);
    Identity {
        id: digest(name.as_deref(), kind, id, attributes),
        kind: name,
        mode: test.map(|test| if test { Mode::Test } else { Mode::Live }),
        ..Identity::default()
    }
}

fn digest(
    name: Option<&str>,
    kind: Option<Json<'_>>,
    id: Option<Json<'_>>,
    attributes: Option<Json<'_>>,
) -> Option<String> {
    let mut hash = Sha256::new();
    for text in [name?, &kind?.text()?, &id?.text()?] {
        add(&mut hash, b's', text.as_bytes());
    }
    add_value(&mut hash, attributes?, 0);
    Some(format!("ls_{}", hex::encode(&hash.finalize()[..20])))
}

/// Adds a value in a form that spacing, key order and string escapes do not change.
fn add_value(hash: &mut Sha256, value: Json<'_>, depth: usize) {
    let (mut members, mut elements) = (BTreeMap::new(), Vec::new());
    if depth < MAX_DEPTH && value.members(|key, value| _ = members.insert(key, value)).is_some() {
        if depth == 0 {
            // These are signed links, which are fresh in every resend.
            members.remove(&b"urls"[..]);
        }
        add(hash, b'{', &[]);
        for (key, value) in members {
            add(hash, b'k', &key);
            add_value(hash, value, depth + 1);
        }
        add(hash, b'}', &[]);
    } else if depth < MAX_DEPTH && value.elements(|value| elements.push(value)).is_some() {
        add(hash, b'[', &[]);
        elements.into_iter().for_each(|value| add_value(hash, value, depth + 1));
        add(hash, b']', &[]);
    } else if let Some(text) = value.text().filter(|_| value.bytes().starts_with(b"\"")) {
        add(hash, b's', text.as_bytes());
    } else {
        add(hash, b'r', value.bytes());
    }
}

fn add(hash: &mut Sha256, tag: u8, bytes: &[u8]) {
    hash.update([tag]);
    hash.update((bytes.len() as u64).to_be_bytes());
    hash.update(bytes);
}
