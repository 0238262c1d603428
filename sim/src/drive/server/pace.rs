//! What all threads have learnt about how long to wait, and about which runs are worth their cost.

use std::time::Duration;

use crate::mark::{Counts, Mark, MarkSet};

/// A silence after which a server is probably idle, on top of its slowest turns.
const BRIEF: Duration = Duration::from_millis(250);

/// How often a fault may crash or hang the server before it is left out.
const MAX_RESTARTS: u64 = 3;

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
    /// Whether a call has been left unanswered for the whole timeout.
    pub has_hung: bool,
    /// How long after a cancel the server has been seen to go on.
    pub afterlife: Duration,
    /// Whether it has answered a ping within a call, or has only ever ignored them.
    pub answers_pings: Option<bool>,
    pub cancels: u64,
    pub runs: u64,
    pub long_runs: u64,
    pub is_unbounded: bool,
    /// Calls that were sent tools.
    pub loops: u64,
    /// Times that a process had stopped sampling.
    pub worn_out: u64,
    /// The restarts that each fault came just before.
    pub restarts: Counts,
}

impl Pace {
    /// For a silence that proves nothing.
    pub fn brief(&self, timeout: Duration) -> Duration {
        (BRIEF + 3 * self.slowest).min(timeout)
    }

    /// For a silence that is a hang. Once there has been one, the full wait is left to the replay.
    pub fn patience(&self, role: Role, timeout: Duration) -> Duration {
        if self.has_hung && role != Role::Confirm { self.brief(timeout) } else { timeout }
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

    /// Each round repeats the history, so one run to a high bound costs as much as hundreds.
    pub fn affords_long_run(&self, role: Role) -> bool {
        if role == Role::Search { self.long_runs < 2 + self.runs / 2000 } else { self.is_unbounded }
    }

    pub fn too_costly(&self) -> impl Iterator<Item = Mark> {
        Mark::ALL.iter().copied().filter(|&mark| self.restarts[mark] >= MAX_RESTARTS)
    }

    pub fn allowed(&self, role: Role, faults: MarkSet) -> MarkSet {
        faults.without(self.too_costly().filter(|_| role == Role::Search))
    }
}
