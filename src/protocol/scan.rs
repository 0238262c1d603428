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

/// One token per key and value, in document order, or `None` if `text` is not JSON.
pub(super) fn scan(text: &str) -> Option<Vec<Token>> {
    u32::try_from(text.len()).ok()?;
    let mut scanner =
        Scanner { text, tokens: Vec::with_capacity((text.len() / 6).clamp(8, 1 << 16)) };
    let end = scanner.value(0, 0)?;
    scanner.peek(end).is_none().then_some(scanner.tokens)
}

/// Each method reads from `at` and returns the position after what it read.
struct Scanner<'a> {
    text: &'a str,
    tokens: Vec<Token>,
}

impl Scanner<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Option<usize> {
        match self.peek(at)? {
            (at, b'"') => self.string(at),
            (at, b'{') => self.container::<true>(at, depth),
            (at, b'[') => self.container::<false>(at, depth),
            (at, _) => self.scalar(at),
        }
    }

    fn container<const OBJECT: bool>(&mut self, start: usize, depth: usize) -> Option<usize> {
        if depth == MAX_DEPTH {
            return None;
        }
        let (kind, close) = if OBJECT { (Kind::Object, b'}') } else { (Kind::Array, b']') };
        let index = self.tokens.len();
        self.push(kind, start, start, false);
        let (mut at, mut byte) = self.peek(start + 1)?;
        while byte != close {
            if OBJECT {
                let (key, b'"') = self.peek(at)? else { return None };
                at = self.string(key)?;
                let (colon, b':') = self.peek(at)? else { return None };
                at = colon + 1;
            }
            at = self.value(at, depth + 1)?;
            (at, byte) = self.peek(at)?;
            if byte == b',' {
                at += 1;
            } else if byte != close {
                return None;
            }
        }
        let size = (self.tokens.len() - index) as u32;
        let token = self.tokens.get_mut(index)?;
        (token.end, token.size) = (at as u32 + 1, size);
        Some(at + 1)
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let (mut at, mut escaped) = (start + 1, false);
        loop {
            at = skip_plain(bytes, at);
            match *bytes.get(at)? {
                b'"' => return Some(self.push(Kind::String, start, at + 1, escaped)),
                b'\\' => (at, escaped) = (escape(bytes, at)?, true),
                _ => return None,
            }
        }
    }

    fn scalar(&mut self, start: usize) -> Option<usize> {
        let rest = self.text.as_bytes().get(start..)?;
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let word = rest.get(..rest.iter().take_while(in_word).count())?;
        let kind = match word {
            b"null" => Kind::Null,
            b"true" | b"false" => Kind::Bool,
            [b'0'] => Kind::Number,
            [b'1'..=b'9', ..] if word.len() < 20 && word.iter().all(u8::is_ascii_digit) => {
                Kind::Number
            }
            _ => serde_json::from_slice::<f64>(word).map(|_| Kind::Number).ok()?,
        };
        Some(self.push(kind, start, start + word.len(), false))
    }

    /// The next byte that is not white space, and its position.
    #[inline(always)]
    fn peek(&self, mut at: usize) -> Option<(usize, u8)> {
        loop {
            let byte = *self.text.as_bytes().get(at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some((at, byte));
            }
            at += 1;
        }
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: usize, end: usize, escaped: bool) -> usize {
        self.tokens.push(Token { start: start as u32, end: end as u32, size: 1, kind, escaped });
        end
    }
}

/// The position of the next quote, backslash or control character, or else the end.
#[inline(always)]
pub(super) fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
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
