//! Plays runs on many threads, and reports as if they had been played in order on one.

mod exhaustive;
mod ordered;
mod seeds;
mod tally;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::ensure;
use ordered::Then;
pub(crate) use seeds::Seeds;
use tally::Batch;
pub(crate) use tally::Tally;

use super::{
    Cause, RealTime, Secrets, Tester, Trial,
    causes::{Causes, Failing},
    choice::{Choices, Tape},
    interrupt::{Allowance, interrupted},
};

/// The most runs that a thread plays at a time. It has no effect on the results.
const MAX_BATCH: u64 = 256;

/// Where the choices come from.
#[derive(Clone, Copy)]
pub(crate) enum Runs<'a> {
    Seeds(Seeds),
    /// Every sequence of choices with at most this many faults. A run's number stands for its seed.
    Every {
        faults: usize,
    },
    /// The one run that a fuzzer's input leads to; see [`Choices::edited_seed`].
    Bytes(&'a [u8]),
}

pub(crate) struct Search<'a> {
    pub runs: Runs<'a>,
    pub jobs: usize,
    pub until_first_failure: bool,
    /// Codes that are not reported.
    pub allowed: &'a [String],
    pub real_time: Option<RealTime>,
    pub secrets: Secrets,
}

/// What a search came to.
#[derive(Default)]
pub(crate) struct Findings {
    pub tally: Tally,
    pub causes: Vec<Cause>,
    /// How many runs broke each rule in a way that no replay showed again.
    pub unconfirmed: BTreeMap<String, u64>,
    /// Whether every run was played.
    pub finished: bool,
    /// What stopped it after it had found something, which is still worth reporting.
    pub error: Option<anyhow::Error>,
}

impl<'a> Search<'a> {
    /// In virtual time, on all cores.
    pub fn new(runs: Runs<'a>) -> Self {
        Self {
            runs,
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            until_first_failure: false,
            allowed: &[],
            real_time: None,
            secrets: Secrets::default(),
        }
    }

    pub fn run_quietly<T: Tester>(
        &self,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
    ) -> anyhow::Result<Findings> {
        let findings = self.run(tester, |_, _| Ok(()), |_| true)?;
        match findings.error {
            Some(error) => Err(error),
            None => Ok(findings),
        }
    }

    /// Makes a `tester` for each thread, and one that shrinks. `found` is given each new cause at
    /// once. When `progress` returns false, the runs under way are still counted, to leave no gap.
    pub fn run<T: Tester>(
        &self,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
        mut found: impl FnMut(&mut Cause, &T::Script) -> anyhow::Result<()>,
        mut progress: impl FnMut(&Tally) -> bool,
    ) -> anyhow::Result<Findings> {
        let mut causes = Causes {
            tester: tester()?,
            real_time: self.real_time.as_ref(),
            allowed: self.allowed,
            secrets: &self.secrets,
            found: &mut found,
            only_one: self.until_first_failure,
            search_time: Allowance::new(self.real_time.as_ref().and_then(|time| time.deadline)),
            known: Vec::new(),
            unconfirmed: BTreeMap::new(),
        };
        let mut tally = Tally::default();
        let mut take = |batch| {
            for (number, run) in tally.merge::<T>(batch) {
                let seed = if let Runs::Seeds(_) = self.runs { run.seed } else { number };
                causes.examine(Failing { seed, ..run })?;
            }
            tally.causes = causes.known.len();
            Ok(match progress(&tally) {
                _ if self.until_first_failure && tally.causes > 0 => Then::Stop,
                true => Then::GoOn,
                false => Then::WindDown,
            })
        };
        let finished = match self.runs {
            Runs::Seeds(seeds) => {
                self.seeds(seeds, tester, take).map(|()| tally.runs == seeds.count)
            }
            Runs::Every { faults } => self.enumerate(faults, tester, take),
            Runs::Bytes(bytes) => {
                let (mut batch, mut choices) = (Batch::new(), Choices::edited_seed(bytes));
                batch.add(0, self.play(&mut tester()?, &mut choices)?, choices.into_tape());
                take(batch).map(|_| true)
            }
        };
        let (finished, error) = match finished {
            Ok(finished) => (finished, None),
            Err(_) if interrupted() => (false, None),
            Err(error) if causes.known.is_empty() => return Err(error),
            Err(error) => (false, Some(error)),
        };
        Ok(Findings {
            tally,
            causes: causes.known,
            unconfirmed: causes.unconfirmed,
            finished,
            error,
        })
    }

    fn seeds<T: Tester>(
        &self,
        seeds: Seeds,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
        take: impl FnMut(Batch<T>) -> anyhow::Result<Then>,
    ) -> anyhow::Result<()> {
        let share = seeds.count / self.jobs.max(1) as u64 / 8;
        let size = if self.real_time.is_some() { 1 } else { share.clamp(1, MAX_BATCH) };
        let (claimed, batches) = (AtomicU64::new(0), seeds.count.div_ceil(size));
        let next = |tester: &mut T| {
            let number = claimed.fetch_add(1, Relaxed);
            if number >= batches {
                return Ok(None);
            }
            let mut batch = Batch::new();
            for place in (number * size..seeds.count).take(size as usize) {
                tester.move_to(place);
                let (trial, tape) = self.play_seed(tester, seeds.nth(place))?;
                batch.add(seeds.nth(place), trial, tape);
                if self.until_first_failure && batch.has_failure() {
                    break;
                }
            }
            Ok(Some((number, batch)))
        };
        ordered::run((self.jobs as u64).min(batches) as usize, tester, next, take)
    }

    /// In virtual time a seed that fails is played again, with every check and its choices recorded.
    fn play_seed<T: Tester>(
        &self,
        tester: &mut T,
        seed: u64,
    ) -> anyhow::Result<(Trial<T::Script>, Tape)> {
        if self.real_time.is_none() {
            let first = self.play(tester, &mut Choices::seeded(seed).unrecorded())?;
            if first.violations.is_empty() {
                return Ok((first, Tape::default()));
            }
            let mut choices = Choices::seeded(seed);
            let second = tester.play_quickly(&mut choices)?;
            // A failure that does not come again is still not a pass.
            let trial = if second.violations.is_empty() { first } else { self.reported(second) };
            return Ok((trial, choices.into_tape()));
        }
        let mut choices = Choices::seeded(seed);
        let trial = self.play(tester, &mut choices)?;
        // The subject has just been killed, which is no fault of its own.
        ensure!(!interrupted(), "interrupted");
        Ok((trial, choices.into_tape()))
    }

    fn play<T: Tester>(
        &self,
        tester: &mut T,
        choices: &mut Choices<'_>,
    ) -> anyhow::Result<Trial<T::Script>> {
        Ok(self.reported(tester.play_quickly(choices)?))
    }

    fn reported<Script>(&self, mut trial: Trial<Script>) -> Trial<Script> {
        trial.violations.retain(|(violation, _)| !self.allowed.contains(&violation.code));
        trial
    }
}
