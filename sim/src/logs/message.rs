//! A message, and where its parts are in the file.

use std::collections::BTreeMap;

use samploop::{admit::Party, protocol::Json};

use super::{Problem, yaml, yaml_lines};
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
    /// As the payload of this entry.
    Yaml(&'a str),
}

impl<'a> Message<'a> {
    pub(super) fn new(text: &'a [u8], start: Place, from: Option<Party>) -> Result<Self, Problem> {
        Ok(Self { text: utf8(text, start)?, from, start, spelling: Spelling::Verbatim })
    }

    /// A value of this text, as a message of its own.
    pub(super) fn part(&self, value: Json<'a>, from: Option<Party>) -> Self {
        Self { text: value.raw(), from, start: self.at(value.offset()), ..*self }
    }

    /// Where in the file the value is that one of this message's findings points at.
    pub fn place(&self, finding: &Finding) -> Place {
        match self.spelling {
            Spelling::Yaml(entry) => yaml::place(entry, self.start, &finding.pointer),
            _ => self.at(finding.offset),
        }
    }

    /// Gives each finding the line of its [`place`](Self::place).
    pub(super) fn set_lines(&self, findings: &mut [Finding]) {
        let known = match self.spelling {
            Spelling::Yaml(entry) if !findings.is_empty() => yaml_lines::of(entry, findings),
            _ => BTreeMap::new(),
        };
        for finding in findings {
            finding.line = match known.get(&finding.pointer) {
                Some(lines_before) => self.start.line + lines_before,
                None => self.place(finding).line,
            };
        }
    }

    fn at(&self, offset: usize) -> Place {
        match (self.spelling, self.text.as_bytes().get(..offset)) {
            (Spelling::Verbatim, Some(before)) => self.start.after(before),
            _ => self.start,
        }
    }
}

pub(super) fn utf8(text: &[u8], start: Place) -> Result<&str, Problem> {
    simdutf8::compat::from_utf8(text).map_err(|error| {
        let Place { line, column } = start.after(&text[..error.valid_up_to()]);
        Problem::new(line, format_args!("the message is not UTF-8 at byte {}", column + 1))
    })
}
