//! Finds where every value of a JSON text begins and ends.
//!
//! Findings point at bytes and payloads are passed on as written, so each value needs its span,
//! which `serde_json` only gives by reading the value a second time. Range-checking large numbers
//! and wording errors are left to `serde_json`, and a fuzz target holds the two to the same verdict.

use super::{
    escape,
    json::Kind,
    special::Specials,
    token::{ABSENT, Token},
};

/// The deepest nesting that `serde_json` accepts.
const MAX_DEPTH: usize = 127;

/// [`ABSENT`], then one token per key and value in document order, or `None` if `text` is not JSON.
pub(super) fn scan(text: &str) -> Option<Vec<Token>> {
    let bytes = text.as_bytes();
    u32::try_from(bytes.len()).ok()?;
    let mut tokens = Vec::with_capacity((bytes.len() / 5).clamp(8, 1 << 15));
    tokens.push(ABSENT);
    let specials = &mut Specials::new(bytes);
    // The innermost open container. Until it closes, its `next` is the index of the one around it.
    let (mut open, mut in_object, mut depth, mut at) = (0, false, 0, 0);
    loop {
        match *bytes.get(at)? {
            b'"' => at = string(bytes, at, specials, &mut tokens)?,
            bracket @ (b'{' | b'[') if depth < MAX_DEPTH => {
                in_object = bracket == b'{';
                let kind = if in_object { Kind::Object } else { Kind::Array };
                tokens.push(Token { next: open as u32, ..Token::new(kind, tokens.len(), at, 0) });
                (open, depth) = (tokens.len() - 1, depth + 1);
                at = skip_space(bytes, at + 1);
                if !matches!(bytes.get(at)?, b'}' | b']') {
                    at = if in_object { key(bytes, at, specials, &mut tokens)? } else { at };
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
                at = if in_object { key(bytes, at, specials, &mut tokens)? } else { at };
                break;
            } else if byte == if in_object { b'}' } else { b']' } && depth > 0 {
                let next = tokens.len() as u32;
                let token = tokens.get_mut(open)?;
                (open, token.next, token.end) = (token.next as usize, next, at as u32);
                (in_object, depth) = (tokens.get(open)?.kind == Kind::Object, depth - 1);
            } else if !is_space(byte) {
                return None;
            }
        }
    }
}

// Each of these reads from `at` and returns the position after what it read.

#[inline(always)]
fn key(
    bytes: &[u8],
    at: usize,
    specials: &mut Specials<'_>,
    tokens: &mut Vec<Token>,
) -> Option<usize> {
    let at = string(bytes, find(bytes, at, b'"')?, specials, tokens)?;
    Some(find(bytes, at, b':')? + 1)
}

#[inline(always)]
fn string(
    bytes: &[u8],
    start: usize,
    specials: &mut Specials<'_>,
    tokens: &mut Vec<Token>,
) -> Option<usize> {
    let (mut at, mut escaped) = (start + 1, false);
    loop {
        at = specials.next_from(at)?;
        match *bytes.get(at)? {
            b'"' => break,
            b'\\' => (at, escaped) = (escape::read(bytes, at)?.1, true),
            _ => return None,
        }
    }
    tokens.push(Token::string(bytes, tokens.len(), start, at + 1, escaped));
    Some(at + 1)
}

#[inline(never)]
fn scalar(bytes: &[u8], start: usize, tokens: &mut Vec<Token>) -> Option<usize> {
    let (kind, length) = match bytes.get(start..)? {
        [b'n', b'u', b'l', b'l', ..] => (Kind::Null, 4),
        [b't', b'r', b'u', b'e', ..] => (Kind::Bool, 4),
        [b'f', b'a', b'l', b's', b'e', ..] => (Kind::Bool, 5),
        rest => (Kind::Number, number(rest)?),
    };
    tokens.push(Token::new(kind, tokens.len(), start, start + length));
    Some(start + length)
}

/// The length of the number that `bytes` start with.
fn number(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let mut end = if bytes.get(sign) == Some(&b'0') { sign + 1 } else { digits(sign)? };
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    let has_exponent = matches!(bytes.get(end), Some(b'e' | b'E'));
    if has_exponent {
        end = digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    let is_small = !has_exponent && end < f64::MAX_10_EXP as usize;
    (is_small || serde_json::from_slice::<f64>(&bytes[..end]).is_ok()).then_some(end)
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
