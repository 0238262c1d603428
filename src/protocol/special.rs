//! Finds the bytes that end a plain stretch of a JSON string: quotes, backslashes and controls.
//!
//! With `memchr2` and a pass for controls in its place, admitting a request takes a quarter to a
//! third longer. `docs/performance.md` has the figures.

use wide::u8x16;

const WINDOW: usize = 64;

/// Looks at a window of bytes at once and keeps what it saw, since most strings are far shorter.
pub(super) struct Specials<'a> {
    bytes: &'a [u8],
    start: usize,
    /// A bit for each byte of the window at `start`.
    found: u64,
}

impl<'a> Specials<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, start: 0, found: window(bytes) }
    }

    /// The position of the first one from `at` on. `at` may not go backwards.
    #[inline(always)]
    pub fn next_from(&mut self, mut at: usize) -> Option<usize> {
        let ahead = self.found.checked_shr((at - self.start) as u32).unwrap_or(0);
        if ahead != 0 {
            return Some(at + ahead.trailing_zeros() as usize);
        }
        loop {
            self.found = window(self.bytes.get(at..)?);
            self.start = at;
            if self.found != 0 {
                return Some(at + self.found.trailing_zeros() as usize);
            }
            at += plain_windows(self.bytes.get(at..)?).max(1) * WINDOW;
        }
    }
}

/// How many whole windows hold none, which is quicker to tell than where they are.
#[inline(never)]
fn plain_windows(bytes: &[u8]) -> usize {
    let is_plain = |window: &&[u8; WINDOW]| {
        let chunks = window.as_chunks().0.iter().map(|chunk| u8x16::from(*chunk));
        let least = chunks.map(rank).fold(u8x16::splat(u8::MAX), u8x16::min);
        !is_special(least).any()
    };
    bytes.as_chunks().0.iter().take_while(is_plain).count()
}

#[inline(always)]
fn window(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(window) => whole_window(window),
        None => last_window(bytes),
    }
}

#[inline(always)]
fn whole_window(bytes: &[u8; WINDOW]) -> u64 {
    bytes.as_chunks().0.iter().rev().fold(0, |found, chunk| found << 16 | bits_of(chunk))
}

/// The end is read twice, so that nothing has to be padded.
#[inline(never)]
fn last_window(bytes: &[u8]) -> u64 {
    let Some(last) = bytes.last_chunk() else {
        let (Some(&first), Some(&last)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<8>())
        else {
            let is_special = |byte: u8| matches!(byte, b'"' | b'\\' | ..0x20);
            return bytes
                .iter()
                .rev()
                .fold(0, |found, &byte| found << 1 | u64::from(is_special(byte)));
        };
        let both = [first, last].as_flattened().first_chunk().map_or(0, bits_of);
        return both & 0xff | both >> 8 << (bytes.len() - 8);
    };
    let whole =
        bytes.as_chunks().0.iter().rev().fold(0, |found, chunk| found << 16 | bits_of(chunk));
    whole | bits_of(last) << (bytes.len() - 16)
}

#[inline(always)]
fn bits_of(bytes: &[u8; 16]) -> u64 {
    is_special(rank(u8x16::from(*bytes))).to_bitmask().into()
}

/// Maps the special bytes, and no others, to 0x20 or less.
#[inline(always)]
fn rank(bytes: u8x16) -> u8x16 {
    // Flipping this bit makes the quote the neighbour of the control characters.
    (bytes ^ u8x16::splat(0x02)) & !bytes.simd_eq(u8x16::splat(b'\\'))
}

#[inline(always)]
fn is_special(rank: u8x16) -> u8x16 {
    rank.min(u8x16::splat(0x20)).simd_eq(rank)
}
