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
    let specials = Specials::new(bytes);
    let mut scanner =
        Scanner { bytes, at: 0, specials, tokens, open: 0, in_object: false, depth: 0 };
    loop {
        scanner.descend()?;
        if !scanner.ascend()? {
            return Some(scanner.tokens);
        }
        if scanner.in_object {
            scanner.key()?;
        }
    }
}

/// Each method reads on from `at`, and gives `None` if the text is not JSON.
struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    specials: Specials<'a>,
    tokens: Vec<Token>,
    /// The innermost open container. Until it closes, its `next` is the index of the one around it.
    open: usize,
    in_object: bool,
    depth: usize,
}

impl Scanner<'_> {
    /// Opens containers until it has read a string or a scalar, or one of them is empty.
    #[inline(always)]
    fn descend(&mut self) -> Option<()> {
        loop {
            match self.peek()? {
                b'"' => return self.string(),
                b'{' => self.open(Kind::Object)?,
                b'[' => self.open(Kind::Array)?,
                _ => return self.scalar(),
            }
            if matches!(self.peek()?, b'}' | b']') {
                return Some(());
            }
            if self.in_object {
                self.key()?;
            }
        }
    }

    /// Closes containers until one goes on after a comma, and says whether one does.
    #[inline(always)]
    fn ascend(&mut self) -> Option<bool> {
        while self.depth > 0 {
            let byte = self.peek()?;
            self.at += 1;
            match (byte, self.in_object) {
                (b',', _) => return Some(true),
                (b'}', true) | (b']', false) => self.close()?,
                _ => return None,
            }
        }
        self.peek().is_none().then_some(false)
    }

    #[inline(always)]
    fn open(&mut self, kind: Kind) -> Option<()> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        let index = self.tokens.len();
        self.tokens.push(Token { next: self.open as u32, ..Token::new(kind, index, self.at, 0) });
        self.open = index;
        self.in_object = kind == Kind::Object;
        self.depth += 1;
        self.at += 1;
        Some(())
    }

    #[inline(always)]
    fn close(&mut self) -> Option<()> {
        let next = self.tokens.len() as u32;
        let token = self.tokens.get_mut(self.open)?;
        self.open = token.next as usize;
        token.next = next;
        token.end = self.at as u32;
        self.in_object = self.tokens.get(self.open)?.kind == Kind::Object;
        self.depth -= 1;
        Some(())
    }

    /// Reads a key and its colon.
    #[inline(always)]
    fn key(&mut self) -> Option<()> {
        self.expect(b'"')?;
        self.string()?;
        self.expect(b':')?;
        self.at += 1;
        Some(())
    }

    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        let mut at = self.at + 1;
        let mut escaped = false;
        loop {
            at = self.specials.next_from(at)?;
            match *self.bytes.get(at)? {
                b'"' => break,
                b'\\' => escaped = true,
                _ => return None,
            }
            (_, at) = escape::read(self.bytes, at)?;
        }
        let token = Token::new(Kind::String, self.tokens.len(), self.at, at + 1);
        self.tokens.push(Token { escaped, ..token });
        self.at = at + 1;
        Some(())
    }

    #[inline(always)]
    fn scalar(&mut self) -> Option<()> {
        let (kind, length) = match self.bytes.get(self.at..)? {
            [b'n', b'u', b'l', b'l', ..] => (Kind::Null, 4),
            [b't', b'r', b'u', b'e', ..] => (Kind::Bool, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Kind::Bool, 5),
            rest => (Kind::Number, number(rest)?),
        };
        self.tokens.push(Token::new(kind, self.tokens.len(), self.at, self.at + length));
        self.at += length;
        Some(())
    }

    /// Stops at `wanted`, before which there may only be white space.
    #[inline(always)]
    fn expect(&mut self, wanted: u8) -> Option<()> {
        (self.bytes.get(self.at) == Some(&wanted) || self.peek()? == wanted).then_some(())
    }

    /// Passes over white space, and gives the byte after it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.bytes.get(self.at)?;
            if !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
            self.at += 1;
        }
    }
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
        let sign = usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        end = digits(end + 1 + sign)?;
    }
    let is_small = !has_exponent && end < f64::MAX_10_EXP as usize;
    (is_small || serde_json::from_slice::<f64>(&bytes[..end]).is_ok()).then_some(end)
}
