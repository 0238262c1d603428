//! The simulator, with a fuzzer's bytes as its choices. `SAMPLOOP_PLANT` names a bug to plant.

use std::{cell::RefCell, env, ops::Range};

use super::{Verdict, Violation};
use crate::{
    Counts,
    engine::{choice::Choices, search::Origin},
    judge::Invariant,
    report::Timeline,
    subjects::world::World,
};

thread_local! {
    static WORLD: RefCell<anyhow::Result<World>> = RefCell::new({
        let plant = env::var("SAMPLOOP_PLANT").ok().filter(|name| !name.is_empty());
        Origin { plant, policy: None }.plan().and_then(|plan| Ok(World::new(plan)?))
    });
}

pub(super) fn check(bytes: &[u8]) -> Verdict {
    play(Choices::from_bytes(bytes))
}

/// Runs these seeds on this thread, up to the first violation, and counts the marks reached.
#[doc(hidden)]
pub fn seeds(seeds: Range<u64>) -> Result<Counts, Violation> {
    for seed in seeds {
        play(Choices::seeded(seed)).map_err(|violation| Violation {
            explanation: format!("seed {seed}: {}", violation.explanation),
            ..violation
        })?;
    }
    Ok(WORLD.with_borrow_mut(|world| {
        world.as_mut().map(|world| std::mem::take(&mut world.counts)).unwrap_or_default()
    }))
}

fn play(choices: Choices<'_>) -> Verdict {
    WORLD.with_borrow_mut(|world| {
        let world = world.as_mut().map_err(|error| Violation::new("cannot-plant", "", error))?;
        match world.play(&mut choices.unrecorded(), false).violation {
            None => Ok(()),
            Some(crash) if crash.code == Invariant::Crash.broken("").code => {
                Err(Violation::of_panic(&crash.message))
            }
            Some(broken) => Err(Violation::new("simulated", broken.code, broken.message)),
        }
    })
}

/// Whole rows of choices shrink further than bytes do.
pub(super) fn narrate(bytes: &[u8], steps: &mut Vec<String>) {
    WORLD.with_borrow_mut(|world| {
        if let Ok(world) = world {
            let timeline = Timeline::of(&world.shrunk(Choices::from_bytes(bytes))).to_string();
            steps.extend(timeline.lines().map(Into::into));
        }
    });
}
