//! The escapes of a JSON string.

use super::{WriteJson, special::Specials};

/// The escapes of one letter, and what they stand for.
const SHORT: [(char, char); 8] = [
    ('n', '\n'),
    ('"', '"'),
    ('\\', '\\'),
    ('t', '\t'),
    ('r', '\r'),
    ('/', '/'),
    ('b', '\x08'),
    ('f', '\x0c'),
];

/// The character that the escape at `at` stands for, and the position after it.
#[inline(always)]
pub(super) fn read(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let letter = char::from(*bytes.get(at + 1)?);
    match SHORT.iter().find(|short| short.0 == letter) {
        Some(&(_, meaning)) => Some((meaning, at + 2)),
        None => read_unicode(bytes, at),
    }
}

/// Half a surrogate pair is refused.
fn read_unicode(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let unit = |at: usize| match bytes.get(at..at + 6)? {
        [b'\\', b'u', digits @ ..] => digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?)),
        _ => None,
    };
    match unit(at)? {
        high @ 0xD800..0xDC00 => {
            let low = unit(at + 6).filter(|low| (0xDC00..0xE000).contains(low))?;
            Some((char::from_u32(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00))?, at + 12))
        }
        code => Some((char::from_u32(code)?, at + 6)),
    }
}

/// The text that stands between the quotes of a string that has been scanned.
pub(super) fn unescape(raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut specials = Specials::new(raw.as_bytes());
    let mut from = 0;
    while let Some(at) = specials.next_from(from)
        && let Some((meaning, next)) = read(raw.as_bytes(), at)
    {
        text.push_str(raw.get(from..at).unwrap_or_default());
        text.push(meaning);
        from = next;
    }
    text + raw.get(from..).unwrap_or_default()
}

/// Appends the escape for a quote, a backslash or a control character, as `serde_json` spells it.
pub(super) fn write(special: u8, out: &mut (impl WriteJson + ?Sized)) {
    match SHORT.iter().find(|short| short.1 == char::from(special)) {
        Some((letter, _)) => out.raw(r"\").raw(letter.encode_utf8(&mut [0; 4])),
        None => out.raw(r"\u00").raw(super::Hex([special]).digits().as_str()),
    };
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::protocol::Document;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Long enough to put every escape on either side of the end of a window.
        #[test]
        fn text_is_written_as_serde_json_does_and_reads_back(text in r#"([a-z]{0,70}[\x00-\x22\\/\x7fé🦀]{0,3}){0,6}"#) {
            let mut written = String::new();
            written.string(&text);
            prop_assert_eq!(&written, &serde_json::to_string(&text).unwrap());
            let as_units: String = text.encode_utf16().map(|unit| format!(r"\u{unit:04X}")).collect();
            for json in [written.replace('/', r"\/"), format!(r#""{as_units}""#), written] {
                let document = Document::parse(&json).unwrap();
                prop_assert_eq!(document.root().as_str().unwrap(), text.as_str());
                prop_assert!(document.root().is(&text) && !document.root().is(&(text.clone() + "\0")));
            }
        }
    }
}
