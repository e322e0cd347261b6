//! How to reach a source's provider, read without the source's webhook secret.

use anyhow::Result;

use super::Settings;
use super::document::Node;

impl Settings {
    /// One setting of a source, such as `api_key`, if the file has both.
    pub fn of_source<T>(&self, name: &str, key: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        let read = |source: &Node<'_>| {
            source.entries()?.iter().find(|entry| entry.0 == key).map(|(_, node)| node.parse(parse)).transpose()
        };
        let found = self.file(|file| {
            file.named("sources")?.iter().find(|source| source.0 == name).map_or(Ok(None), |(_, source)| read(source))
        });
        Ok(found?.flatten())
    }

    /// Whether there is a configuration file.
    pub fn has_file(&self) -> bool {
        self.document.is_some()
    }
}
