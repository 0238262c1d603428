//! Plays a saved script again.

use anyhow::{Context, ensure};

use super::{Secrets, Tester, Trial, causes::REPLAYS, interrupt::interrupted, search::Tally};

/// Plays `script` until it breaks the rule `code`. A subject in real time gets several tries, and
/// the last is returned.
pub(crate) fn replay<T: Tester>(
    tester: &mut T,
    script: &T::Script,
    code: &str,
    is_real_time: bool,
    secrets: &Secrets,
) -> anyhow::Result<(Tally, Trial<()>)> {
    let (mut tally, mut last) = (Tally::default(), None);
    for _ in 0..if is_real_time { REPLAYS } else { 1 } {
        let trial = tester.replay(script)?;
        ensure!(!interrupted(), "interrupted");
        let Some(trial) = trial else { continue };
        tally.add(trial.digest, trial.sampling_requests);
        let fails = trial.find(code).is_some();
        last = Some(trial);
        if fails {
            break;
        }
    }
    let trial = last.with_context(|| {
        format!(
            "this file NO LONGER APPLIES: it answers something that the subject did not ask, so it \
             says nothing about {code}"
        )
    })?;
    ensure!(
        trial.steps(code) > 0 || !trial.violations.is_empty(),
        "this file has no steps, so it says nothing about {code}"
    );
    Ok((tally, trial.split(secrets).0))
}
