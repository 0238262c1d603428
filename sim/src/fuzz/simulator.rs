//! The simulator, on seeds that a fuzzer picks and edits. `SAMPLOOP_PLANT` names a bug to plant.

use std::{
    cell::{LazyCell, RefCell},
    env,
    ops::Range,
};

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

/// The variable that names a bug to plant.
pub(crate) const PLANT: &str = "SAMPLOOP_PLANT";

thread_local! {
    /// Without the real runtime, and on it.
    static WORLDS: [LazyCell<RefCell<anyhow::Result<World>>>; 2] =
        [LazyCell::new(|| world(false).into()), LazyCell::new(|| world(true).into())];
}

fn world(on_runtime: bool) -> anyhow::Result<World> {
    let plant = env::var(PLANT).ok().filter(|name| !name.is_empty());
    let mut plan = Origin { plant, policy: None }.plan()?;
    plan.profile.on_runtime = Some(on_runtime);
    Ok(World::new(plan)?)
}

pub(super) fn check<const ON_RUNTIME: bool>(bytes: &[u8]) -> Verdict {
    play(Choices::edited_seed(bytes), ON_RUNTIME).map(drop)
}

/// Runs these seeds on this thread, up to the first violation, and counts the marks reached.
/// Every tenth is on the real runtime.
#[doc(hidden)]
pub fn seeds(seeds: Range<u64>) -> Result<Counts, Violation> {
    let mut counts = Counts::default();
    for seed in seeds {
        let with_seed =
            |it: Violation| Violation { message: format!("seed {seed}: {}", it.message), ..it };
        counts.merge(&play(Choices::seeded(seed), seed % 10 == 9).map_err(with_seed)?);
    }
    Ok(counts)
}

fn play(choices: Choices<'_>, on_runtime: bool) -> Result<Counts, Violation> {
    WORLDS.with(|worlds| {
        let mut world = worlds[usize::from(on_runtime)].borrow_mut();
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
pub(super) fn cause(bytes: &[u8], on_runtime: bool) -> Option<Cause> {
    let search = Search { until_first_failure: true, ..Search::new(Runs::Bytes(bytes)) };
    search.run_quietly(|| world(on_runtime)).ok()?.causes.pop()
}

pub(super) fn narrate<const ON_RUNTIME: bool>(bytes: &[u8], steps: &mut Vec<String>) {
    let Some(cause) = cause(bytes, ON_RUNTIME) else { return };
    let timeline = crate::report::Timeline::of(&cause.trial, &cause.violation.code);
    steps.extend(timeline.to_string().lines().map(Into::into));
}
