//! Warnings wait here until TypeScript takes them to the app's `console`.

use std::collections::VecDeque;
use std::io;

use napi_derive::napi;
use parking_lot::Mutex;

/// Beyond this, the oldest lines go.
const MAX_LINES: usize = 1000;
static LINES: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// The subscriber writes each line in one call.
struct Line;

impl io::Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = LINES.lock();
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(String::from_utf8_lossy(line).trim().replace(char::is_control, " "));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn install() {
    let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_level(false).with_target(false);
    let subscriber = format.with_max_level(tracing::Level::WARN).with_writer(|| Line).finish();
    // Fails only if it is installed already.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// The warnings since the last call.
#[napi]
pub fn take_warnings() -> Vec<String> {
    std::mem::take(&mut *LINES.lock()).into()
}
