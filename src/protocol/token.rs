//! One key or value of an indexed JSON text.

use super::json::Kind;

/// The type, place and extent of a value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    /// Its own place among the document's tokens.
    pub index: u32,
    /// The index after this value's last token.
    pub next: u32,
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
    /// Whether it is a string with an escape in it.
    pub escaped: bool,
}

/// Stands first in every document, and for a field that is not there.
pub(super) const ABSENT: Token =
    Token { index: 0, next: 0, start: 0, end: 0, kind: Kind::Absent, escaped: false };

impl Token {
    /// A container's `end` and `next` are set when it closes.
    #[inline(always)]
    pub fn new(kind: Kind, index: usize, start: usize, end: usize) -> Self {
        let index = index as u32;
        Self { index, next: index + 1, start: start as u32, end: end as u32, kind, escaped: false }
    }
}
