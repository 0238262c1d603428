//! What the engine needs of a subject.

use super::{
    Cause, Trial,
    choice::{Choices, Tape},
};

/// Plays runs against one subject, one at a time. An error means that the job cannot be done; a
/// fault of the subject's goes into the trial.
pub(crate) trait Tester {
    /// The concrete inputs of one run, which mean the same after the actors change.
    type Script: Clone + Send;

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Self::Script>>;

    /// `None` if the script answers something that the subject no longer asks.
    fn replay(&mut self, script: &Self::Script) -> anyhow::Result<Option<Trial<Self::Script>>>;

    /// Like `play`, but a subject in virtual time may leave out the script and the events.
    fn play_quickly(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Self::Script>> {
        self.play(choices)
    }

    /// Says how many runs of the search come before the next that it plays. The tester that shrinks
    /// is never told.
    fn move_to(&mut self, _place: u64) {}

    /// Tells the tester that shrinks of each new cause. It may take out faults that are incidental.
    fn found(&mut self, _cause: &mut Cause) {}

    /// The `nth` script that is strictly smaller, the boldest first.
    fn smaller(&self, _script: &Self::Script, _nth: usize) -> Option<Self::Script> {
        None
    }

    /// `tape` without the `nth` of its large parts, such as one of several conversations.
    fn without_part(&self, _tape: &Tape, _nth: usize) -> Option<Tape> {
        None
    }

    /// Edits of `tape`, a run of that many steps, for when no choice can be dropped or lowered.
    fn edits(&self, _tape: &Tape, _steps: usize) -> Vec<Tape> {
        Vec::new()
    }
}
