use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use sha2::{Digest, Sha256};

use super::lease::{Holder, Operation};

/// A digest of the source and id, so that every entry is small whatever the id's length.
pub(super) type KeyDigest = [u8; 16];

pub(super) fn key(source: &str, id: &str) -> KeyDigest {
    let digest = Sha256::new().chain_update(source).chain_update(":").chain_update(id).finalize();
    std::array::from_fn(|index| digest[index])
}

/// Claims kept in this process, and lost with it. Clones share them.
///
/// It never forgets a live id to make room: when it is full, new events are answered 503 until old ids expire.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Table>>);

struct Table {
    entries: HashMap<KeyDigest, Entry>,
    limit: usize,
    /// Expired entries are swept out at this size, which doubles, so that sweeping costs little per event.
    sweep_at_len: usize,
    /// No entry expires before this, so an earlier sweep would find nothing.
    earliest_ms: u64,
    swept_ms: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    /// The lease's token, or [`DONE`].
    owner: u64,
    until_ms: u64,
}

const DONE: u64 = u64::MAX;
const FIRST_SWEEP_LEN: usize = 1024;

impl MemoryStore {
    /// How many ids a default store holds. Memory is taken as they come, up to about 70 MB.
    pub const DEFAULT_LIMIT: usize = 1_000_000;

    /// A store for at most `ids` ids.
    pub fn with_limit(ids: usize) -> Self {
        let entries = HashMap::new();
        let table = Table { entries, limit: ids, sweep_at_len: FIRST_SWEEP_LEN, earliest_ms: u64::MAX, swept_ms: 0 };
        Self(Arc::new(Mutex::new(table)))
    }

    pub(super) fn apply(
        &self,
        operation: Operation,
        key: KeyDigest,
        token: u64,
        keep_ms: u64,
        now_ms: u64,
    ) -> Result<Holder, String> {
        let table = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (owner, until_ms) = (token % DONE, now_ms + keep_ms);
        if operation == Operation::Complete {
            table.write(key, Entry { owner: DONE, until_ms });
            return Ok(Holder::Done);
        }
        let entry = table.entries.get(&key).copied();
        let held = match entry.filter(|entry| entry.until_ms > now_ms).map(|entry| entry.owner) {
            None => Holder::Nothing,
            Some(DONE) => Holder::Done,
            Some(holder) if holder == owner => Holder::Mine,
            Some(_) => Holder::Theirs,
        };
        match (operation, held) {
            (Operation::Acquire, Holder::Nothing) if entry.is_none() && !table.has_room(now_ms) => Err(format!(
                "it is full, with {} ids in memory; shorten the ttl, or use a store that is not in memory",
                table.limit
            )),
            (Operation::Acquire, Holder::Nothing) | (Operation::Acquire | Operation::Renew, Holder::Mine) => {
                table.write(key, Entry { owner, until_ms });
                Ok(Holder::Mine)
            }
            (Operation::Release, Holder::Mine) => {
                table.entries.remove(&key);
                Ok(Holder::Nothing)
            }
            _ => Ok(held),
        }
    }
}

impl Table {
    fn write(&mut self, key: KeyDigest, entry: Entry) {
        self.earliest_ms = self.earliest_ms.min(entry.until_ms);
        self.entries.insert(key, entry);
    }

    fn has_room(&mut self, now_ms: u64) -> bool {
        let len = self.entries.len();
        // A table that stays full rests a microsecond for each entry between sweeps, or it would do little else.
        let rested = now_ms.abs_diff(self.swept_ms) >= len as u64 / 1000;
        if len >= self.sweep_at_len.min(self.limit) && now_ms >= self.earliest_ms && rested {
            self.entries.retain(|_, entry| entry.until_ms > now_ms);
            self.earliest_ms = self.entries.values().map(|entry| entry.until_ms).min().unwrap_or(u64::MAX);
            self.sweep_at_len = FIRST_SWEEP_LEN.max(2 * self.entries.len());
            self.swept_ms = now_ms;
        }
        self.entries.len() < self.limit
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_limit(Self::DEFAULT_LIMIT)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
