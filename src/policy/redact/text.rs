//! Where words start and end, in text that may itself be escaped.

use wide::u8x16;

/// A letter, a digit, `_` or `-`.
#[inline]
pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-')
}

/// A bit for each of the first 64 of `bytes`, which is set for a word byte.
#[inline]
pub(super) fn word_bits(bytes: &[u8]) -> u64 {
    let of_block = |block: &[u8; 64]| {
        let lanes = block.as_chunks::<16>().0.iter().rev().map(|lane| {
            let lane = u8x16::from(*lane);
            let is_within = |lane: u8x16, first: u8, last: u8| {
                let offset = lane - u8x16::splat(first);
                offset.min(u8x16::splat(last - first)).simd_eq(offset)
            };
            let letters = is_within(lane | u8x16::splat(0x20), b'a', b'z');
            let signs = lane.simd_eq(u8x16::splat(b'_')) | lane.simd_eq(u8x16::splat(b'-'));
            (letters | is_within(lane, b'0', b'9') | signs).to_bitmask()
        });
        lanes.fold(0, |bits, lane| bits << 16 | u64::from(lane))
    };
    bytes.first_chunk().map(of_block).unwrap_or_else(|| {
        let mut padded = [0; 64];
        padded[..bytes.len()].copy_from_slice(bytes);
        of_block(&padded)
    })
}

/// Where the word at `start` really starts, if it is glued to `\n`, `%20` or a terminal's colour.
pub(super) fn after_escape(bytes: &[u8], start: usize) -> usize {
    let (before, word) = bytes.split_at(start);
    let digits = word.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let escape = match (before.last(), word) {
        (Some(b'\\'), [b'n' | b'r' | b't', ..]) => 1,
        (Some(b'\\'), [b'u', code @ ..]) if code.get(..4).is_some_and(is_hex) => 5,
        (Some(b'%'), [b'0'..=b'7', second, ..]) if second.is_ascii_hexdigit() => 2,
        (Some(b'[' | b';'), _) if digits > 0 && word.get(digits) == Some(&b'm') => digits + 1,
        _ => 0,
    };
    start + escape
}

/// `text` without the spaces and tabs at its start.
pub(super) fn after_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

/// The quotation mark that `text` starts with, and the backslashes that escape it.
pub(super) fn quote(text: &str) -> Option<&str> {
    let slashes = text.bytes().take(7).take_while(|&byte| byte == b'\\').count();
    text[slashes..].starts_with(['"', '\'', '`']).then(|| &text[..=slashes])
}

/// `text` without the quotation mark at its start, if it has one.
pub(super) fn after_quote(text: &str) -> &str {
    &text[quote(text).map_or(0, str::len)..]
}

/// What follows the line break that `text` starts with, written out or escaped.
pub(super) fn after_line_break(text: &str) -> Option<&str> {
    let slashes = text.bytes().take(4).take_while(|&byte| byte == b'\\').count();
    text[slashes..].strip_prefix(if slashes > 0 { ['n', 'r'] } else { ['\n', '\r'] })
}

/// `text` without the white space at its start, written out or escaped.
pub(super) fn after_space(mut text: &str) -> &str {
    while let Some(rest) = after_line_break(after_blanks(text)) {
        text = rest;
    }
    after_blanks(text)
}

/// `text` without `prefix`, which is in any case.
pub(super) fn after_word<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The first `bytes` of `text`, or a little less.
pub(super) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
