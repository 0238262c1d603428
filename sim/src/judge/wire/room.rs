//! Keeps memory bounded in a log of very many abandoned runs.
//!
//! Nothing on the wire says that a run was abandoned, so the oldest that await nothing are taken to
//! be. If one goes on after all, the log is refused rather than misjudged.

use super::{
    Audit, Error, MAX_OPEN, Unjudged,
    run::{Outcome, Run},
};

/// Room is made for this many at once, so that few messages pay for a search.
const BATCH: usize = MAX_OPEN / 10;

impl Audit {
    pub(super) fn make_room(&mut self) -> Result<(), Error> {
        if self.tasks.len() > MAX_OPEN + BATCH {
            self.forget_oldest_tasks(BATCH);
        }
        if self.runs.len() > MAX_OPEN + BATCH {
            let resting = self.runs.iter().filter(|(_, run)| is_resting(run));
            let oldest: Vec<_> = resting.map(|(&key, _)| key).take(BATCH).collect();
            if oldest.len() < BATCH {
                return Err(Error::TooManyOpen);
            }
            oldest.into_iter().for_each(|key| self.forget_run(key));
            self.suspended.mid_session = true;
            self.coverage.unjudged.insert(Unjudged::ForgottenRuns);
        }
        if self.session.unanswered() > MAX_OPEN { Err(Error::TooManyOpen) } else { Ok(()) }
    }

    fn forget_run(&mut self, key: super::run::RunKey) {
        let Some(run) = self.runs.get(&key) else { return };
        let uses = run.threads.iter().flat_map(|thread| &thread.uses);
        let signs = uses.map(|tool_use| tool_use.exact_hash());
        for sign in signs.chain(run.waiting.as_ref().map(|waiting| waiting.token)) {
            self.forgotten.insert(sign);
        }
        self.close_run(key);
    }

    /// Refuses the log if `sign` is a state, a use or a task of a run that was forgotten.
    pub(super) fn refuse_if_forgotten(&mut self, sign: u64) {
        if self.forgotten.contains(sign) {
            self.refusal = Some(Error::TooManyOpen);
        }
    }
}

/// Whether no request of the run, nor its outer call, awaits a response.
fn is_resting(run: &Run) -> bool {
    run.waiting.is_some() || !run.owned && run.last != Outcome::Waiting
}
