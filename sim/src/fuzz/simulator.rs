//! The simulator, with a fuzzer's bytes as its choices. `SAMPLOOP_PLANT` names a bug to plant.

use std::{cell::RefCell, env, ops::Range};

use super::{Verdict, Violation, broken, violation::panicked};
use crate::{
    Counts,
    engine::{
        Cause, Tester,
        choice::Choices,
        search::{Runs, Search},
    },
    judge::Invariant,
    subjects::world::{Origin, World},
};

thread_local! {
    static WORLD: RefCell<anyhow::Result<World>> = RefCell::new(world());
}

fn world() -> anyhow::Result<World> {
    let plant = env::var("SAMPLOOP_PLANT").ok().filter(|name| !name.is_empty());
    Ok(World::new(Origin { plant, policy: None }.plan()?)?)
}

pub(super) fn check(bytes: &[u8]) -> Verdict {
    play(Choices::from_bytes(bytes)).map(drop)
}

/// Runs these seeds on this thread, up to the first violation, and counts the marks reached.
#[doc(hidden)]
pub fn seeds(seeds: Range<u64>) -> Result<Counts, Violation> {
    let mut counts = Counts::default();
    for seed in seeds {
        let with_seed =
            |it: Violation| Violation { message: format!("seed {seed}: {}", it.message), ..it };
        counts.merge(&play(Choices::seeded(seed)).map_err(with_seed)?);
    }
    Ok(counts)
}

fn play(choices: Choices<'_>) -> Result<Counts, Violation> {
    WORLD.with_borrow_mut(|world| {
        let world = world.as_mut().map_err(|error| broken("cannot-plant", "", error))?;
        let trial = world.play_quickly(&mut choices.unrecorded());
        let mut trial = trial.map_err(|error| broken("cannot-play", "", error))?;
        match trial.violations.pop() {
            None => Ok(trial.reached),
            Some((it, _)) if it.code == Invariant::Crash.explain().code => {
                Err(panicked(&it.message))
            }
            Some((it, _)) => Err(broken("simulated", it.code, it.message)),
        }
    })
}

/// The failure that `bytes` lead to, shrunk as a seed's would be.
pub(super) fn cause(bytes: &[u8]) -> Option<Cause> {
    let search = Search { until_first_failure: true, ..Search::new(Runs::Bytes(bytes)) };
    search.run_quietly(world).ok()?.causes.pop()
}

pub(super) fn narrate(bytes: &[u8], steps: &mut Vec<String>) {
    let Some(cause) = cause(bytes) else { return };
    let timeline = crate::report::Timeline::of(&cause.trial, &cause.violation.code);
    steps.extend(timeline.to_string().lines().map(Into::into));
}
