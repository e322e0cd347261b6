//! Webhook verification and the claim protocol of oncehook, free of I/O.

mod event;

pub use event::{Event, Mode};
