//! What a search or a replay tells its reader.

mod describe;
mod summary;
mod timeline;

use std::path::PathBuf;

pub(crate) use describe::describe;
pub(crate) use summary::Summary;
pub(crate) use timeline::{Lane, Line, Timeline};

use crate::{oracle::Violation, text::Plain};

/// The width that reports are laid out for.
const WIDTH: usize = 80;

const BOLD: anstyle::Style = anstyle::Style::new().bold();
const DIM: anstyle::Style = anstyle::Style::new().dimmed();
const RED: anstyle::Style = anstyle::AnsiColor::Red.on_default().bold();
const GREEN: anstyle::Style = anstyle::AnsiColor::Green.on_default().bold();
const YELLOW: anstyle::Style = anstyle::AnsiColor::Yellow.on_default();

/// One distinct fault, shrunk.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// The first seed that showed it.
    pub seed: u64,
    pub violation: Violation,
    /// How many seeds showed it.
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

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Violation { code, level, message } = &self.violation;
        writeln!(out, "{RED}{level}[{}]{RED:#}", Plain(code))?;
        writeln!(out, "{BOLD}{}{BOLD:#}", wrap(message, "  ", "  "))?;
        let others = if self.count > 1 {
            format!(" and {} more", crate::text::thousands(self.count - 1))
        } else {
            String::new()
        };
        writeln!(
            out,
            "  seed {}{others}, in {} steps\n\n{}",
            self.seed, self.steps, self.timeline
        )?;
        let fix = crate::oracle::explanations()
            .find(|explanation| explanation.code == code)
            .map(|explanation| ("fix", explanation.fix));
        for (label, text) in
            self.notes.iter().map(|(label, text)| (*label, text.as_str())).chain(fix)
        {
            for (index, line) in text.lines().enumerate() {
                let lead = if index == 0 {
                    format!("  {:8}", format!("{label}:"))
                } else {
                    " ".repeat(10)
                };
                writeln!(out, "{}", wrap(line, &lead, &" ".repeat(10)))?;
            }
        }
        writeln!(out, "  replay: {BOLD}{}{BOLD:#}", Plain(&self.replay))
    }
}

/// `text`, made safe for a terminal and broken into lines.
pub(crate) fn wrap(text: &str, first_indent: &str, indent: &str) -> String {
    textwrap::fill(
        &Plain(text).to_string(),
        textwrap::Options::new(WIDTH).initial_indent(first_indent).subsequent_indent(indent),
    )
}

/// A command line that a shell reads back as exactly these words.
pub(crate) fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}
