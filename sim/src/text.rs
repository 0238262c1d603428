//! Shows other people's text on a terminal.

use std::fmt::{self, Write};

/// Text with its control and direction characters escaped, so that it stays text and one line.
/// So are the two noncharacters that XML forbids.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                character.escape_unicode().fmt(formatter)
            }
            _ if character.is_control() => character.escape_default().fmt(formatter),
            _ => formatter.write_char(character),
        })
    }
}

/// `text`, cut to at most `width` columns with an ellipsis. No character counts as less than one.
pub fn clip(text: &str, width: usize) -> String {
    let first_beyond = |width| {
        let mut used = 0;
        text.find(|character: char| {
            used += textwrap::core::display_width(character.encode_utf8(&mut [0; 4])).max(1);
            used > width
        })
    };
    match first_beyond(width).and(first_beyond(width.saturating_sub(1))) {
        Some(end) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// A count with commas between its thousands.
pub fn thousands(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", thousands(count / 1000), count % 1000),
    }
}

/// Such as `1 step` or `2,000 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}
