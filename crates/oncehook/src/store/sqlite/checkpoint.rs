//! Copies the write-ahead log into the database on another thread, so that commits do not wait for it.
//!
//! The log starts over only when a checkpoint ends with nothing left, which under steady writing only the writer can
//! arrange. So passes in the background catch up first, and the writer copies the little that remains.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::hooks::Wal;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::connect;
use crate::error::Result;

/// The log's size at which a checkpoint starts. The larger, the more often a page is copied only once.
const START_AT_BYTES: i32 = 64 << 20;
/// Past this the writer does the work itself, which slows it to the disk's pace.
const LIMIT_BYTES: i32 = 2 * START_AT_BYTES;
const PASSES: usize = 3;

pub(super) fn in_background(writer: &mut Connection, path: &Path, runtime: Handle) -> Result<()> {
    writer.pragma_update(None, "journal_size_limit", LIMIT_BYTES)?;
    let page_bytes: i32 = writer.pragma_query_value(None, "page_size", |row| row.get(0))?;
    let (start_at, limit) = (START_AT_BYTES / page_bytes, LIMIT_BYTES / page_bytes);
    let path = Arc::<Path>::from(path);
    let mut running: Option<JoinHandle<()>> = None;
    let after_commit = move |log: &mut Wal, pages: i32| {
        if running.take_if(|passes| passes.is_finished()).is_some() || pages >= limit {
            // The commit is on disk already. A checkpoint that fails, or is held back by a reader, is tried again.
            let _ = log.checkpoint();
        } else if running.is_none() && pages >= start_at {
            let path = path.clone();
            running = Some(runtime.spawn_blocking(move || {
                if let Err(error) = catch_up(&path) {
                    tracing::debug!("could not checkpoint: {error}");
                }
            }));
        }
        Ok(())
    };
    Ok(writer.wal_hook(Some(after_commit))?)
}

fn catch_up(path: &Path) -> Result<()> {
    let connection = connect::open(path)?;
    (0..PASSES).try_for_each(|_| Ok(connection.execute_batch("pragma wal_checkpoint(passive)")?))
}
