//! The search that every drive makes.

use std::time::Duration;

use samploop::admit::Rule;
use serde::Serialize;
use serde_json::json;

use super::{Options, Saved};
use crate::{
    engine::{
        MAX_CAUSES_OF_A_RULE, RealTime, Tester,
        search::{Runs, Search, Tally},
    },
    judge::Invariant,
    mark::Mark,
    report::Summary,
    text::count,
};

/// A busy machine can feign these. If no replay shows one again, nobody can say which it was.
const SILENCES: [Invariant; 2] = [Invariant::NeverEnds, Invariant::LegalRefused];

/// Messages that cross can feign these.
const CROSSINGS: [Rule; 2] = [Rule::PendingToolUse, Rule::ResubmittedAfterDenial];

const OVERTIME: Duration = Duration::from_secs(180);

/// Each job keeps processes of its own.
const MAX_DEFAULT_JOBS: usize = 8;

pub struct Campaign<'a, Subject> {
    /// The `kind` of its failure files.
    pub kind: &'static str,
    /// What a failure file needs to reach the subject again.
    pub subject: &'a Subject,
    /// Without `--seeds` or `--for`, it ends at the first of these three.
    pub default_seeds: u64,
    pub default_time: Duration,
    pub is_enough: &'a dyn Fn(&Tally) -> bool,
    /// For the sake of this many runs, a default search goes on for up to [`OVERTIME`].
    pub least_runs: u64,
    /// Whether each run depends on those before it, so that there is one job whatever is asked.
    pub is_serial: bool,
    /// The faults that it can deliver.
    pub reachable: Vec<Mark>,
    pub real_time: RealTime,
}

impl<'a, Subject: Serialize> Campaign<'a, Subject> {
    /// `effort` is the time for shrinking each failure.
    pub fn new(kind: &'static str, subject: &'a Subject, effort: Duration) -> Self {
        let silences = SILENCES.map(|invariant| invariant.explain().code);
        let timing_codes = [silences, CROSSINGS.map(Rule::code)].concat();
        Self {
            kind,
            subject,
            default_seeds: 5_000,
            default_time: Duration::from_secs(12),
            is_enough: &|_| false,
            least_runs: 0,
            is_serial: false,
            reachable: Vec::new(),
            real_time: RealTime {
                effort,
                shrinks_choices: true,
                deadline: None,
                max_causes: MAX_CAUSES_OF_A_RULE,
                timing_codes,
            },
        }
    }

    /// Calls `tester` once for each job, and once more for shrinking.
    pub fn run<T: Tester<Script: Serialize>>(
        self,
        options: &Options,
        tester: impl Fn() -> anyhow::Result<T> + Sync,
    ) -> anyhow::Result<Summary> {
        let Options { extent, allow, timeout, .. } = options;
        let is_default = extent.seeds.is_none() && extent.duration.is_none();
        // Failures that are slow to shrink must not leave the search no time at all.
        let time = |causes: usize| {
            let shrinking = self.real_time.effort.saturating_mul(causes as u32);
            self.default_time + shrinking.min(Duration::from_secs(6))
        };
        let deadline = if is_default { Some(time(4)) } else { extent.duration };
        let search = Search {
            allowed: allow,
            real_time: Some(RealTime { deadline, ..self.real_time.clone() }),
            secrets: crate::cli::secrets(),
            ..Search::new(Runs::Seeds(extent.seeds(self.default_seeds)))
        };
        let search = match self.is_serial {
            true => Search { jobs: 1, ..search },
            false => extent.on_threads(search, MAX_DEFAULT_JOBS),
        };
        let timeout_ms = timeout.as_millis() as u64;
        let body = |steps: &T::Script| json!(Saved { subject: self.subject, timeout_ms, steps });
        let is_enough = |tally: &Tally, elapsed| {
            let is_short = tally.runs < self.least_runs && elapsed < OVERTIME;
            is_default && (elapsed > time(tally.causes) && !is_short || (self.is_enough)(tally))
        };
        let (mut summary, findings) = extent.run(&search, tester, (self.kind, body), is_enough)?;

        for (code, runs) in findings.unconfirmed {
            let runs = count(runs, "run");
            if summary.failures.iter().any(|failure| failure.violation.code == code) {
                continue;
            }
            if SILENCES.iter().any(|silence| silence.explain().code == code) {
                summary.shortfall.get_or_insert(format!(
                    "{runs} showed {code}, and no replay showed it again. Either the subject hangs \
                     now and then, or this machine is too busy for --timeout"
                ));
            } else {
                let remark =
                    format!("Not reported, as no replay showed it again: {code} in {runs}.");
                summary.remarks.push(remark);
            }
        }
        if is_default && summary.tally.runs < self.least_runs {
            summary.shortfall.get_or_insert(format!(
                "the time ran out before every fault was delivered. Give --seeds {}",
                self.least_runs
            ));
        }
        // A clean summary has them as a table.
        let counts = &summary.tally.counts;
        let delivered = self.reachable.iter().filter(|&&mark| counts[mark] > 0);
        let delivered: Vec<_> =
            delivered.map(|&mark| format!("{mark}\u{a0}{}", counts[mark])).collect();
        if !summary.failures.is_empty() && !delivered.is_empty() {
            summary.remarks.push(format!("Faults delivered: {}.", delivered.join(", ")));
        }
        Ok(Summary { reachable: self.reachable, ..summary })
    }
}
