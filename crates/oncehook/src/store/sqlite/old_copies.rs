//! Rids the files of data that has been deleted.

use std::time::Duration;

use rusqlite::Connection;

use super::{File, Sqlite};
use crate::error::Result;
use crate::store::OldCopies;

/// Writes wait while the file is rewritten, and up to this size that is well within a webhook's patience.
const LARGEST_VACUUM_BYTES: i64 = 32 << 20;
const CHECKPOINT_TRIES: u32 = 20;

impl Sqlite {
    pub(super) async fn scrub(&self) -> Result<OldCopies> {
        let mut left = OldCopies { in_log: true, in_pages: true };
        // `secure_delete` zeroes a row where it is, but not always where it was before pages were rebalanced.
        // The app's own file is not rewritten, since that can renumber its rows.
        if let (File::Own, Some(writer)) = (&self.file, &*self.writer.lock().await) {
            left.in_pages = !vacuum_if_small(writer)?;
        }
        for _ in 0..CHECKPOINT_TRIES {
            if let Some(writer) = &*self.writer.lock().await {
                left.in_log = !empty_log(writer)?;
            }
            if !left.in_log {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(left)
    }
}

fn vacuum_if_small(writer: &Connection) -> rusqlite::Result<bool> {
    let text = "select page_count * page_size <= ?1 from pragma_page_count, pragma_page_size";
    let small = writer.query_row(text, [LARGEST_VACUUM_BYTES], |row| row.get(0))?;
    if small {
        writer.execute_batch("vacuum")?;
    }
    Ok(small)
}

/// Truncating keeps writers out while it waits for readers, so it is tried only once no long read is in the way.
fn empty_log(writer: &Connection) -> rusqlite::Result<bool> {
    let is_complete =
        |row: &rusqlite::Row<'_>| Ok(!row.get::<_, bool>(0)? && row.get::<_, i64>(1)? == row.get::<_, i64>(2)?);
    let checkpoint = |how| writer.query_row(&format!("pragma wal_checkpoint({how})"), [], is_complete);
    Ok(checkpoint("passive")? && checkpoint("truncate")?)
}
