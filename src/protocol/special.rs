//! Finds the bytes that end a plain stretch of a JSON string: quotes, backslashes and controls.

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
            (self.start, self.found) = (at, window(self.bytes.get(at..)?));
            if self.found != 0 {
                return Some(at + self.found.trailing_zeros() as usize);
            }
            at += WINDOW;
        }
    }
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
    bytes.as_chunks().0.iter().rev().fold(0, |found, chunk| found << 16 | sixteen(chunk))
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
        let both = [first, last].as_flattened().first_chunk().map_or(0, sixteen);
        return both & 0xff | both >> 8 << (bytes.len() - 8);
    };
    let whole =
        bytes.as_chunks().0.iter().rev().fold(0, |found, chunk| found << 16 | sixteen(chunk));
    whole | sixteen(last) << (bytes.len() - 16)
}

#[inline(always)]
fn sixteen(bytes: &[u8; 16]) -> u64 {
    let bytes = u8x16::from(*bytes);
    // Flipping this bit makes the quote the neighbour of the control characters.
    let flipped = bytes ^ u8x16::splat(0x02);
    let low = flipped.min(u8x16::splat(0x20)).simd_eq(flipped);
    (low | bytes.simd_eq(u8x16::splat(b'\\'))).to_bitmask().into()
}
