//! Every sequence of choices within a small scope.

use std::sync::{Mutex, mpsc};

use super::{
    Outcome, Tally, Worker,
    ordered::{self, Then},
};
use crate::{
    engine::choice::{Choices, Odometer, Tape},
    mark::Counts,
    subjects::world::{Plan, World},
};

/// The bounds of an enumeration. Content, such as texts and inputs, is always at its plainest.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Scope {
    pub requests: u64,
    pub parallel_calls: usize,
    pub faults: usize,
}

/// How to go through a scope.
pub(crate) struct Enumeration {
    pub faults: usize,
    pub jobs: usize,
    pub until_first_failure: bool,
}

/// The most runs of one branch that a thread plays before it hands the rest back.
const BATCH: usize = 256;
/// How many branches are out at once. It is not the number of jobs, so that the order is not either.
const WIDTH: usize = 64;

struct Batch {
    /// Each with its tape, if it failed.
    runs: Vec<(Outcome, Option<Tape>)>,
    counts: Counts,
    rest: Option<Odometer>,
}

impl Enumeration {
    /// Returns whether it finished, too. `progress` is given each new cause's tape, and may stop it.
    pub fn run(
        &self,
        plan: &Plan,
        mut progress: impl FnMut(&Tally, Option<Tape>) -> anyhow::Result<bool>,
    ) -> anyhow::Result<(Tally, bool)> {
        let (queue, queued) = mpsc::channel();
        queue.send((0, Odometer::new(self.faults)))?;
        let queued = Mutex::new(queued);
        let next = |world: &mut World| {
            let branch = queued.lock().ok().and_then(|queued| queued.recv().ok());
            Ok(branch.map(|(number, odometer)| (number, self.batch(world, odometer))))
        };
        let (mut tally, mut finished) = (Tally::default(), false);
        let (sum, is_done, mut waiting, mut sent, mut out) =
            (&mut tally, &mut finished, Vec::new(), 1, 1);
        let take = move |Batch { runs, counts, rest }| {
            for (outcome, tape) in runs {
                let causes = sum.causes.len();
                sum.add(sum.runs, outcome);
                if sum.causes.len() > causes {
                    progress(sum, tape)?;
                }
            }
            sum.counts.merge(&counts);
            if let Some(mut rest) = rest {
                waiting.extend(rest.split_off());
                waiting.push(rest);
            }
            out -= 1;
            while out < WIDTH
                && let Some(branch) = waiting.pop()
            {
                queue.send((sent, branch))?;
                (sent, out) = (sent + 1, out + 1);
            }
            *is_done = out == 0;
            let has_failed = self.until_first_failure && !sum.causes.is_empty();
            Ok(if progress(sum, None)? && !has_failed && out > 0 { Then::GoOn } else { Then::Stop })
        };
        ordered::run(self.jobs.min(WIDTH), || Ok(World::new(plan.clone())?), next, take)?;
        Ok((tally, finished))
    }

    fn batch(&self, world: &mut World, odometer: Odometer) -> Batch {
        let (mut runs, mut rest) = (Vec::with_capacity(BATCH), Some(odometer));
        while runs.len() < BATCH
            && let Some(odometer) = &mut rest
        {
            let mut choices = Choices::enumerating(odometer);
            let trace = world.play(&mut choices, false);
            let tape = Some(choices.into_tape()).filter(|_| trace.violation.is_some());
            let ends_search = self.until_first_failure && tape.is_some();
            runs.push((trace.into(), tape));
            rest.take_if(|odometer| !odometer.advance());
            if ends_search {
                break;
            }
        }
        Batch { runs, counts: world.take_counts(), rest }
    }
}
