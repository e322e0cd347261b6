//! The limits within which every door reads a request's body.

use std::time::Duration;

/// How long a body may take to arrive.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Bodies up to this size are always read, so that a flood of large ones cannot crowd out ordinary events.
pub const SMALL_BYTES: usize = 64 << 10;
/// What all the larger bodies in one process may hold together. One body alone may be any allowed size.
pub const ALL_LARGE_BYTES: usize = 64 << 20;
