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

#[derive(Clone, Default)]
pub(super) struct Pace {
    /// The longest that the server has taken over a turn.
    pub slowest: Duration,
    /// Whether a replay has confirmed a hang.
    pub has_hung: bool,
    /// How long after a cancel the server has been seen to go on.
    pub afterlife: Duration,
    /// Whether it has answered a ping within a call, or has only ever ignored them.
    pub answers_pings: Option<bool>,
    pub cancels: u64,
    pub is_unbounded: bool,
    /// Calls that were sent tools.
    pub loops: u64,
    /// Times that a process had stopped sampling.
    pub worn_out: u64,
    /// Calls that were left in a silence which proves nothing.
    pub given_up: u64,
}

impl Pace {
    /// For a silence that proves nothing.
    pub fn brief(&self, timeout: Duration) -> Duration {
        (BRIEF + 3 * self.slowest).min(timeout)
    }

    /// For a silence that is a hang. The search waits in full until one is confirmed, since a hang
    /// that is rare will not be, and then has to stand on its own.
    pub fn patience(&self, role: Role, timeout: Duration) -> Duration {
        match role {
            Role::Shrink => self.brief(timeout),
            Role::Search if self.has_hung => self.brief(timeout),
            _ => timeout,
        }
    }

    /// How long to watch for the server to go on after a cancel. If that is too short, the
    /// request turns up in a later call, and lengthens it.
    pub fn vigil(&self, role: Role, timeout: Duration) -> Duration {
        let least = match role {
            Role::Confirm => self.brief(timeout),
            _ if self.cancels < 3 => BRIEF / 5 + 2 * self.slowest,
            Role::Shrink => BRIEF / 25,
            Role::Search => Duration::ZERO,
        };
        least.max(2 * self.afterlife).min(timeout)
    }
}
