use futures_util::FutureExt;
use napi::bindgen_prelude::{Buffer, PromiseRaw, within_runtime_if_available};
use napi::{Either, Env};
use napi_derive::napi;
use oncehook::{Claim, Event, Outcome, Work};
use oncehook_bridge::{EventHead, Failure};
use serde::Serialize;

use crate::{json, thrown};

/// The right to run a handler, held until `finish`.
#[napi]
pub struct Job(Option<Lease>);

enum Lease {
    Stored(oncehook::Job),
    Claimed(Claim, Event),
}

#[derive(Default, Serialize)]
struct Description<'a> {
    key: Option<&'a str>,
    attempt: Option<u32>,
    event: Option<EventHead<'a>>,
    task: Option<&'a str>,
}

impl From<oncehook::Job> for Job {
    fn from(job: oncehook::Job) -> Self {
        Self(Some(Lease::Stored(job)))
    }
}

impl From<(Claim, Event)> for Job {
    fn from((claim, event): (Claim, Event)) -> Self {
        Self(Some(Lease::Claimed(claim, event)))
    }
}

fn finished() -> napi::Error {
    thrown(Failure::new("closed", "the job is finished"))
}

#[napi]
impl Job {
    /// What the job is for. With neither `event` nor `task`, it is a notice.
    #[napi]
    pub fn describe(&self) -> napi::Result<String> {
        json(&match self.0.as_ref().ok_or_else(finished)? {
            Lease::Claimed(_, event) => Description { event: Some(event.into()), ..Description::default() },
            Lease::Stored(job) => Description {
                key: Some(job.key()),
                attempt: Some(job.attempt()),
                event: if let Work::Event(event) = job.work() { Some(event.into()) } else { None },
                task: if let Work::Task { name, .. } = job.work() { Some(name) } else { None },
            },
        })
    }

    /// The event's body, the notice, or the task's payload.
    #[napi]
    pub fn body(&self) -> napi::Result<Buffer> {
        let body = match self.0.as_ref().ok_or_else(finished)? {
            Lease::Claimed(_, event) => &event.raw,
            Lease::Stored(job) => match job.work() {
                Work::Event(Event { raw: body, .. }) | Work::Notice { body, .. } | Work::Task { payload: body, .. } => {
                    body
                }
            },
        };
        Ok(body.to_vec().into())
    }

    /// Records the outcome, and gives the reply, at once if it need not wait. A transactional handler has succeeded only
    /// if it settled its key, and `settled` says that it was seen to.
    #[napi]
    pub fn finish<'env>(
        &mut self,
        env: &'env Env,
        transactional: bool,
        settled: bool,
        error: Option<String>,
    ) -> napi::Result<Either<String, PromiseRaw<'env, String>>> {
        let reply = match (self.0.take().ok_or_else(finished)?, error) {
            (Lease::Claimed(claim, _), error) => claim.finish(error.is_none()).boxed(),
            (Lease::Stored(job), None) if settled => {
                let mut reply = job.finish(Outcome::Settled).boxed();
                match within_runtime_if_available(|| (&mut reply).now_or_never()) {
                    Some(reply) => return json(&reply).map(Either::A),
                    None => reply,
                }
            }
            (Lease::Stored(job), error) => {
                let returned = if transactional { Outcome::Committed } else { Outcome::Succeeded };
                async move { job.finish(error.map_or(returned, Outcome::Failed)).await }.boxed()
            }
        };
        env.spawn_future(async move { json(&reply.await) }).map(Either::B)
    }
}
