//! One key or value of an indexed JSON text.

use super::json::Kind;

/// The type, place and extent of a value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    /// Of a string without escapes, its first bytes and its length, so that finding a key seldom
    /// reads the text. Of anything but a string, the token's own index.
    pub head: u64,
    pub start: u32,
    pub end: u32,
    /// The index after this value's last token.
    pub next: u32,
    pub kind: Kind,
    pub escaped: bool,
}

/// How many of a string's bytes its head holds.
pub(super) const HELD: usize = 7;

/// Sets a string's head apart from any index.
const PLAIN: u64 = 0x80;

/// Stands first in every document, and for a field that is not there.
pub(super) const ABSENT: Token =
    Token { head: 0, start: 0, end: 0, next: 0, kind: Kind::Absent, escaped: false };

impl Token {
    /// Anything but a string. A container's `end` and `next` are set when it closes.
    #[inline(always)]
    pub fn new(kind: Kind, index: usize, start: usize, end: usize) -> Self {
        let (start, end, next) = (start as u32, end as u32, index as u32 + 1);
        Self { head: (index as u64) << 8, start, end, next, kind, escaped: false }
    }

    /// The string from quote to quote at `start..end` of `text`.
    #[inline(always)]
    pub fn string(text: &[u8], index: usize, start: usize, end: usize, escaped: bool) -> Self {
        let head = match text.get(start..start + 8).and_then(<[u8]>::first_chunk) {
            _ if escaped => 0,
            Some(word) => plain(u64::from_le_bytes(*word), end - start - 2),
            None => last_head(text.get(start + 1..end - 1).unwrap_or_default()),
        };
        Self { head, escaped, ..Self::new(Kind::String, index, start, end) }
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        if self.kind == Kind::String { self.next as usize - 1 } else { (self.head >> 8) as usize }
    }
}

/// `word` has the string's first bytes above its lowest.
#[inline(always)]
fn plain(word: u64, length: usize) -> u64 {
    /// By length: which bits of the word to keep, and the low byte.
    const FORMS: [(u64, u64); 16] = {
        let (mut forms, mut length) = ([(0, 0); 16], 0);
        while length < forms.len() {
            let kept = u64::MAX >> (8 * HELD.saturating_sub(length)) & !0xff;
            forms[length] = (kept, length as u64 | PLAIN);
            length += 1;
        }
        forms
    };
    let (kept, low) = FORMS[length.min(15)];
    word & kept | low
}

#[cold]
fn last_head(text: &[u8]) -> u64 {
    head_of(text)
}

/// The head of a string that reads `text`. For a literal, this folds to a constant.
#[inline(always)]
pub(super) fn head_of(text: &[u8]) -> u64 {
    let byte = |at: usize| text.get(at).map_or(0, |&byte| byte);
    let word = [0, byte(0), byte(1), byte(2), byte(3), byte(4), byte(5), byte(6)];
    plain(u64::from_le_bytes(word), text.len())
}
