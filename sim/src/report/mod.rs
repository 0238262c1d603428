//! What a search or a replay tells its reader.

mod describe;
#[cfg(feature = "cli")]
pub(crate) mod junit;
mod logged;
#[cfg(feature = "cli")]
pub(crate) mod page;
mod pretty;
mod summary;
mod timeline;

use std::path::PathBuf;

pub(crate) use describe::describe;
pub(crate) use logged::Logged;
pub(crate) use pretty::pretty;
use samploop::admit::Explanation;
pub(crate) use summary::Summary;
pub(crate) use timeline::{Lane, Line, Timeline};

use crate::{
    engine::Violation,
    text::{Plain, count, thousands},
};

/// The width that reports are laid out for.
pub(crate) const WIDTH: usize = 80;

/// What the clause of an [`Explanation`] is relative to.
pub(crate) const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification/";

pub(crate) const BOLD: anstyle::Style = anstyle::Style::new().bold();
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

impl Failure {
    /// Such as `seed 3 and 20 more, in 4 steps`.
    fn origin(&self) -> String {
        let others = match self.count {
            0 | 1 => String::new(),
            count => format!(" and {} more", thousands(count - 1)),
        };
        format!("seed {}{others}, in {}", self.seed, count(self.steps as u64, "step"))
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Violation { code, level, message } = &self.violation;
        writeln!(out, "{RED}{level}[{}]{RED:#}", Plain(code))?;
        writeln!(out, "{BOLD}{}{BOLD:#}", wrap(message, "  ", "  "))?;
        writeln!(out, "  {}\n\n{}", self.origin(), self.timeline)?;
        let fix = explanation(code).map(|explanation| ("fix", explanation.fix));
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
        textwrap::Options::new(WIDTH)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(first_indent)
            .subsequent_indent(indent),
    )
}

pub(crate) fn explanation(code: &str) -> Option<Explanation> {
    crate::judge::explanations().find(|explanation| explanation.code == code)
}

/// A command line that is safe to print, and that a shell reads back as exactly these words.
pub(crate) fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quote = |word: &str| match shlex::try_quote(word) {
        Ok(quoted) if Plain(word).to_string() == word => quoted.into(),
        // No quoting that every shell knows can spell a control character, but printf can.
        _ => {
            let spell = |byte: u8| match byte.is_ascii_alphanumeric() || b"/._".contains(&byte) {
                true => char::from(byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            format!("\"$(printf '{}')\"", word.bytes().map(spell).collect::<String>())
        }
    };
    words.into_iter().map(quote).collect::<Vec<String>>().join(" ")
}
