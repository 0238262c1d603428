//! The simulator, on seeds that a fuzzer picks and edits. `SAMPLOOP_PLANT` names a bug to plant.

use std::{
    cell::{LazyCell, RefCell},
    env,
};

use super::{Verdict, broken, violation::panicked};
use crate::{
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

/// The bug that [`PLANT`] names.
pub(crate) fn planted() -> Option<String> {
    env::var(PLANT).ok().filter(|name| !name.is_empty())
}

fn world(on_runtime: bool) -> anyhow::Result<World> {
    let mut plan = Origin { plant: planted(), policy: None }.plan()?;
    plan.profile.on_runtime = Some(on_runtime);
    Ok(World::new(plan)?)
}

pub(super) fn check<const ON_RUNTIME: bool>(bytes: &[u8]) -> Verdict {
    WORLDS.with(|worlds| {
        let mut world = worlds[usize::from(ON_RUNTIME)].borrow_mut();
        let world = world.as_mut().map_err(|error| broken("cannot-plant", "", error))?;
        let trial = world.play_quickly(&mut Choices::edited_seed(bytes).unrecorded());
        let mut trial = trial.map_err(|error| broken("cannot-play", "", error))?;
        match trial.violations.pop() {
            None => Ok(()),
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
