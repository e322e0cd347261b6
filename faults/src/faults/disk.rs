//! Faults of a SQLite file and the disk under it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, prlimit};

use super::{Fault, kill, refusals};
use crate::instance::Instance;
use crate::process::{PATIENCE, run, until};
use crate::report::{Promise, Report};
use crate::rig::Rig;

/// A small tmpfs where the harness may mount one, and else an ordinary folder.
pub struct SmallDisk {
    path: PathBuf,
    mounted: bool,
}

impl SmallDisk {
    /// A write past the limit on file size then fails as on a full disk, instead of ending the process.
    pub const WRAPPER: &[&str] = &["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"];

    pub fn new(dir: &Path, report: &Report) -> Result<Self> {
        let path = dir.join("disk");
        fs::create_dir(&path)?;
        let mounted = run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=128m", "faults"]).arg(&path)).is_ok();
        if !mounted {
            report.note("no tmpfs can be mounted, so a limit on file size stands in for a full disk".into());
        }
        Ok(Self { path, mounted })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fault(&self) -> Fault {
        if self.mounted { Fault::FullDisk } else { Fault::FileSizeLimit }
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        if self.mounted {
            _ = run(Command::new("umount").arg("--lazy").arg(&self.path));
        }
    }
}

/// Takes all the free space, and gives it back. The server is not restarted.
pub fn fill(instance: &Instance, file: &Path) -> Result<()> {
    let (filler, refused) = (file.with_file_name("filler"), refusals([instance]));
    let filled = io::copy(&mut io::repeat(0), &mut File::create(&filler)?);
    ensure!(filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull), "the disk did not fill up");
    refused()?;
    Ok(fs::remove_file(filler)?)
}

pub fn limit_file_size(instance: &Instance) -> Result<()> {
    let (pid, refused) = (instance.process()?.pid(), refusals([instance]));
    let before = prlimit(Some(pid), Resource::Fsize, Rlimit { current: Some(0), maximum: None })?;
    refused()?;
    Ok(prlimit(Some(pid), Resource::Fsize, before).map(drop)?)
}

/// Another program holds the write lock.
pub fn lock(instance: &Instance, file: &Path) -> Result<()> {
    let mut connection = rusqlite::Connection::open(file)?;
    // SQLite's own handler backs off, and might never get a turn beside a busy server.
    connection.busy_handler(Some(|tries: i32| {
        std::thread::sleep(std::time::Duration::from_micros(100));
        u128::from(tries.unsigned_abs()) < PATIENCE.as_micros() / 100
    }))?;
    connection.execute_batch("begin immediate")?;
    refusals([instance])()
}

/// The server must refuse to start, say why, and leave the file as it is.
pub fn damage_header(rig: &Rig<'_>, instance: &Instance, file: &Path) -> Result<()> {
    kill(instance, || {
        with_damage(file, "select 1", || {
            let (before, mut process) = (fs::read(file)?, instance.spawn()?);
            until("the server to refuse the file", || process.ended().is_some())?;
            let refused = process.ended().is_some_and(|status| status.code() == Some(1));
            let clear = refused && process.log().contains("restore a backup");
            rig.report.require(Promise::ClearAnswers, clear, || format!("on a damaged file: {}", process.log()));
            rig.report.require(Promise::NothingLost, fs::read(file)? == before, || "a damaged file was changed".into());
            Ok(())
        })
    })
}

/// The server starts, since it reads the damage only when a webhook comes. It must answer 503, and stay up.
pub fn damage_table(instance: &Instance, file: &Path) -> Result<()> {
    let pages = "select rootpage from sqlite_schema where tbl_name = 'oncehook_events' and rootpage > 0";
    kill(instance, || {
        with_damage(file, pages, || {
            instance.restart()?;
            refusals([instance])()?;
            ensure!(instance.process()?.ended().is_none(), "the server ended");
            instance.kill();
            Ok(())
        })
    })
}

/// Overwrites the start of the pages that the query lists while `meanwhile` runs, and then restores them.
fn with_damage(path: &Path, pages: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let connection = rusqlite::Connection::open(path)?;
    let size: u32 = connection.query_row("pragma page_size", [], |row| row.get(0))?;
    let pages = connection.prepare(pages)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<u32>, _>>()?;
    // So that no good copy of a page is left in the log.
    connection.execute_batch("pragma wal_checkpoint(truncate)")?;
    drop(connection);
    let file = File::options().read(true).write(true).open(path)?;
    let mut saved = Vec::new();
    for offset in pages.into_iter().map(|page| u64::from(page - 1) * u64::from(size)) {
        let mut bytes = [0; 512];
        file.read_exact_at(&mut bytes, offset)?;
        file.write_all_at(&[0xA5; 512], offset)?;
        saved.push((bytes, offset));
    }
    meanwhile()?;
    Ok(saved.iter().try_for_each(|(bytes, offset)| file.write_all_at(bytes, *offset))?)
}
