//! What all threads have learnt about how long to wait.

use std::time::Duration;

/// A silence after which a server is probably idle, on top of its slowest turns.
const BRIEF: Duration = Duration::from_millis(250);

/// Whose call it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Search,
    Shrink,
    /// Its verdict is final, so it saves no time.
    Confirm,
}

#[derive(Default)]
pub(super) struct Pace {
    timeout: Duration,
    /// The longest that the server has taken over a turn.
    slowest: Duration,
    /// How long after a cancel the server has been seen to go on.
    lag: Duration,
    /// Whether a replay has confirmed a hang.
    pub has_hung: bool,
    /// Whether it has answered a ping within a call, or has only ever ignored them.
    pub answers_pings: Option<bool>,
    pub cancels: u64,
    pub is_unbounded: bool,
    /// Times that a process had stopped sampling.
    pub stopped_sampling: u64,
    /// Calls that were left in a silence which proves nothing.
    pub given_up: u64,
}

impl Pace {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    pub fn note_turn(&mut self, time: Duration) {
        self.slowest = self.slowest.max(time);
    }

    pub fn note_lag(&mut self, time: Duration) {
        // The connection may have lain idle for part of it.
        self.lag = self.lag.max((time + BRIEF / 25).min(self.brief()));
    }

    /// For a silence that proves nothing.
    pub fn brief(&self) -> Duration {
        (BRIEF + 3 * self.slowest).min(self.timeout)
    }

    /// For a silence that is a hang. The search waits in full until one is confirmed, since a hang
    /// that is rare will not be, and then has to stand on its own.
    pub fn patience(&self, role: Role) -> Duration {
        match role {
            Role::Shrink => self.brief(),
            Role::Search if self.has_hung => self.brief(),
            _ => self.timeout,
        }
    }

    /// How long to watch for the server to go on after a cancel. If that is too short, the
    /// request turns up in a later call, and lengthens it.
    pub fn after_cancel(&self, role: Role) -> Duration {
        let least = match role {
            Role::Confirm => self.brief(),
            _ if self.cancels < 3 => BRIEF / 5 + 2 * self.slowest,
            Role::Shrink => BRIEF / 25,
            Role::Search => Duration::ZERO,
        };
        least.max(2 * self.lag).min(self.timeout)
    }
}
