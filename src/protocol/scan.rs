//! Finds where every value of a JSON text begins and ends.
//!
//! Findings point at bytes and payloads are passed on as written, so each value needs its span,
//! which `serde_json` only gives by reading the value a second time. Everything rare (decoding
//! escapes, range-checking numbers, wording errors) is still left to `serde_json`, and a fuzz
//! target holds the two to the same verdict.

use wide::u8x16;

use super::json::Kind;

/// The deepest nesting that `serde_json` accepts.
pub(super) const MAX_DEPTH: usize = 127;

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub start: u32,
    pub end: u32,
    /// The number of tokens in this value, itself included.
    pub size: u32,
    pub kind: Kind,
    pub escaped: bool,
}

/// Stands first in every document, so that a field that is not there has an index too.
pub(super) const ABSENT: Token =
    Token { start: 0, end: 0, size: 1, kind: Kind::Absent, escaped: false };

/// [`ABSENT`], then one token per key and value in document order, or `None` if `text` is not JSON.
pub(super) fn scan(text: &str) -> Option<Vec<Token>> {
    let bytes = text.as_bytes();
    u32::try_from(bytes.len()).ok()?;
    let mut tokens = Vec::with_capacity((bytes.len() / 5).clamp(8, 1 << 16));
    tokens.push(ABSENT);
    // The innermost open container. Until it closes, its `size` is the index of the one around it.
    let (mut open, mut in_object, mut depth, mut at) = (0, false, 0, 0);
    loop {
        match *bytes.get(at)? {
            b'"' => at = string(bytes, at, &mut tokens)?,
            bracket @ (b'{' | b'[') if depth < MAX_DEPTH => {
                in_object = bracket == b'{';
                let kind = if in_object { Kind::Object } else { Kind::Array };
                tokens.push(Token {
                    start: at as u32,
                    end: 0,
                    size: open as u32,
                    kind,
                    escaped: false,
                });
                (open, depth) = (tokens.len() - 1, depth + 1);
                at = skip_space(bytes, at + 1);
                if !matches!(bytes.get(at)?, b'}' | b']') {
                    at = if in_object { key(bytes, at, &mut tokens)? } else { at };
                    continue;
                }
            }
            b' ' | b'\n' | b'\r' | b'\t' => {
                at += 1;
                continue;
            }
            _ => at = scalar(bytes, at, &mut tokens)?,
        }
        // A value has ended: close containers until one goes on.
        loop {
            let Some(&byte) = bytes.get(at) else { return (depth == 0).then_some(tokens) };
            at += 1;
            if byte == b',' && depth > 0 {
                at = if in_object { key(bytes, at, &mut tokens)? } else { at };
                break;
            } else if byte == if in_object { b'}' } else { b']' } && depth > 0 {
                let size = (tokens.len() - open) as u32;
                let token = tokens.get_mut(open)?;
                (open, token.size, token.end) = (token.size as usize, size, at as u32);
                (in_object, depth) = (tokens.get(open)?.kind == Kind::Object, depth - 1);
            } else if !is_space(byte) {
                return None;
            }
        }
    }
}

// Each of these reads from `at` and returns the position after what it read.

#[inline(always)]
fn key(bytes: &[u8], at: usize, tokens: &mut Vec<Token>) -> Option<usize> {
    let at = string(bytes, find(bytes, at, b'"')?, tokens)?;
    Some(find(bytes, at, b':')? + 1)
}

#[inline(always)]
fn string(bytes: &[u8], start: usize, tokens: &mut Vec<Token>) -> Option<usize> {
    let (mut at, mut escaped) = (start + 1, false);
    loop {
        at = skip_plain(bytes, at);
        match *bytes.get(at)? {
            b'"' => break,
            b'\\' => (at, escaped) = (escape(bytes, at)?, true),
            _ => return None,
        }
    }
    tokens.push(Token {
        start: start as u32,
        end: at as u32 + 1,
        size: 1,
        kind: Kind::String,
        escaped,
    });
    Some(at + 1)
}

#[inline(always)]
fn scalar(bytes: &[u8], start: usize, tokens: &mut Vec<Token>) -> Option<usize> {
    let (kind, length) = word(bytes.get(start..)?)?;
    tokens.push(Token {
        start: start as u32,
        end: (start + length) as u32,
        size: 1,
        kind,
        escaped: false,
    });
    Some(start + length)
}

/// The type and length of the literal or number that `bytes` start with.
fn word(bytes: &[u8]) -> Option<(Kind, usize)> {
    let count = |wanted: fn(&u8) -> bool| bytes.iter().take_while(|&byte| wanted(byte)).count();
    match bytes {
        [b'n', b'u', b'l', b'l', ..] => Some((Kind::Null, 4)),
        [b't', b'r', b'u', b'e', ..] => Some((Kind::Bool, 4)),
        [b'f', b'a', b'l', b's', b'e', ..] => Some((Kind::Bool, 5)),
        _ => {
            let number = &bytes
                [..count(|byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E'))];
            let is_small = matches!(number, [b'0'] | [b'1'..=b'9', ..])
                && number.len() < 20
                && number.len() == count(u8::is_ascii_digit);
            (is_small || serde_json::from_slice::<f64>(number).is_ok())
                .then_some((Kind::Number, number.len()))
        }
    }
}

/// The position of `wanted`, if only white space comes before it.
#[inline(always)]
fn find(bytes: &[u8], mut at: usize, wanted: u8) -> Option<usize> {
    while *bytes.get(at)? != wanted {
        at = is_space(bytes[at]).then_some(at + 1)?;
    }
    Some(at)
}

#[inline(always)]
fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|&byte| is_space(byte)) {
        at += 1;
    }
    at
}

#[inline(always)]
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// The position of the next quote, backslash or control character, or else the end.
#[inline(always)]
pub(super) fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..at + 16).and_then(<[u8]>::first_chunk::<16>) {
        let chunk = u8x16::from(*chunk);
        let control = chunk.min(u8x16::splat(0x1f)).simd_eq(chunk);
        let special = chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'));
        match (control | special).to_bitmask() {
            0 => at += 16,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    while bytes.get(at).is_some_and(|&byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        at += 1;
    }
    at
}

/// Passes over the escape at `at`. Half a surrogate pair is refused.
fn escape(bytes: &[u8], at: usize) -> Option<usize> {
    let unit = |at: usize| match bytes.get(at..at + 6)? {
        [b'\\', b'u', digits @ ..] => digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?)),
        _ => None,
    };
    match bytes.get(at + 1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(at + 2),
        _ => match unit(at)? {
            0xD800..0xDC00 => matches!(unit(at + 6)?, 0xDC00..0xE000).then_some(at + 12),
            0xDC00..0xE000 => None,
            _ => Some(at + 6),
        },
    }
}
