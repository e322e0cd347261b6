//! Child processes, their folders, and waiting for conditions.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Far longer than anything takes on a slow machine, so that running out of it means that nothing is happening.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > PATIENCE {
            bail!("waited {PATIENCE:?} for {what}");
        }
        sleep(Duration::from_millis(25));
    }
    Ok(())
}

/// Runs `count` threads, and gives each its number.
pub fn at_once<T: Send>(count: usize, run: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let run = &run;
    scope(|scope| {
        let threads: Vec<_> = (0..count).map(|at| scope.spawn(move || run(at))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    })
}

/// In `/tmp`, and open to others, since the user that runs Postgres for root must be able to enter it.
pub fn scratch(name: &str) -> Result<TempDir> {
    let prefix = format!("oncehook-faults-{name}.");
    Ok(tempfile::Builder::new().prefix(&prefix).permissions(Permissions::from_mode(0o755)).tempdir_in("/tmp")?)
}

pub fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    anyhow::ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A child that ends when it is dropped, or when the thread that started it does.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// Where this process's lines begin in a log that earlier ones wrote to.
    log_start: usize,
}

impl Process {
    /// `words` may begin with more options for `setpriv`. The process runs in the folder of its `log`.
    pub fn start(words: &[impl AsRef<OsStr>], log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let log_start = file.metadata()?.len() as usize;
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).args(words).current_dir(log.with_file_name(""));
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: child.context("cannot run setpriv, of util-linux")?, log: log.into(), log_start })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its id may be another process's.
        anyhow::ensure!(self.ended().is_none(), "the process of {} has ended", self.log.display());
        Ok(kill_process(self.pid(), signal)?)
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(fs::read(&self.log).unwrap_or_default().get(self.log_start..).unwrap_or_default())
            .into()
    }

    /// Waits for a line with `words`, and gives the rest of it.
    pub fn says(&mut self, words: &str) -> Result<String> {
        let rest = |log: String| Some(log.split_once(words)?.1.split_once('\n')?.0.to_owned());
        until(&format!("{words:?} in {}", self.log.display()), || {
            self.ended().is_some() || rest(self.log()).is_some()
        })?;
        rest(self.log()).with_context(|| format!("a process ended at its start: {}", self.log()))
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        kib.unwrap_or(0) / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
