//! The protocol for a user's `add`/`remove` store: a lock, and a *done* mark.
//!
//! Such a store can neither extend a key nor say who added it. With one lock key, renewing would mean letting go for a
//! moment, and a stalled holder could remove its successor's lock. So time is cut into slots of half a lease, and each
//! slot has its own lock key. A holder has the keys of this slot and the next, and renews by adding the one after. It
//! removes only keys that it added, and a successor's are always later ones. Instances must share the lease's length,
//! and their clocks must agree to within a sixth of it.
//!
//! Without `has`, the mark is looked for by adding it: a *probe*, which is removed at once. Anyone who met a probe would
//! take it for *done* and lose the event, so a probe exists only under the lock, and expires before the lock does.

use super::{
    Answer, Call, Step,
    progress::{Ending, Progress},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LockStage {
    /// At first, or after a pause.
    Idle,
    /// `has(done)`, without the lock.
    Looking,
    /// Adding a slot's key. `last` is the second of the two.
    Locking {
        slot: u64,
        last: bool,
    },
    /// `has(done)` again, since the last holder may have finished just before the lock was taken.
    Checking,
    Probing {
        until_ms: u64,
    },
    Unprobing,
    Handling,
    Renewing {
        slot: u64,
    },
    /// After a pause between tries to add the mark.
    Unmarked,
    Marking,
    /// Removing the lock's keys, before a reply or, with `None`, a pause.
    Unlocking(Option<Ending>),
}

#[derive(Debug)]
pub(super) struct TwoKeys {
    /// The source and the id.
    event: String,
    state: LockStage,
    can_look: bool,
    /// It has met another copy's lock, and now only waits for the outcome.
    waiting: bool,
    /// The slots whose keys it added, in order.
    slots: Vec<u64>,
    /// The first slot that it has not asked for.
    next_slot: u64,
}

impl TwoKeys {
    pub(super) fn new(source: &str, id: &str) -> Self {
        let event = format!("{source}:{id}");
        Self { event, state: LockStage::Idle, can_look: true, waiting: false, slots: Vec::new(), next_slot: 0 }
    }

    pub(super) fn next(&mut self, answer: Answer, progress: &mut Progress) -> Step {
        use Answer::{Flag, Handled, Ready, Unsupported};
        match (self.state, answer) {
            // A probe may be standing, so the lock must outlast it.
            (LockStage::Probing { .. } | LockStage::Unprobing, Handled { .. }) => progress.reply(Ending::Unavailable),
            (_, Handled { succeeded }) => {
                progress.begin_phase();
                if succeeded && progress.handler_started() {
                    return self.mark(progress);
                }
                self.unlock(Some(Ending::HandlerFailed), progress)
            }

            (LockStage::Idle, _) if self.can_look => {
                self.call(LockStage::Looking, Call::Has { key: self.mark_key() }, progress)
            }
            (LockStage::Looking, Flag { value: true }) => progress.reply(Ending::Duplicate),
            (LockStage::Looking, Flag { value: false }) if self.waiting => self.unlock(None, progress),
            (LockStage::Idle, _) | (LockStage::Looking, Flag { value: false }) => {
                self.lock(slot_now(progress), false, progress)
            }
            (LockStage::Looking, Unsupported) => {
                self.can_look = false;
                self.lock(slot_now(progress), false, progress)
            }

            (LockStage::Locking { .. }, Flag { value: false }) => self.unlock(None, progress),
            (LockStage::Locking { slot, last }, Flag { value: true }) => {
                self.slots.push(slot);
                self.next_slot = slot + 1;
                if last { self.check(progress) } else { self.lock(slot + 1, true, progress) }
            }

            (LockStage::Checking, Flag { value: true }) => self.unlock(Some(Ending::Duplicate), progress),
            (LockStage::Checking, Flag { value: false }) | (LockStage::Unprobing, Ready) => self.run(progress),
            // Past this time the key may be a successor's probe, or its real mark.
            (LockStage::Probing { until_ms }, Flag { .. }) if progress.now_ms >= until_ms => too_slow(progress),
            (LockStage::Probing { .. }, Flag { value: false }) => self.unlock(Some(Ending::Duplicate), progress),
            (LockStage::Probing { .. }, Flag { value: true }) => {
                self.call(LockStage::Unprobing, Call::Remove { key: self.mark_key() }, progress)
            }
            (LockStage::Probing { .. } | LockStage::Unprobing, failed) => {
                progress.warn_failed(&failed.into_cause());
                progress.reply(Ending::Unavailable)
            }
            (LockStage::Looking | LockStage::Locking { .. } | LockStage::Checking, failed) => {
                progress.warn_failed(&failed.into_cause());
                self.unlock(Some(Ending::Unavailable), progress)
            }

            (LockStage::Handling, _) => {
                progress.begin_phase();
                self.renew(progress)
            }
            (LockStage::Renewing { slot }, answer) => self.renewed(slot, answer, progress),

            (LockStage::Unmarked, _) => self.mark(progress),
            (LockStage::Marking, Flag { .. }) => self.unlock(Some(Ending::Accepted), progress),
            (LockStage::Marking, failed) => {
                self.state = LockStage::Unmarked;
                progress.retry_done(&failed.into_cause())
            }

            (LockStage::Unlocking(then), Ready) => self.unlock(then, progress),
            (LockStage::Unlocking(then), failed) => {
                progress.warn_failed(&failed.into_cause());
                progress.reply(then.unwrap_or(Ending::Unavailable))
            }
        }
    }

    fn lock(&mut self, slot: u64, last: bool, progress: &Progress) -> Step {
        let add = Call::Add { key: self.lock_key(slot), ttl_ms: progress.lease_ms };
        self.call(LockStage::Locking { slot, last }, add, progress)
    }

    fn check(&mut self, progress: &mut Progress) -> Step {
        let key = self.mark_key();
        if self.can_look {
            return self.call(LockStage::Checking, Call::Has { key }, progress);
        }
        let (ttl_ms, skew_ms) = (progress.lease_ms / 6, progress.lease_ms / 6);
        let until_ms = progress.now_ms + ttl_ms;
        // An instance whose clock is ahead sees the lock end early, and the probe must be gone by then.
        if until_ms + skew_ms >= self.locked_until_ms(progress) {
            return too_slow(progress);
        }
        self.call(LockStage::Probing { until_ms }, Call::Add { key, ttl_ms }, progress)
    }

    fn run(&mut self, progress: &mut Progress) -> Step {
        if self.waiting {
            return self.unlock(Some(Ending::Busy), progress);
        }
        if progress.now_ms >= self.locked_until_ms(progress) {
            return too_slow(progress);
        }
        self.handle(progress)
    }

    fn handle(&mut self, progress: &mut Progress) -> Step {
        self.state = LockStage::Handling;
        progress.handle()
    }

    fn renew(&mut self, progress: &mut Progress) -> Step {
        let now = slot_now(progress);
        let slot = self.next_slot.max(now);
        if slot > now + 1 || !progress.may_renew() {
            return self.handle(progress);
        }
        if self.next_slot < now {
            progress.warn_lapsed();
        }
        self.slots.retain(|held| held + 1 >= now);
        self.call(
            LockStage::Renewing { slot },
            Call::Add { key: self.lock_key(slot), ttl_ms: progress.lease_ms },
            progress,
        )
    }

    fn renewed(&mut self, slot: u64, answer: Answer, progress: &mut Progress) -> Step {
        match answer {
            Answer::Flag { value: true } => self.slots.push(slot),
            // The key is a successor's, or was added by a try whose answer was lost. Either way it keeps copies out.
            Answer::Flag { value: false } => progress.warn_lapsed(),
            failed => {
                progress.warn_failed(&failed.into_cause());
                return self.handle(progress);
            }
        }
        self.next_slot = slot + 1;
        self.renew(progress)
    }

    fn mark(&mut self, progress: &Progress) -> Step {
        self.call(LockStage::Marking, Call::Add { key: self.mark_key(), ttl_ms: progress.ttl_ms }, progress)
    }

    /// The latest key goes first, so that a copy that gets the present one finds the next one free.
    fn unlock(&mut self, then: Option<Ending>, progress: &mut Progress) -> Step {
        if let Some(slot) = self.slots.pop() {
            self.state = LockStage::Unlocking(then);
            let remove = Call::Remove { key: self.lock_key(slot) };
            return progress.clean_up(remove, then.unwrap_or(Ending::Busy));
        }
        if let Some(outcome) = then {
            return progress.reply(outcome);
        }
        (self.state, self.waiting) = (LockStage::Idle, true);
        progress.pause().unwrap_or_else(|| progress.reply(Ending::Busy))
    }

    fn call(&mut self, state: LockStage, call: Call, progress: &Progress) -> Step {
        self.state = state;
        progress.call(call)
    }

    fn locked_until_ms(&self, progress: &Progress) -> u64 {
        self.next_slot * slot_ms(progress)
    }

    fn lock_key(&self, slot: u64) -> String {
        format!("oncehook:lock:{slot}:{}", self.event)
    }

    fn mark_key(&self) -> String {
        format!("oncehook:done:{}", self.event)
    }
}

fn slot_ms(progress: &Progress) -> u64 {
    progress.lease_ms / 2
}

fn slot_now(progress: &Progress) -> u64 {
    progress.now_ms / slot_ms(progress)
}

/// Leaves the lock to lapse, which it is about to do.
fn too_slow(progress: &mut Progress) -> Step {
    progress.warn("the claim store was too slow for the lease; lengthen the lease");
    progress.reply(Ending::Unavailable)
}
