use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::runtime::Handle;

use crate::error::{Error, Result};

/// How many times, a millisecond apart, to try for a lock that another process holds.
const LOCK_TRIES: i32 = 3000;

pub(super) fn check_path(path: &Path) -> Result<PathBuf> {
    let text = path.to_string_lossy();
    if text.is_empty() || text.starts_with(":memory:") || text.starts_with("file:") {
        let message = "a SQLite store must be a file, such as sqlite://oncehook.db: in memory it would lose events";
        return Err(Error::Setup(message.into()));
    }
    if text.contains('?') && !text.starts_with(r"\\?\") {
        return Err(Error::Setup("a SQLite URL takes no options: remove the `?` and what follows it".into()));
    }
    std::path::absolute(path).map_err(|error| Error::Setup(format!("cannot locate {text}: {error}")))
}

pub(super) fn reader(path: &Path, may_create: bool) -> Result<Connection> {
    if !path.exists() {
        if !may_create {
            let message = format!("there is no database at {}: check the path, or start the server", path.display());
            return Err(Error::Setup(message));
        }
        create(path).map_err(|error| Error::Setup(format!("cannot create {}: {error}", path.display())))?;
    }
    open(path)
}

pub(super) fn writer(path: &Path, runtime: Handle) -> Result<Connection> {
    let mut connection = open(path)?;
    // An event changes a few bytes on each of several pages, and a payload fills half of a default one. Small pages
    // write less and take a third less disk. A file that has tables already keeps its size.
    connection.execute_batch("pragma page_size = 1024")?;
    // Changing the journal mode does not wait for locks by itself.
    for tries in 0.. {
        match connection.execute_batch("pragma journal_mode = wal") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && tries < 100 => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => {
                result?;
                break;
            }
        }
    }
    connection.execute_batch("pragma temp_store = memory; pragma secure_delete = on; pragma cache_size = -16000")?;
    super::checkpoint::in_background(&mut connection, path, runtime)?;
    Ok(connection)
}

/// Payloads and the API token are nobody else's to read. SQLite gives its side files the same rights.
fn create(path: &Path) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)
        .map_err(|error| Error::Setup(format!("cannot open {}: {error}", path.display())))?;
    // SQLite's own handler backs off to 100 ms, and would rarely get a turn beside a busy server.
    connection.busy_handler(Some(|tries| {
        std::thread::sleep(Duration::from_millis(1));
        tries < LOCK_TRIES
    }))?;
    // Without this, binding a new value can make SQLite plan the statement again.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch("pragma synchronous = full; pragma fullfsync = on")?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}
