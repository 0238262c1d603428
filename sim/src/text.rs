//! Shows other people's text on a terminal.

use std::fmt::{self, Write};

/// Text with its control and direction characters escaped, so that it stays text and one line.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                character.escape_unicode().fmt(formatter)
            }
            _ if character.is_control() => character.escape_default().fmt(formatter),
            _ => formatter.write_char(character),
        })
    }
}

/// `text`, cut to at most `width` characters with an ellipsis.
pub fn clip(text: &str, width: usize) -> String {
    match text.chars().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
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
