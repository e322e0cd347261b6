//! What the app's own transaction needs to know of the job that it is running.

use std::sync::Arc;

use super::job::Claim;
use super::{Job, Jobs, queue};
use crate::error::{Error, Result};
use crate::store::millis;

const MAX_KEY_BYTES: usize = 1024;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// Checks what a handler's transaction asks for, and gives it the SQL to run. For doors that open that transaction
/// themselves; get it from [`Job::settlement`].
#[derive(Clone)]
pub struct Settlement {
    pub(crate) jobs: Arc<Jobs>,
    claim: Arc<Claim>,
}

impl Job {
    /// What a transaction needs to settle this job, and to queue tasks with it.
    pub fn settlement(&self) -> Settlement {
        Settlement { jobs: self.jobs.clone(), claim: self.claim.clone() }
    }
}

impl Settlement {
    /// The arguments of `oncehook.end_job`: the job's number, its key, and how long it has taken. On Postgres, call that
    /// once the key is settled. If it gives true and the transaction commits, the outcome is
    /// [`Ended`](crate::Outcome::Ended), and else [`Settled`](crate::Outcome::Settled).
    pub fn end(&self) -> [String; 3] {
        let Claim { seq, key, started, .. } = &*self.claim;
        [seq.to_string(), key.clone(), millis(started.elapsed()).to_string()]
    }

    /// Refuses a key that the app may not settle.
    pub fn check_key(key: &str) -> Result<()> {
        let fits = (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains('\0');
        let refusal = || Error::Invalid(format!("a key to settle must have 1 to {MAX_KEY_BYTES} bytes, and no NUL"));
        fits.then_some(()).ok_or_else(refusal)
    }

    /// The arguments of `oncehook.enqueue` for a task: its name, its JSON, its mode, and the preview that queues it.
    /// The task is looked for as soon as the job has ended.
    pub fn task(&self, name: &str, json: String) -> Result<[String; 4]> {
        let queue = queue::task(name);
        if self.jobs.queue(&queue).is_none() {
            return Err(Error::Setup(format!("no task is named {name:?}: add a handler for it to the tasks")));
        }
        if json.len() > MAX_PAYLOAD_BYTES {
            return Err(Error::Invalid(format!("the payload of task {name:?} is over 1 MiB: pass an id instead")));
        }
        self.claim.tasks.lock().push(queue);
        Ok([name.into(), json, self.jobs.mode.as_str().into(), self.jobs.preview.clone().unwrap_or_default()])
    }

    /// Says that the transaction may queue any task by its own SQL, so that all are looked for when the job has ended.
    pub fn expect_any_task(&self) {
        let names = self.jobs.backlogs.iter().map(|backlog| &backlog.queue.name);
        self.claim.tasks.lock().extend(names.filter(|name| queue::is_task(name)).cloned());
    }
}

impl std::fmt::Debug for Settlement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settlement").field("key", &self.claim.key).finish_non_exhaustive()
    }
}
