//! Private keys in PEM or OpenPGP armour.

use std::ops::Range;

use super::{
    random::is_random,
    text::{after_escape, after_space, head},
};

/// What may stand between two lines of a key: armour headers, quotes, a file's name.
const MAX_GAP: usize = 160;
/// Encoders break lines at 64 characters or more.
const FULL_LINE: usize = 40;

/// The key whose `BEGIN` is at `begin`. A header with no key after it is only a mention.
pub(super) fn private_key(text: &str, begin: usize) -> Option<Range<usize>> {
    let start = text[..begin].strip_suffix("-----")?.len();
    let body = start + boundary(&text[start..], "-----BEGIN ")?;
    let (mut at, mut end) = (body, body);
    while at < text.len() && at - end <= MAX_GAP {
        let rest = &text.as_bytes()[at..];
        if rest.starts_with(b"-----") {
            let footer = boundary(&text[at..], "-----END ");
            end = footer.filter(|_| end > body).map_or(end, |length| at + length);
            break;
        }
        let length = rest.iter().take_while(|&&byte| is_base64(byte)).count();
        if length > 0 && is_line(text, end, at..at + length) {
            end = at + length;
        }
        at += length.max(1);
    }
    (end > body).then_some(start..end)
}

/// The length of the header or footer of a private key that `text` starts with.
fn boundary(text: &str, opening: &str) -> Option<usize> {
    let (label, _) = head(text, 64).strip_prefix(opening)?.split_once("-----")?;
    label.contains("PRIVATE KEY").then_some(opening.len() + label.len() + "-----".len())
}

/// Whether `run` goes on with a key that has come as far as `end`.
fn is_line(text: &str, end: usize, run: Range<usize>) -> bool {
    let start = after_escape(text.as_bytes(), run.start).min(run.end);
    let line = &text[start..run.end];
    if line.len() >= FULL_LINE {
        return !line.bytes().all(|byte| byte.is_ascii_hexdigit()) && is_random(line);
    }
    line.len() >= 8 && after_space(&text[end..start]).is_empty() && is_random(line)
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}
