use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::Attempt;

/// Renews all of a store's running claims from one task, so that a quick handler costs no task and no timer.
pub(super) struct Renewer {
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: BTreeMap<u64, Arc<Attempt>>,
    ticking: bool,
}

impl Renewer {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, state: Mutex::default() }
    }

    pub(super) fn add(self: &Arc<Self>, attempt: &Arc<Attempt>) {
        let mut state = self.state.lock();
        state.running.insert(attempt.token, attempt.clone());
        let was_ticking = std::mem::replace(&mut state.ticking, true);
        drop(state);
        if !was_ticking {
            tokio::spawn(Ticker { renewer: self.clone(), stopped: false }.run());
        }
    }

    pub(super) fn remove(&self, token: u64) {
        self.state.lock().running.remove(&token);
    }
}

struct Ticker {
    renewer: Arc<Renewer>,
    stopped: bool,
}

impl Ticker {
    /// Ends at the first tick that finds nothing running.
    async fn run(mut self) {
        while !self.stopped {
            tokio::time::sleep(self.renewer.interval).await;
            let running = {
                let mut state = self.renewer.state.lock();
                state.ticking = !state.running.is_empty();
                self.stopped = !state.ticking;
                state.running.values().cloned().collect::<Vec<_>>()
            };
            for attempt in running {
                tokio::spawn(async move { attempt.renew().await });
            }
        }
    }
}

/// A store can outlive the runtime that its ticker ran on; the next claim then starts another.
impl Drop for Ticker {
    fn drop(&mut self) {
        if !self.stopped {
            self.renewer.state.lock().ticking = false;
        }
    }
}
