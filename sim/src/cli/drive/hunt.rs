//! What every drive does: search, then shrink, confirm, save and report each distinct fault.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::ensure;
use samploop::admit::Rule;
use serde::Serialize;

use super::{Options, Saved, saved::VERSION};
use crate::{
    cli::{
        replay::operand,
        searching::{Progress, save},
    },
    engine::{
        Tester, Trial,
        choice::{Choices, Tape},
        interrupt::interrupted,
        search::{Outcome, Search, Seeds, Tally, Worker, shrink},
    },
    judge::Invariant,
    mark::{Counts, Mark},
    report::{Failure, Summary, command},
    subjects::outside::process::lock,
    text::Plain,
};

/// How often a shrunk failure is played again.
pub(super) const REPLAYS: usize = 5;

/// Without `--seeds` or `--for`, no run starts after this long.
const DEFAULT_TIME: Duration = Duration::from_secs(12);

/// Each job keeps processes of its own.
const MAX_DEFAULT_JOBS: usize = 8;

pub struct Hunt<'a, Subject> {
    /// The `kind` of its failure files.
    pub kind: &'static str,
    pub options: &'a Options,
    /// What a failure file needs to reach the subject again.
    pub subject: &'a Subject,
    pub default_seeds: u64,
    /// The faults that it can deliver.
    pub reachable: Vec<Mark>,
    /// For each fault, shrinking stops after this long, and so does confirming.
    pub effort: Duration,
}

/// The lowest seed to show each code. `None` once that has been taken up.
type Leads<Script> = Mutex<BTreeMap<String, Option<Lead<Script>>>>;

struct Lead<Script> {
    seed: u64,
    tape: Tape,
    trial: Trial<Script>,
}

struct Scout<'a, C: Tester> {
    tester: C,
    seeds: Seeds,
    allowed: &'a [String],
    leads: &'a Leads<C::Script>,
    counts: Counts,
}

impl<C: Tester<Script: Clone>> Worker for Scout<'_, C> {
    fn run(&mut self, seed: u64) -> anyhow::Result<Outcome> {
        let (first, second) = (self.seeds.nth(0), self.seeds.nth(1));
        self.tester.move_to((seed - first) / (second - first).max(1));
        let mut choices = Choices::seeded(seed);
        let mut trial = self.tester.play(&mut choices)?;
        // The subject has just been killed, which is no fault of its own.
        ensure!(!interrupted(), "interrupted");
        trial.violations.retain(|(violation, _)| !self.allowed.contains(&violation.code));
        self.counts.add(trial.marks());
        let tape = choices.into_tape();
        for (violation, _) in &trial.violations {
            let lead = || Some(Lead { seed, tape: tape.clone(), trial: trial.clone() });
            let mut leads = lock(self.leads);
            let known = leads.entry(violation.code.clone()).or_insert_with(lead);
            if known.as_ref().is_some_and(|known| known.seed > seed) {
                *known = lead();
            }
        }
        Ok(outcome(&trial))
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }
}

impl<Subject: Serialize> Hunt<'_, Subject> {
    /// Calls `tester` once on each thread.
    pub fn run<C: Tester<Script: Clone>>(
        self,
        tester: impl Fn() -> anyhow::Result<C> + Sync,
    ) -> anyhow::Result<Summary> {
        let Options { extent, allow, .. } = self.options;
        let seeds = extent.seeds(self.default_seeds);
        let progress = Progress::new(Some(seeds.count), extent.duration);
        let is_default = extent.seeds.is_none() && extent.duration.is_none();
        let (leads, mut examiner) = (Leads::default(), tester()?);
        examiner.begin_shrinking();
        let (mut tally, mut failures, mut examining) =
            (Tally::default(), Vec::new(), Duration::ZERO);

        // A lead is taken up once all seeds before it have run, as one of them may replace it.
        let mut examine = |last: u64| {
            let taken = |(code, lead): (&String, &mut Option<Lead<_>>)| {
                Some((code.clone(), lead.take_if(|lead| lead.seed <= last)?))
            };
            let fresh: Vec<_> = lock(&leads).iter_mut().filter_map(taken).collect();
            for (code, lead) in fresh {
                match self.examine(&mut examiner, &code, lead)? {
                    Some(failure) => {
                        if let Some(file) =
                            failure.file.as_ref().filter(|_| extent.duration.is_some())
                        {
                            progress.say(&format!(
                                "seed {}: saved {}",
                                failure.seed,
                                Plain(&file.to_string_lossy())
                            ));
                        }
                        failures.push(failure);
                    }
                    None => drop(lock(&leads).remove(&code)),
                }
            }
            anyhow::Ok(())
        };
        let jobs =
            extent.jobs().min(if extent.jobs.is_some() { usize::MAX } else { MAX_DEFAULT_JOBS });
        let search = Search { seeds, jobs, batch: 1, until_first_failure: false };
        let searched = search.run(
            || {
                Ok(Scout {
                    tester: tester()?,
                    seeds,
                    allowed: allow,
                    leads: &leads,
                    counts: Counts::default(),
                })
            },
            |so_far| {
                tally.clone_from(so_far);
                let started = Instant::now();
                examine(seeds.nth(so_far.runs.saturating_sub(1)))?;
                examining += started.elapsed();
                // One fault that is slow to show must not leave the others no time at all.
                let is_late = progress.elapsed() > DEFAULT_TIME + examining.min(DEFAULT_TIME / 2);
                Ok(progress.update(so_far) && !(is_default && is_late))
            },
        );
        examine(u64::MAX)?;
        let mut remarks = Vec::new();
        match searched.err().filter(|_| !interrupted()) {
            Some(error) if failures.is_empty() => return Err(error),
            Some(error) => {
                remarks.extend(format!("Stopped early: {error:#}").lines().map(String::from))
            }
            None => {}
        }
        ensure!(tally.runs > 0 || !failures.is_empty(), "no run was finished");

        for cause in &tally.causes {
            match failures.iter_mut().find(|failure| failure.violation.code == cause.violation.code)
            {
                Some(failure) => failure.count = cause.count,
                None => remarks.push(format!(
                    "Not reported, as no replay showed it again: {} in {} of the runs.",
                    cause.violation.code, cause.count
                )),
            }
        }
        failures.sort_by_key(|failure| failure.seed);
        // A clean summary has them as a table.
        let delivered = self.reachable.iter().filter(|&&mark| tally.counts[mark] > 0);
        let delivered: Vec<_> =
            delivered.map(|&mark| format!("{mark}\u{a0}{}", tally.counts[mark])).collect();
        if !failures.is_empty() && !delivered.is_empty() {
            remarks.push(format!("Faults delivered: {}.", delivered.join(", ")));
        }
        let (reachable, elapsed, extra) = (self.reachable, progress.elapsed(), Default::default());
        let mut summary =
            Summary { tally, failures, reachable, must_reach_all: false, elapsed, remarks, extra };
        summary.note_next_start(&seeds);
        Ok(summary)
    }

    /// `None` for a fault that timing alone can feign, if it does not recur: a busy machine causes
    /// silences, and messages cross. Any other is on record, whether it recurs or not.
    fn examine<C: Tester<Script: Clone>>(
        &self,
        tester: &mut C,
        code: &str,
        Lead { seed, tape, trial: first }: Lead<C::Script>,
    ) -> anyhow::Result<Option<Failure>> {
        let started = Instant::now();
        let mut shrunk = tester.shortcuts(&first.script).iter().find_map(|script| {
            let trial = tester.replay(script).ok().flatten()?;
            (trial.find(code).is_some() && !interrupted()).then_some(trial)
        });
        let has_time = || started.elapsed() < self.effort && !interrupted();
        let mut attempt = |tape: &Tape| {
            let mut choices = Choices::replaying(tape);
            let trial = tester.play(&mut choices).ok().filter(|_| !interrupted())?;
            let steps = trial.steps(code)?;
            Some((choices.into_tape(), trial, steps))
        };
        let size =
            |trial: &Trial<_>| (trial.steps(code), trial.marks().count(), trial.events.len());
        let mut keep = |tape: &Tape| {
            let (tape, trial, steps) = has_time().then(|| attempt(tape))??;
            if size(&trial) <= size(shrunk.as_ref().unwrap_or(&first)) {
                shrunk = Some(trial);
            }
            Some((tape, steps))
        };
        // Attempts are dear, and most faults need only the opening and one later row.
        let rows: Vec<_> = tape.rows().collect();
        let later = rows.iter().skip(2).rev().take(8).chain(rows.get(1));
        let mut pairs = later.map(|row| Tape([rows[0], row].concat()));
        let head_start = pairs.find_map(|pair| keep(&pair));
        let (tape, steps) = head_start.unwrap_or((tape, first.steps(code).unwrap_or(0)));
        shrink(tape, steps, 5_000, keep);

        // A fault that needs bad luck may have been shrunk by good luck.
        let (mut trial, mut recurred, mut replays) = (&first, 0, 0);
        for candidate in shrunk.iter().chain([&first]) {
            let started = Instant::now();
            (trial, replays) = (candidate, 0);
            while replays < REPLAYS
                && (replays == 0 || started.elapsed() < self.effort)
                && !interrupted()
            {
                let again = tester.replay(&trial.script).ok().flatten().filter(|_| !interrupted());
                recurred += usize::from(again.is_some_and(|again| again.find(code).is_some()));
                replays += 1;
            }
            if recurred > 0 {
                break;
            }
        }
        let is_timing = [
            Invariant::NeverEnds.explain().code,
            Invariant::LegalRefused.explain().code,
            Rule::PendingToolUse.code(),
            Rule::ResubmittedAfterDenial.code(),
        ]
        .contains(&code);
        let Some((violation, _)) = trial.find(code).filter(|_| recurred > 0 || !is_timing) else {
            return Ok(None);
        };
        let saved = Saved {
            version: VERSION,
            kind: self.kind.into(),
            seed,
            violation: violation.clone(),
            subject: self.subject,
            timeout_ms: self.options.timeout.as_millis() as u64,
            steps: &trial.script,
        };
        let file = save(&self.options.extent.out, code, &saved)?;
        Ok(failure(seed, code, trial, Some(file)).map(|mut failure| {
            failure.notes.insert(0, ("recurs", format!("in {recurred} of {replays} replays")));
            failure
        }))
    }
}

pub(super) fn outcome<Script>(trial: &Trial<Script>) -> Outcome {
    let violations = trial.violations.iter().map(|(violation, _)| violation.clone()).collect();
    Outcome { digest: trial.digest, sampling_requests: trial.sampling_requests, violations }
}

/// The report on the violation of `code`, if the trial has one.
pub(super) fn failure<Script>(
    seed: u64,
    code: &str,
    trial: &Trial<Script>,
    file: Option<PathBuf>,
) -> Option<Failure> {
    let stderr = Some(("stderr", trial.stderr.clone())).filter(|(_, tail)| !tail.is_empty());
    Some(Failure {
        seed,
        violation: trial.find(code)?.0.clone(),
        count: 1,
        steps: trial.steps(code)?,
        timeline: trial.timeline(code),
        notes: trial.notes.iter().cloned().chain(stderr).collect(),
        replay: command(["samploop", "replay", &operand(file.as_ref()?)]),
        file,
    })
}
