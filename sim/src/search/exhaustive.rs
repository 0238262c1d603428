//! Every sequence of choices within a small scope.

use super::{Outcome, Tally, Worker};
use crate::{
    choice::{Choices, Odometer, Tape},
    world::World,
};

/// The bounds of an enumeration. Content, such as texts and inputs, is always at its plainest.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Scope {
    pub requests: u64,
    pub parallel_calls: usize,
    pub faults: usize,
}

/// Returns whether it finished. `progress` is given each new cause's tape, and may stop it.
pub(crate) fn enumerate(
    world: &mut World,
    faults: usize,
    tally: &mut Tally,
    mut progress: impl FnMut(&Tally, Option<Tape>) -> anyhow::Result<bool>,
) -> anyhow::Result<bool> {
    let mut odometer = Odometer::new(faults);
    let finished = loop {
        let mut choices = Choices::enumerating(&mut odometer);
        let trace = world.play(&mut choices, false);
        let (tape, causes) = (choices.into_tape(), tally.causes.len());
        let violations = trace.violation.into_iter().collect();
        tally.add(
            tally.runs,
            Outcome {
                digest: trace.digest,
                sampling_requests: trace.sampling_requests,
                violations,
            },
        );
        let is_new = tally.causes.len() > causes;
        let goes_on = !(is_new || tally.runs.is_multiple_of(1024))
            || progress(tally, is_new.then_some(tape))?;
        let has_more = odometer.advance();
        if !(goes_on && has_more) {
            break !has_more;
        }
    };
    tally.counts = world.take_counts();
    Ok(finished)
}
