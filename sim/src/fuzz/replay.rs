//! Turns a fuzzer's artifact into a small input and an explanation.

use std::path::Path;

use super::{Input, RUNTIME, SIM, TARGETS, Target, simulator, smaller::smaller};
use crate::engine::{Cause, Trial, Violation, shrink::greedily};

/// A violation, reproduced and shrunk.
#[derive(Clone, Debug)]
pub struct Replay {
    /// What the shrunk input breaks.
    pub violation: Violation,
    /// The shrunk input, which is an artifact too.
    pub input: Vec<u8>,
    /// The shrunk input as lines of text, or the steps that it leads to.
    pub steps: Vec<String>,
}

/// The failure in an artifact, if it has one.
///
/// Its target is the one that its path [names](Target::named_by), or else the first that fails.
pub(crate) fn cause(path: &Path, bytes: &[u8]) -> Option<Cause> {
    let fails = |target: &&Target| target.run(bytes).is_err();
    let target = Target::named_by(path).or_else(|| TARGETS.iter().find(fails))?;
    // Whole rows of choices shrink further than bytes do.
    let on_runtime = target.name == RUNTIME.name;
    if (on_runtime || target.name == SIM.name)
        && let Some(cause) = simulator::cause(bytes, on_runtime)
    {
        return Some(cause);
    }
    let Replay { violation, input, steps } = target.replay(bytes)?;
    let shrunk = format!("{}, shrunk from {} bytes to {}", target.name, bytes.len(), input.len());
    let notes = vec![("target", shrunk), ("input", steps.join("\n"))];
    let trial = Trial::<()> { unkept_steps: steps.len(), notes, ..Trial::default() };
    Some(Cause::new(0, violation, trial))
}

impl Target {
    /// The target that an artifact's folder or the start of its name gives.
    pub fn named_by(path: &Path) -> Option<&'static Self> {
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let by_name = |target: &&Self| name.split(['-', '_', '.']).next() == Some(target.name);
        TARGETS.iter().find(|target| folder == target.name).or_else(|| TARGETS.iter().find(by_name))
    }

    /// Shrinks `bytes` for as long as they show the same violation, if they show one.
    pub fn replay(&self, bytes: &[u8]) -> Option<Replay> {
        let first = (bytes.to_vec(), self.run(bytes).err()?);
        let (input, violation) = greedily(first, |(best, violation), nth| {
            let candidate = smaller(best, self.input, nth)?;
            let is_smaller = (candidate.len(), &candidate) < (best.len(), best);
            let found = is_smaller.then(|| self.run(&candidate).err()).flatten();
            Some(found.filter(|found| found.code == violation.code).map(|found| (candidate, found)))
        });
        Some(Replay { violation, steps: self.steps(&input), input })
    }

    pub(super) fn steps(&self, input: &[u8]) -> Vec<String> {
        if let Input::Choices(narrate) = self.input {
            let mut steps = Vec::new();
            // The steps up to a panic are the ones to show.
            crate::caught(|| narrate(input, &mut steps)).ok();
            return steps;
        }
        let line = |(number, line): (usize, &[u8])| match str::from_utf8(line) {
            Ok(line) => format!("{number:>2}  {line}"),
            Err(_) => format!("{number:>2}  {}", line.escape_ascii()),
        };
        (1..).zip(input.split(|&byte| byte == b'\n')).map(line).collect()
    }
}
