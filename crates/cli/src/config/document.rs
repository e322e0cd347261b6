//! Reads TOML so that every error names its line and key.
//!
//! Errors quote neither a line nor a value, since any of them may hold a secret. That rules out serde's messages.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Error, Result, anyhow};
use toml::de::{DeTable, DeValue};

use super::env::Env;
use crate::names;

/// A configuration file.
pub struct Document {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

impl Document {
    pub fn read(path: PathBuf) -> Result<Self> {
        Ok(Self { text: super::read_text(&path)?, path })
    }

    pub fn parse(&self) -> Result<DeValue<'_>> {
        let error = match DeTable::parse(&self.text) {
            Ok(table) => return Ok(DeValue::Table(table.into_inner())),
            Err(error) => error,
        };
        let offset = error.span().map_or(0, |span| span.start);
        // Text pasted from a web page or a document brings these, and they cannot be seen in an editor.
        let lookalike = |c: char| matches!(c, '\u{a0}' | '\u{200b}' | '\u{3000}' | '\u{2018}'..='\u{201d}');
        let pasted = self.text.lines().nth(self.line(offset) - 1).is_some_and(|line| line.contains(lookalike));
        let advice = if pasted { "; the line has a curly quote or a special space, so type it afresh" } else { "" };
        Err(self.error(offset, format_args!("{}{advice}", error.message())))
    }

    fn line(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    fn error(&self, offset: usize, message: impl Display) -> Error {
        anyhow!("{}:{}: {message}", self.path.display(), self.line(offset))
    }
}

/// A value, and where it stands.
#[derive(Clone)]
pub struct Node<'a> {
    document: &'a Document,
    env: &'a Env,
    value: &'a DeValue<'a>,
    offset: usize,
    /// The dotted keys that lead to it.
    path: String,
}

impl<'a> Node<'a> {
    pub fn root(document: &'a Document, value: &'a DeValue<'a>, env: &'a Env) -> Self {
        Self { document, env, value, offset: 0, path: String::new() }
    }

    pub fn error(&self, message: impl Display) -> Error {
        self.document.error(self.offset, format_args!("{}: {message:#}", self.path))
    }

    fn expected(&self, wanted: &str) -> Error {
        let found = match self.value {
            DeValue::String(_) => "text in quotes",
            DeValue::Integer(_) => "a whole number",
            DeValue::Float(_) => "a decimal number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(format_args!("expected {wanted}, found {found}"))
    }

    /// A table's entries, in the order of the file.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let dot = if self.path.is_empty() { "" } else { "." };
        let mut entries: Vec<(&str, Self)> = Vec::new();
        for (key, value) in table {
            let (name, offset) = (key.get_ref().as_ref(), key.span().start);
            entries.push((
                name,
                Self { value: value.get_ref(), offset, path: format!("{}{dot}{name}", self.path), ..*self },
            ));
        }
        entries.sort_by_key(|(_, node)| node.offset);
        Ok(entries)
    }

    /// A table that may hold only these keys.
    pub fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        match entries.iter().find(|(name, _)| !known.contains(name)) {
            None => Ok(Table { node: self.clone(), entries }),
            // TOML puts a key under the last heading, however many blank lines come between.
            Some((name, node)) if !self.path.is_empty() && super::KEYS.contains(name) => {
                Err(node.error("unknown key here; move it to the top of the file, above the first [heading]"))
            }
            Some((name, node)) => {
                Err(node.error(format_args!("unknown key; {}", names::hint(name, known.iter().copied()))))
            }
        }
    }

    /// Reads each item of a list. A single value counts as a list of one.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let Some(items) = self.value.as_array() else { return Ok(vec![read(self)?]) };
        items
            .iter()
            .map(|item| read(&Self { value: item.get_ref(), offset: item.span().start, ..self.clone() }))
            .collect()
    }

    /// A string, with its variables replaced.
    pub fn text_or_empty(&self) -> Result<String> {
        let text = self.value.as_str().ok_or_else(|| self.expected("text in quotes"))?;
        self.env.expand(text).map_err(|error| self.error(error))
    }

    /// A string that is not empty.
    pub fn text(&self) -> Result<String> {
        Some(self.text_or_empty()?)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| self.error("must not be empty"))
    }

    /// A string, or a whole number in decimal.
    pub fn text_or_number(&self) -> Result<String> {
        let Some(number) = self.value.as_integer() else { return self.text() };
        let number = i64::from_str_radix(number.as_str(), number.radix());
        number.map(|number| number.to_string()).map_err(|_| self.error("the number is too large"))
    }

    /// Any single value, parsed from its text, so that a variable can stand for a number or a flag too.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        let text = match self.value {
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Float(number) => number.to_string(),
            _ => self.text_or_number()?,
        };
        parse(&text).map_err(|message| self.error(message))
    }

    pub fn flag(&self) -> Result<bool> {
        self.parse(|text| text.parse().map_err(|_| "expected true or false".into()))
    }
}

/// A table with no unknown key.
pub struct Table<'a> {
    node: Node<'a>,
    entries: Vec<(&'a str, Node<'a>)>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, node)| node)
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Node<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The entries of a table of named tables, such as `sources`; none if it is absent.
    pub fn named(&self, key: &str) -> Result<Vec<(&'a str, Node<'a>)>> {
        Ok(self.optional(key, Node::entries)?.unwrap_or_default())
    }

    /// The strings under a key; none if it is absent.
    pub fn texts(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.optional(key, |node| node.list(Node::text_or_number))?.unwrap_or_default())
    }

    pub fn required(&self, key: &str) -> Result<&Node<'a>> {
        self.get(key).ok_or_else(|| self.node.error(format_args!("`{key}` is missing")))
    }

    /// An error at a key's line, or at the table's heading if the key is absent.
    pub fn error(&self, key: &str, message: impl Display) -> Error {
        self.get(key).unwrap_or(&self.node).error(message)
    }
}
