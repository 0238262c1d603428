//! A message, and where its parts are in the file.

use samploop::{admit::Party, protocol::Json};

use super::Problem;
use crate::judge::wire::Finding;

/// A position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// From 1.
    pub line: u64,
    /// The number of bytes before it on its line.
    pub column: usize,
}

impl Place {
    /// Where `text` ends if it starts here.
    pub(super) fn after(self, text: &[u8]) -> Self {
        let Some(last) = memchr::memrchr(b'\n', text) else { return self.right(text.len()) };
        let lines = memchr::memchr_iter(b'\n', text).count() as u64;
        Self { line: self.line + lines, column: text.len() - last - 1 }
    }

    pub(super) fn right(self, bytes: usize) -> Self {
        Self { column: self.column + bytes, ..self }
    }
}

/// One message of a log, without what the log put around it.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// Its JSON text, which may hold credentials.
    pub text: &'a str,
    /// Its sender, if the log says.
    pub from: Option<Party>,
    /// Whether an agent wrote it for a provider. Its findings then name the server as their party.
    pub by_agent: bool,
    /// Where it starts.
    pub start: Place,
    pub(super) spelling: Spelling<'a>,
}

/// How the file writes a message's text.
#[derive(Clone, Copy, Debug)]
pub(super) enum Spelling<'a> {
    Verbatim,
    /// Inside a JSON string.
    Escaped,
    /// As YAML. The text starts at `offset` of some JSON, whose values have these places.
    Yaml {
        places: &'a [(usize, Place)],
        offset: usize,
    },
}

impl<'a> Message<'a> {
    pub(super) fn new(text: &'a [u8], start: Place, from: Option<Party>) -> Result<Self, Problem> {
        Ok(Self { from, ..Self::verbatim(utf8(text, start)?, start) })
    }

    pub(super) fn verbatim(text: &'a str, start: Place) -> Self {
        Self { text, from: None, by_agent: false, start, spelling: Spelling::Verbatim }
    }

    /// What to call the party that broke a rule in this message.
    pub fn culprit(&self, finding: &Finding) -> String {
        if self.by_agent { "agent".into() } else { finding.party.to_string() }
    }

    /// A value of this text, as a message of its own.
    pub(super) fn part(&self, value: Json<'a>, from: Option<Party>) -> Self {
        Self { text: value.raw(), from, ..self.after(value.offset()) }
    }

    /// Like `part`, for values in the order of the text. Each place is counted on from the last.
    pub(super) fn parts(
        &self,
        values: impl Iterator<Item = Json<'a>>,
    ) -> impl Iterator<Item = (Json<'a>, Self)> {
        let (mut rest, mut passed) = (*self, 0);
        values.map(move |value| {
            rest = rest.after(value.offset() - passed);
            passed = value.offset();
            (value, Self { text: value.raw(), ..rest })
        })
    }

    /// This text from `offset` on.
    fn after(&self, offset: usize) -> Self {
        let spelling = match self.spelling {
            Spelling::Yaml { places, offset: start } => {
                Spelling::Yaml { places, offset: start + offset }
            }
            same => same,
        };
        let text = self.text.get(offset..).unwrap_or_default();
        Self { text, start: self.at(offset), spelling, ..*self }
    }

    /// Where in the file the value is that one of this message's findings points at.
    pub fn place(&self, finding: &Finding) -> Place {
        self.at(finding.offset)
    }

    fn at(&self, offset: usize) -> Place {
        let place = match self.spelling {
            Spelling::Verbatim => {
                self.text.as_bytes().get(..offset).map(|before| self.start.after(before))
            }
            Spelling::Escaped => None,
            Spelling::Yaml { places, offset: start } => {
                let later = places.partition_point(|&(at, _)| at <= start + offset);
                places[..later].last().map(|&(_, place)| place)
            }
        };
        place.unwrap_or(self.start)
    }
}

pub(super) fn utf8(text: &[u8], start: Place) -> Result<&str, Problem> {
    simdutf8::compat::from_utf8(text).map_err(|error| {
        let Place { line, column } = start.after(&text[..error.valid_up_to()]);
        Problem::new(line, format_args!("the message is not UTF-8 at byte {}", column + 1))
    })
}
