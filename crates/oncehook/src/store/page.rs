use serde::Serialize;

use crate::error::{Error, Result};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

/// Part of a list, newest first.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Page<T> {
    /// The items.
    pub data: Vec<T>,
    /// Pass it as `cursor` for the next page; null on the last.
    pub next_cursor: Option<String>,
}

/// The page that was asked for, in a list that descends by `N` integers.
pub(crate) struct Window<const N: usize> {
    pub before: [i64; N],
    limit: usize,
}

impl<const N: usize> Window<N> {
    pub fn new(limit: Option<u32>, cursor: Option<&str>) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Error::Invalid(format!("limit must be from 1 to {MAX_LIMIT}; use cursor for further pages")));
        }
        let before = match cursor.filter(|cursor| !cursor.is_empty()) {
            None => [i64::MAX; N],
            Some(cursor) => (cursor.split('_').map(|part| part.parse().ok()).collect::<Option<Vec<i64>>>())
                .and_then(|parts| parts.try_into().ok())
                .ok_or_else(|| Error::Invalid("cursor must be the next_cursor of an earlier page".into()))?,
        };
        Ok(Self { before, limit: limit as usize })
    }

    /// One more than the page holds, which tells whether another follows.
    pub fn rows(&self) -> i64 {
        self.limit as i64 + 1
    }

    /// Cuts `rows` to the page, and returns the cursor of the next.
    pub fn cut<R>(&self, rows: &mut Vec<R>, position: impl Fn(&R) -> [i64; N]) -> Option<String> {
        let more = rows.len() > self.limit;
        rows.truncate(self.limit);
        rows.last().filter(|_| more).map(|row| position(row).map(|part| part.to_string()).join("_"))
    }
}
