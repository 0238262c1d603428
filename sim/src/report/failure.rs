//! One distinct failure, as a reader sees it.

use std::{fmt, path::PathBuf};

use super::{BOLD, RED, Timeline, explanation, wrap};
use crate::{
    engine::{Cause, Violation},
    mark::Mark,
    text::{Plain, count, thousands},
};

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// The first seed that showed it.
    pub seed: u64,
    pub violation: Violation,
    /// The faults that were left after shrinking.
    pub faults: Vec<&'static str>,
    /// How many runs showed it.
    pub count: u64,
    /// Inputs to the subject, after shrinking.
    pub steps: usize,
    pub timeline: Timeline,
    /// Further facts, each under a short label.
    pub notes: Vec<(&'static str, String)>,
    pub file: Option<PathBuf>,
    /// The command that reproduces it, quoted for a shell.
    pub replay: String,
}

impl Failure {
    pub fn new(
        Cause { seed, violation, faults, count, trial, file }: Cause,
        replay: String,
    ) -> Self {
        let (steps, timeline) =
            (trial.steps(&violation.code), Timeline::of(&trial, &violation.code));
        let stderr = Some(("stderr", trial.stderr)).filter(|(_, tail)| !tail.is_empty());
        let advice = violation.advice.map(|advice| ("fix", advice.into()));
        let notes = trial.notes.into_iter().chain(stderr).chain(advice).collect();
        let faults = faults.iter().map(Mark::name).collect();
        Self { seed, violation, faults, count, steps, timeline, notes, file, replay }
    }

    /// Such as `seed 3 and 20 more, in 4 steps`.
    pub(super) fn origin(&self) -> String {
        let others = match self.count {
            0 | 1 => String::new(),
            count => format!(" and {} more", thousands(count - 1)),
        };
        format!("seed {}{others}, in {}", self.seed, count(self.steps as u64, "step"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Violation { code, level, message, .. } = &self.violation;
        writeln!(out, "{RED}{level}[{}]{RED:#}", Plain(code))?;
        writeln!(out, "{BOLD}{}{BOLD:#}", wrap(message, "  ", "  "))?;
        writeln!(out, "  {}\n", self.origin())?;
        if !self.timeline.lines.is_empty() {
            writeln!(out, "{}", self.timeline)?;
        }
        let notes = self.notes.iter().map(|(label, text)| (*label, text.as_str()));
        let fix = explanation(code).map(|explanation| ("fix", explanation.fix));
        let has_own_fix = self.notes.iter().any(|(label, _)| *label == "fix");
        for (label, text) in notes.chain(fix.filter(|_| !has_own_fix)) {
            write_note(out, label, text)?;
        }
        writeln!(out, "  replay: {BOLD}{}{BOLD:#}", Plain(&self.replay))
    }
}

fn write_note(out: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    let (mut lead, indent) = (format!("  {:8}", format!("{label}:")), " ".repeat(10));
    for line in text.lines() {
        writeln!(out, "{}", wrap(line, &lead, &indent))?;
        lead.clone_from(&indent);
    }
    Ok(())
}

/// Several failures. Those that read alike are most often one bug, so they share one timeline.
pub(crate) struct Failures<'a>(pub &'a [Failure]);

impl fmt::Display for Failures<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, first) in self.0.iter().enumerate() {
            let is_alike = |other: &&Failure| other.violation.reads_like(&first.violation);
            if self.0[..index].iter().any(|earlier| is_alike(&earlier)) {
                continue;
            }
            write!(out, "{first}")?;
            for other in self.0[index + 1..].iter().filter(is_alike) {
                let faults = if other.faults.is_empty() {
                    "no fault".into()
                } else {
                    other.faults.join(", ")
                };
                write_note(out, "also", &format!("after {faults} ({})", other.origin()))?;
                writeln!(out, "{:10}{}", "", Plain(&other.replay))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
