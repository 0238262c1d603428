//! Turns a fuzzer's artifact into a small input and an explanation.

use std::{fmt, path::Path};

use super::{Input, TARGETS, Target, Violation, shrink::shrink};
use crate::text::Plain;

/// A violation, reproduced and shrunk. `Display` explains it.
#[derive(Clone, Debug)]
pub struct Replay {
    /// The name of the target.
    pub target: &'static str,
    /// What the shrunk input breaks.
    pub violation: Violation,
    /// The size of the artifact.
    pub original_bytes: usize,
    /// The shrunk input, which is an artifact too.
    pub input: Vec<u8>,
    /// The shrunk input as lines of text, or the steps that it leads to.
    pub steps: Vec<String>,
}

/// Replays an artifact, or returns `None` if it breaks nothing.
///
/// Its target is the one that its path [names](Target::named_by), or else the first that fails.
pub fn replay(path: &Path, bytes: &[u8]) -> Option<Replay> {
    match Target::named_by(path) {
        Some(target) => target.replay(bytes),
        None => TARGETS.iter().find_map(|target| target.replay(bytes)),
    }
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
        let mut violation = self.run(bytes).err()?;
        let input = shrink(bytes, self.input, |candidate| match self.run(candidate) {
            Err(found) if found.signature() == violation.signature() => {
                violation = found;
                true
            }
            _ => false,
        });
        let mut steps = Vec::new();
        match self.input {
            // The steps up to a panic are the ones to show.
            Input::Choices(narrate) => drop(crate::caught(|| narrate(&input, &mut steps))),
            _ => {
                steps.extend((1..).zip(input.split(|&byte| byte == b'\n')).map(|(number, line)| {
                    match str::from_utf8(line) {
                        Ok(line) => format!("{number:>2}  {line}"),
                        Err(_) => format!("{number:>2}  {}", line.escape_ascii()),
                    }
                }))
            }
        }
        Some(Replay { target: self.name, violation, original_bytes: bytes.len(), input, steps })
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, violation, original_bytes, input, steps } = self;
        writeln!(formatter, "{}, in the fuzz target {target}", Plain(&violation.signature()))?;
        for line in violation.explanation.lines() {
            writeln!(formatter, "  {}", Plain(line))?;
        }
        writeln!(formatter, "\nShrunk from {original_bytes} bytes to {}:", input.len())?;
        steps.iter().try_for_each(|step| writeln!(formatter, "  {}", Plain(step)))
    }
}
