//! The protocol for stores that can compare and write in one step. One key holds a lease's owner, and later *done*.

use super::{
    Answer, Call, MemoryStore, Step, Upstash, memory,
    progress::{Ending, Progress},
    redis,
};

/// An atomic operation on the key. Each can be repeated safely, so a call that failed is simply made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// Take the lease if it is free, or already this owner's.
    Acquire,
    Peek,
    /// Extend the lease if it is this owner's.
    Renew,
    /// Write *done*, whoever has the lease: the handler did succeed.
    Complete,
    /// Drop the lease if it is this owner's.
    Release,
}

/// What the key holds after an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Nothing,
    Mine,
    Theirs,
    Done,
}

/// A store, with the event's key in it.
#[derive(Debug)]
pub(super) enum AtomicStore {
    Memory(MemoryStore, memory::KeyDigest),
    Redis(String),
    Upstash(Upstash, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LeaseStage {
    /// About to start an operation: at first, after a pause, or while the handler runs.
    Before(Operation),
    Awaiting {
        operation: Operation,
        retried: bool,
    },
}

#[derive(Debug)]
pub(super) struct AtomicClaim {
    store: AtomicStore,
    state: LeaseStage,
    /// The reply that follows a release.
    released: Ending,
}

impl AtomicClaim {
    pub(super) fn new(store: AtomicStore) -> Self {
        Self { store, state: LeaseStage::Before(Operation::Acquire), released: Ending::HandlerFailed }
    }

    pub(super) fn next(&mut self, answer: Answer, progress: &mut Progress) -> Step {
        match (self.state, answer) {
            (_, Answer::Handled { succeeded }) => {
                progress.begin_phase();
                let succeeded = succeeded && progress.handler_started();
                self.start(if succeeded { Operation::Complete } else { Operation::Release }, false, progress)
            }
            (LeaseStage::Before(Operation::Renew), _) if !progress.may_renew() => progress.handle(),
            (LeaseStage::Before(operation), _) => {
                if operation == Operation::Renew {
                    progress.begin_phase();
                }
                self.start(operation, false, progress)
            }
            (LeaseStage::Awaiting { operation, retried }, answer) => match self.read(answer) {
                // The commonest failure is a connection that was closed while idle.
                Err(_) if !retried && progress.patience_ms() > 0 => self.start(operation, true, progress),
                result => self.after(operation, result, progress),
            },
        }
    }

    fn start(&mut self, operation: Operation, retried: bool, progress: &mut Progress) -> Step {
        let keep_ms = if operation == Operation::Complete { progress.ttl_ms } else { progress.lease_ms };
        let command = |key| redis::command(operation, key, progress.token, keep_ms);
        let call = match &self.store {
            AtomicStore::Memory(store, key) => {
                let result = store.apply(operation, *key, progress.token, keep_ms, progress.now_ms);
                return self.after(operation, result, progress);
            }
            AtomicStore::Redis(key) => Call::Redis { command: command(key) },
            AtomicStore::Upstash(upstash, key) => Call::Http(upstash.request(&command(key))),
        };
        let giving_up = operation == Operation::Release && self.released == Ending::Unavailable;
        self.state = LeaseStage::Awaiting { operation, retried: retried || giving_up };
        if giving_up { progress.clean_up(call, self.released) } else { progress.call(call) }
    }

    fn read(&self, answer: Answer) -> Result<Holder, String> {
        match (&self.store, answer) {
            (AtomicStore::Redis(_), Answer::Integer { value }) => redis::held(value),
            (AtomicStore::Upstash(upstash, _), Answer::Http { status, body }) => {
                redis::held(upstash.integer(status, &body)?)
            }
            (_, other) => Err(other.into_cause()),
        }
    }

    fn after(&mut self, operation: Operation, result: Result<Holder, String>, progress: &mut Progress) -> Step {
        use Operation::{Acquire, Complete, Peek, Release, Renew};
        if let Err(cause) = &result
            && operation != Complete
        {
            progress.warn_failed(cause);
        }
        match (operation, result) {
            (Acquire | Peek, Ok(Holder::Done)) => progress.reply(Ending::Duplicate),
            (Acquire, result @ Ok(Holder::Mine)) | (Renew, result) => {
                if result.is_ok_and(|held| held != Holder::Mine) {
                    progress.warn_lapsed();
                }
                self.state = LeaseStage::Before(Renew);
                progress.handle()
            }
            (Acquire | Peek, Ok(Holder::Theirs)) => {
                self.state = LeaseStage::Before(Peek);
                progress.pause().unwrap_or_else(|| progress.reply(Ending::Busy))
            }
            // The other copy failed. This one does not take over: its sender has waited long enough.
            (Acquire | Peek, Ok(_)) => progress.reply(Ending::Busy),
            (Acquire, Err(_)) => {
                // The lease may have been written although its answer was lost.
                self.released = Ending::Unavailable;
                self.start(Release, false, progress)
            }
            (Peek, Err(_)) => progress.reply(Ending::Unavailable),
            (Complete, Ok(_)) => progress.reply(Ending::Accepted),
            (Complete, Err(cause)) => {
                self.state = LeaseStage::Before(Complete);
                progress.retry_done(&cause)
            }
            (Release, _) => progress.reply(self.released),
        }
    }
}
