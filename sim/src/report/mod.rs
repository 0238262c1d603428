//! What a search or a replay tells its reader.

mod failure;
#[cfg(feature = "cli")]
pub(crate) mod junit;
mod logged;
#[cfg(feature = "cli")]
pub(crate) mod page;
mod pretty;
mod summary;
mod timeline;

pub(crate) use failure::{Failure, Failures};
pub(crate) use logged::Logged;
pub(crate) use pretty::pretty;
use samploop::admit::Explanation;
pub(crate) use summary::Summary;
pub(crate) use timeline::{Line, Timeline};

use crate::text::Plain;

/// The width that reports are laid out for.
pub(crate) const WIDTH: usize = 80;

/// What the clause of an [`Explanation`] is relative to.
pub(crate) const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification/";

pub(crate) const BOLD: anstyle::Style = anstyle::Style::new().bold();
const DIM: anstyle::Style = anstyle::Style::new().dimmed();
const RED: anstyle::Style = anstyle::AnsiColor::Red.on_default().bold();
const GREEN: anstyle::Style = anstyle::AnsiColor::Green.on_default().bold();
const YELLOW: anstyle::Style = anstyle::AnsiColor::Yellow.on_default();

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
