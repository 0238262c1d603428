//! Sorts failing runs by cause: the rule that they break, and the faults left after shrinking.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use super::{
    Secrets, Tester, Trial, Violation,
    choice::{Choices, Tape},
    interrupt::{Allowance, interrupted},
    shrink::Shrinking,
};
use crate::mark::MarkSet;

/// How often a failure in real time is played again.
pub(super) const REPLAYS: usize = 5;

/// Beyond this, a rule's failures are counted with its first cause.
pub(crate) const MAX_CAUSES_OF_A_RULE: usize = 4;

/// How many of a cause's runs are played again without its faults, in real and in virtual time.
const SECOND_LOOKS: (u64, u64) = (2, 64);

/// For a subject that lives in real time, and so may not repeat a run.
#[derive(Clone, Debug)]
pub(crate) struct RealTime {
    /// For each cause, shrinking stops after this long, and so does confirming.
    pub effort: Duration,
    /// Whether to shrink by choices too, which takes many more runs than by the script.
    pub shrinks_choices: bool,
    /// After this long, only a rule that has not yet been broken is looked into.
    pub deadline: Option<Duration>,
    /// In place of [`MAX_CAUSES_OF_A_RULE`].
    pub max_causes: usize,
    /// What a busy machine or crossing messages can feign. It counts only if a replay shows it.
    pub timing_codes: Vec<&'static str>,
}

/// One distinct failure.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    /// The first seed that showed it.
    pub seed: u64,
    pub violation: Violation,
    pub faults: MarkSet,
    /// How many runs showed it.
    pub count: u64,
    /// The shrunk run.
    pub trial: Trial<()>,
    pub file: Option<PathBuf>,
}

impl Cause {
    pub fn new(seed: u64, violation: Violation, trial: Trial<()>) -> Self {
        let faults = trial.faults(&violation.code);
        Self { seed, violation, faults, count: 1, trial, file: None }
    }

    /// Whether `trial` breaks its rule after all of its faults. A cause with no fault would account
    /// for every other, so there the message has to read alike too.
    pub(super) fn explains<Script>(&self, trial: &Trial<Script>) -> bool {
        let Some((violation, _)) = trial.find(&self.violation.code) else { return false };
        match self.faults == MarkSet::default() {
            true => violation.reads_like(&self.violation),
            false => trial.faults(&violation.code).includes(self.faults),
        }
    }
}

/// A failing run, as the search met it.
pub(super) struct Failing<Script> {
    pub seed: u64,
    pub tape: Tape,
    pub trial: Trial<Script>,
}

/// Is given each new cause at once, and may save it.
pub(super) type Found<'a, Script> = dyn FnMut(&mut Cause, &Script) -> anyhow::Result<()> + 'a;

pub(super) struct Causes<'a, T: Tester> {
    pub tester: T,
    pub real_time: Option<&'a RealTime>,
    pub allowed: &'a [String],
    pub secrets: &'a Secrets,
    pub found: &'a mut Found<'a, T::Script>,
    /// Whether to stop at the first.
    pub only_one: bool,
    pub search_time: Allowance,
    pub known: Vec<Cause>,
    /// How many runs broke each rule in a way that no replay showed again.
    pub unconfirmed: BTreeMap<String, u64>,
}

impl<T: Tester> Causes<'_, T> {
    /// A run ends at its first failure, and one fault can stand in front of another. So the same
    /// choices are played again without the faults of the causes that they have shown.
    pub fn examine(&mut self, mut run: Failing<T::Script>) -> anyhow::Result<()> {
        let (mut forbidden, mut seen) = (MarkSet::default(), Vec::new());
        let second_looks = if self.real_time.is_some() { SECOND_LOOKS.0 } else { SECOND_LOOKS.1 };
        loop {
            let before = forbidden;
            for (violation, _) in &run.trial.violations {
                let known = self.known.len();
                let Some(index) = self.cause_of(&run, &violation.code)? else { continue };
                let cause = &mut self.known[index];
                cause.count += u64::from(index < known && !seen.contains(&index));
                seen.push(index);
                if self.only_one {
                    return Ok(());
                }
                if cause.count <= second_looks {
                    forbidden = forbidden.union(cause.faults);
                }
            }
            if forbidden == before || self.search_time.is_spent() {
                return Ok(());
            }
            let tape = std::mem::take(&mut run.tape);
            let mut choices = Choices::replaying(&tape).forbidding(forbidden);
            let played = self.tester.play_quickly(&mut choices).ok().filter(|_| !interrupted());
            let Some(mut trial) = played else { return Ok(()) };
            trial.violations.retain(|(violation, _)| !self.allowed.contains(&violation.code));
            run = Failing { seed: run.seed, tape: choices.into_tape(), trial };
        }
    }

    /// The index of the cause, known or new. `None` if it was not confirmed.
    fn cause_of(&mut self, run: &Failing<T::Script>, code: &str) -> anyhow::Result<Option<usize>> {
        let known = self.known.iter().enumerate();
        let (indexes, causes): (Vec<_>, Vec<_>) =
            known.filter(|(_, cause)| cause.violation.code == code).unzip();
        if let Some(position) = causes.iter().position(|cause| cause.explains(&run.trial)) {
            return Ok(Some(indexes[position]));
        }
        let most = self.real_time.map_or(MAX_CAUSES_OF_A_RULE, |real_time| real_time.max_causes);
        let is_enough = causes.len() >= most || self.search_time.is_spent();
        if let Some(&first) = indexes.first().filter(|_| is_enough) {
            return Ok(Some(first));
        }

        let shrunk = Shrinking::new(&mut self.tester, code, &causes, self.real_time).run(run)?;
        let Some(trial) = self.confirm(shrunk, &run.trial, code) else {
            *self.unconfirmed.entry(code.into()).or_default() += 1;
            return Ok(None);
        };
        let (trial, script) = trial.split(self.secrets);
        let Some((violation, _)) = trial.find(code).cloned() else {
            anyhow::bail!("seed {} broke {code}, but not when it was played again", run.seed)
        };
        let mut cause = Cause::new(run.seed, violation, trial);
        self.tester.found(&mut cause);
        (self.found)(&mut cause, &script)?;
        self.known.push(cause);
        Ok(Some(self.known.len() - 1))
    }

    /// The run to report. A fault that needs bad luck may have been shrunk by good luck, so the
    /// `first` run gets its turn too. Unless timing can feign it, it is on record even so.
    fn confirm(
        &mut self,
        shrunk: Trial<T::Script>,
        first: &Trial<T::Script>,
        code: &str,
    ) -> Option<Trial<T::Script>> {
        let Some(real_time) = self.real_time else { return Some(shrunk) };
        let mut last = None;
        for mut trial in [shrunk, first.clone()] {
            let (recurred, replays) = self.recurrences(&trial.script, code, real_time.effort);
            trial.notes.insert(0, ("recurs", format!("in {recurred} of {replays} replays")));
            if recurred > 0 {
                return Some(trial);
            }
            last = Some(trial);
        }
        last.filter(|_| !real_time.timing_codes.contains(&code))
    }

    /// In how many replays the rule is broken again, and of how many.
    fn recurrences(&mut self, script: &T::Script, code: &str, effort: Duration) -> (usize, usize) {
        let [until_seen, once_seen] = [effort, effort / 4].map(|time| Allowance::new(Some(time)));
        let (mut recurred, mut replays) = (0, 0);
        while replays < REPLAYS {
            let time = if recurred > 0 { once_seen } else { until_seen };
            if replays > 0 && time.is_spent() {
                break;
            }
            let again = self.tester.replay(script).ok().flatten().filter(|_| !interrupted());
            recurred += usize::from(again.is_some_and(|again| again.find(code).is_some()));
            replays += 1;
        }
        (recurred, replays)
    }
}

#[cfg(test)]
mod tests {
    use samploop::admit::Level;

    use super::*;
    use crate::{
        engine::search::{Runs, Search, Seeds},
        mark::Mark,
    };

    /// Has two bugs under one rule, and a run ends at the first. Pings do no harm.
    struct TwoBugs {
        always_fails: bool,
    }

    impl Tester for TwoBugs {
        type Script = ();

        fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<()>> {
            let mut trial = Trial::default();
            choices.strikes(Mark::Ping, 50);
            if choices.strikes(Mark::Cancel, 50) || choices.strikes(Mark::Deny, 50) {
                trial.blame(Violation::new("broken", Level::Must, "after a fault"));
            } else if self.always_fails {
                trial.blame(Violation::new("broken", Level::Must, "for no reason"));
            }
            trial.reached.add(choices.take_marks());
            Ok(trial)
        }

        fn replay(&mut self, (): &()) -> anyhow::Result<Option<Trial<()>>> {
            Ok(None)
        }
    }

    #[test]
    fn each_bug_is_reported_once_and_hides_no_other() {
        let search = Search::new(Runs::Seeds(Seeds::new(0, 300, 0, 1)));
        let found = search.run_quietly(|| Ok(TwoBugs { always_fails: false })).unwrap();
        let mut faults: Vec<Vec<_>> =
            found.causes.iter().map(|cause| cause.faults.iter().collect()).collect();
        faults.sort_by_key(|faults| faults[0].name());
        assert_eq!(faults, [[Mark::Cancel], [Mark::Deny]]);
        assert!(found.causes.iter().all(|cause| cause.count > 10));
    }

    #[test]
    fn a_bug_that_needs_no_fault_hides_none_that_reads_otherwise() {
        let search = Search::new(Runs::Seeds(Seeds::new(0, 300, 0, 1)));
        let found = search.run_quietly(|| Ok(TwoBugs { always_fails: true })).unwrap();
        let mut faults: Vec<_> =
            found.causes.iter().map(|cause| cause.faults.iter().count()).collect();
        faults.sort_unstable();
        assert_eq!(faults, [0, 1, 1]);
    }
}
