//! On 2026-07-28 a client may send a retry again under a new id. The first answer to any of the
//! attempts carries the run on; a later one repeats or forks it.

use super::{Audit, run::RunKey};

/// The latest retry of a run.
#[derive(Default)]
pub(super) struct Retry {
    /// The hash of its origin, state and responses, which all of its attempts share.
    pub digest: Option<u64>,
    /// How many attempts have neither failed nor been cancelled.
    live: u32,
    answered: bool,
}

impl Retry {
    pub fn answered(digest: u64) -> Self {
        Self { digest: Some(digest), live: 0, answered: true }
    }

    pub fn may_be_resent(&self) -> bool {
        self.digest.is_some() && !self.answered
    }

    fn awaits(&self, digest: u64) -> bool {
        self.digest == Some(digest) && !self.answered
    }

    /// Call it once for each attempt: at its cancel or at its response, whichever is first.
    pub fn end_attempt(&mut self, digest: u64) {
        if self.awaits(digest) {
            self.live = self.live.saturating_sub(1);
        }
    }

    /// Takes an attempt's response. Returns false if another has been answered before it.
    pub fn settle(&mut self, digest: u64, answered: bool) -> bool {
        let counts = self.awaits(digest);
        if counts {
            self.answered = answered;
        }
        counts
    }
}

impl Audit {
    pub(super) fn first_attempt(&mut self, key: RunKey, digest: u64) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let retry = Retry { digest: Some(digest), live: 1, answered: false };
        let before = std::mem::replace(&mut run.retry, retry).digest;
        self.suspended.by_retry.insert(digest, key);
        if let Some(other) = run.spare_for.take().and_then(|other| self.runs.get_mut(&other))
            && other.retry.digest == before
        {
            other.spare_for = Some(key);
        }
    }

    /// Returns the run whose latest retry this repeats.
    pub(super) fn later_attempt(&mut self, digest: u64) -> Option<RunKey> {
        let key = *self.suspended.by_retry.get(&digest)?;
        let run = self.runs.get_mut(&key)?;
        if run.retry.may_be_resent() {
            run.retry.live = run.retry.live.saturating_add(1);
            run.cancelled = false;
        }
        Some(key)
    }

    pub(super) fn cancel_attempt(&mut self, key: RunKey, digest: u64) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        run.retry.end_attempt(digest);
        if run.retry.awaits(digest) && run.retry.live == 0 {
            self.cancel_run(key);
        }
    }
}
