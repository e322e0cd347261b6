//! From version 1.0, `drizzle-kit push` offers to drop the tables that the app does not declare, in every schema that its
//! `schemaFilter` lets through. The configuration is a program, so it is only read as text, and never run.

use std::path::Path;

use regex_lite::{Captures, Regex};
use wildmatch::WildMatch;

use super::checks::{Check, Verdict};
use crate::config::read_text;

const SCHEMA: &str = "oncehook";
const STRING: &str = r#""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"#;
const DANGER: &str = "on a database that oncehook shares, `drizzle-kit push` 1.0 offers to drop oncehook's tables. \
    List only the app's own schemas, as in `schemaFilter: [\"public\"]`";

/// A check for each Drizzle configuration in the working folder that may be for Postgres.
pub fn checks() -> Vec<Check> {
    let is_config = pattern(r"^drizzle.*\.config\.(.*\.)?([cm]?[jt]s|json)$");
    let entries = std::fs::read_dir(".").into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    files.retain(|file| is_config.is_match(file));
    files.sort();
    let check = |file: String| {
        let (verdict, message) = match read_text(Path::new(&file)) {
            Ok(text) => judge(&text).map(|(verdict, finding)| (verdict, format!("{file} {finding}")))?,
            Err(error) => (Verdict::Warning, format!("{error:#}")),
        };
        let message = if verdict == Verdict::Ok { message } else { format!("{message}: {DANGER}") };
        Some(Check { name: "drizzle".into(), verdict, message })
    };
    files.into_iter().filter_map(check).collect()
}

fn judge(text: &str) -> Option<(Verdict, &'static str)> {
    // Strings are matched too, so that the `//` of a URL starts no comment.
    let keep_strings = |found: &Captures<'_>| found.get(1).map_or("", |string| string.as_str()).to_owned();
    let code = pattern(&format!(r"({STRING})|//.*|/\*(?s:.*?)\*/")).replace_all(text, keep_strings);
    if pattern(r#"\bdialect["']?\s*:\s*["'`](mssql|mysql|singlestore|sqlite|turso)"#).is_match(&code) {
        return None;
    }
    // Version 0 looks only at `public` by default, so this is no fault until the app upgrades.
    if !pattern(r"\bschemaFilter\b").is_match(&code) {
        return Some((Verdict::Warning, "has no `schemaFilter`"));
    }
    let literal = format!(r#"\bschemaFilter["']?\s*:\s*({STRING}|\[(?:{STRING}|[\s,])*\])\s*(?:as const\s*)?[,}}]"#);
    // Minimatch's other forms, and a template's `${…}`, are beyond this reading.
    let filter = pattern(&literal).captures(&code).filter(|filter| !filter[1].contains(['{', '(']));
    let Some(filter) = filter else { return Some((Verdict::Warning, "has a `schemaFilter` that cannot be read here")) };
    let strings = pattern(STRING);
    let globs: Vec<_> =
        strings.find_iter(&filter[1]).map(|glob| glob.as_str().trim_matches(['"', '\'', '`'])).collect();
    Some(if lets_through(&globs) {
        (Verdict::Error, "has a `schemaFilter` that takes in the schema `oncehook`")
    } else {
        (Verdict::Ok, "leaves the schema `oncehook` alone")
    })
}

/// As drizzle-kit decides: an empty list takes in every schema, and `!name` every schema but that one.
fn lets_through(globs: &[&str]) -> bool {
    let is_ours = |glob: &str| WildMatch::new(glob).matches(SCHEMA);
    let excluded = globs.iter().filter_map(|glob| glob.strip_prefix('!')).any(is_ours);
    !excluded && (globs.is_empty() || globs.iter().any(|glob| glob.starts_with('!') || is_ours(glob)))
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are fixed")
}
