//! Finds a few fields in a JSON body without building it.
//!
//! A parser would spend longer on the fields that nobody asked for than the HMAC takes, and would give up on bodies
//! that must still be identified, such as deeply nested ones. Here nested values are only measured, not validated.

use std::borrow::Cow;

use crate::text;

/// The bytes of one JSON value.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// A whole body, without its byte order mark and the space around it.
    pub fn new(body: &'a [u8]) -> Self {
        Self(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii())
    }

    /// The value as it is written.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The named members of an object, in one pass. The last of a repeated key counts, as in `JSON.parse`.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        let whole = self.members(|key, value| {
            if let Some(index) = names.iter().position(|name| name.as_bytes() == &*key) {
                found[index] = Some(value);
            }
        });
        whole.map_or([None; N], |()| found)
    }

    /// The value at a dotted path such as `data.object`.
    pub fn at(self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self, |json, name| json.fields([name])[0])
    }

    /// Visits an object's members, with their keys unescaped. `None` unless this is one whole object.
    pub fn members(self, mut visit: impl FnMut(Cow<'a, [u8]>, Self)) -> Option<()> {
        self.items(b"{", b"}", |rest| {
            let (key, rest) = split_value(rest)?;
            let (value, rest) = split_value(rest.strip_prefix(b":")?)?;
            let name = key.0.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
            visit(if name.contains(&b'\\') { key.text()?.into_bytes().into() } else { name.into() }, value);
            Some(rest)
        })
    }

    /// Visits an array's elements. `None` unless this is one whole array.
    pub fn elements(self, mut visit: impl FnMut(Self)) -> Option<()> {
        self.items(b"[", b"]", |rest| {
            let (value, rest) = split_value(rest)?;
            visit(value);
            Some(rest)
        })
    }

    fn items(self, open: &[u8], close: &[u8], mut item: impl FnMut(&'a [u8]) -> Option<&'a [u8]>) -> Option<()> {
        let mut rest = self.0.strip_prefix(open)?.strip_suffix(close)?.trim_ascii();
        while !rest.is_empty() {
            rest = item(rest)?;
            if !rest.is_empty() {
                rest = rest.strip_prefix(b",")?;
            }
        }
        Some(())
    }

    /// A string's text or a number's digits. Different strings give different text, even ones that are not Unicode.
    pub fn text(self) -> Option<String> {
        match self.0.first()? {
            b'"' => Some(text::lossless(serde_json::from_slice(self.0).ok(), self.0)),
            b'-' | b'0'..=b'9' => str::from_utf8(self.0).ok().map(str::to_owned),
            _ => None,
        }
    }

    /// `true` or `false`; nothing for any other value.
    pub fn flag(self) -> Option<bool> {
        match self.0 {
            b"true" => Some(true),
            b"false" => Some(false),
            _ => None,
        }
    }

    /// This object with the member `name` set to the JSON `value`. Every other byte is kept.
    ///
    /// `None` unless this is one whole object.
    pub fn with_member(self, name: &str, value: &[u8]) -> Option<Vec<u8>> {
        let mut is_empty = true;
        self.members(|_, _| is_empty = false)?;
        if let [Some(Self(old))] = self.fields([name]) {
            let start = old.as_ptr().addr() - self.0.as_ptr().addr();
            return Some([&self.0[..start], value, &self.0[start + old.len()..]].concat());
        }
        let (name, comma) = (serde_json::to_vec(name).ok()?, if is_empty { "" } else { "," });
        Some([b"{", &name[..], b":", value, comma.as_bytes(), &self.0[1..]].concat())
    }
}

/// Splits off the first value, and the space around it.
fn split_value(bytes: &[u8]) -> Option<(Json<'_>, &[u8])> {
    let bytes = bytes.trim_ascii_start();
    let length = match bytes.first()? {
        b'"' => string_length(bytes)?,
        b'{' | b'[' => container_length(bytes)?,
        _ => bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count(),
    };
    let (value, rest) = bytes.split_at(length);
    (length > 0).then_some((Json(value), rest.trim_ascii_start()))
}

fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match bytes.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// Counts brackets outside strings, eight bytes at a time. Between two brackets only the parity of the quotes matters.
fn container_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    // The parity of the set bits is the parity of the quotes so far.
    let mut quotes = 0_u64;
    while at < bytes.len() {
        let word = word_at(bytes, at);
        let marks = lanes_within(word | lanes(0x20), b'{', b'}'); // Any of `[ \ ] { | }`.
        let here = lanes_within(word, b'"', b'"');
        if marks == 0 {
            quotes ^= here;
            at += 8;
            continue;
        }
        quotes ^= here & (marks - 1) & !marks;
        at += marks.trailing_zeros() as usize / 8 + 1;
        match (bytes[at - 1], quotes.count_ones() % 2 == 1) {
            (b'\\', true) => at += 1,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) if depth == 1 => return Some(at),
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
    }
    None
}

fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = &bytes[at..];
    match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

const fn lanes(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Sets the top bit of each byte of `word` that lies in the ASCII range `low..=high`.
const fn lanes_within(word: u64, low: u8, high: u8) -> u64 {
    let ascii = word & lanes(0x7f);
    (ascii + lanes(0x80 - low)) & !(ascii + lanes(0x7f - high)) & !word & lanes(0x80)
}
