use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::PromiseRaw;
use napi_derive::napi;
use oncehook_bridge::Failure;
use tokio::sync::{Mutex, watch};

use crate::engine::Shared;
use crate::job::Job;
use crate::{failed, thrown};

/// One run over the work that is due.
#[napi]
pub struct Pass {
    pass: Arc<Mutex<Option<oncehook::Pass>>>,
    stopped: watch::Receiver<bool>,
}

/// How the attempts that ended during a pass went.
#[napi(object, object_from_js = false)]
pub struct Drained {
    pub succeeded: u32,
    pub failed: u32,
}

impl Pass {
    pub fn new(shared: &Shared, pass: oncehook::Pass) -> Self {
        Self { pass: Arc::new(Mutex::new(Some(pass))), stopped: shared.stopped.subscribe() }
    }
}

#[napi]
impl Pass {
    /// The next jobs to start; none when the pass is over.
    #[napi]
    pub fn next<'env>(&self, env: &'env Env) -> napi::Result<PromiseRaw<'env, Vec<Job>>> {
        let (pass, mut stopped) = (self.pass.clone(), self.stopped.clone());
        env.spawn_future(async move {
            let mut pass = pass.lock().await;
            let pass = pass.as_mut().ok_or_else(over)?;
            tokio::select! {
                biased;
                _ = stopped.wait_for(|stopped| *stopped) => Ok(Vec::new()),
                jobs = pass.next() => Ok(jobs.map_err(failed)?.into_iter().map(Job::from).collect()),
            }
        })
    }

    /// Lets go of the engine, after waiting for the jobs that are running if `wait` is true.
    #[napi]
    pub fn end<'env>(&self, env: &'env Env, wait: bool) -> napi::Result<PromiseRaw<'env, Drained>> {
        let pass = self.pass.clone();
        env.spawn_future(async move {
            let mut pass = pass.lock().await.take().ok_or_else(over)?;
            if wait {
                pass.wait().await;
            }
            let oncehook::Drained { succeeded, failed, .. } = pass.drained();
            Ok(Drained { succeeded: succeeded as u32, failed: failed as u32 })
        })
    }
}

fn over() -> napi::Error {
    thrown(Failure::new("closed", "the pass is over"))
}
