//! Each part of the library uses only those before it.

use std::path::Path;

const ROOMS: [&str; 8] = ["store", "jobs", "deployment", "ledger", "remote", "status", "engine", "webhook"];

fn sources(folder: &Path) -> Vec<(String, String)> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => sources(&path),
        path => vec![(path.display().to_string(), std::fs::read_to_string(&path).unwrap())],
    };
    std::fs::read_dir(folder).unwrap().flat_map(read).collect()
}

#[test]
fn no_room_uses_a_later_one() {
    for (at, room) in ROOMS.iter().enumerate() {
        for (file, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(room)) {
            // Links in the docs may point anywhere.
            for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
                let later = ROOMS[at + 1..].iter().map(|later| format!("crate::{later}"));
                // These reach a later room through the crate's root.
                let mut paths = later.chain(["crate::Webhook".into()]).chain((at < 6).then(|| "crate::Engine".into()));
                assert!(!paths.any(|path| line.contains(&path)), "{file}: {line}");
            }
        }
    }
}
