//! What a line says before its message.

use std::ops::Range;

use memchr::memmem;
use samploop::admit::Party;

use super::layout::Layout;

/// How a log sets a message apart, from the weakest way to the strongest. Once a log has used one,
/// a message in a weaker is taken for an echo: servers print what they send and receive.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Style {
    /// After any words, or in any field.
    #[default]
    Quoted,
    /// Alone on its line, or in an entry that names its sender.
    Bare,
    /// After the words of a known client.
    Marked,
}

const MARKS: [(&str, Party, Layout); 4] = [
    ("[editor -> server]", Party::Client, Layout::VsCode),
    ("[server -> editor]", Party::Server, Layout::VsCode),
    ("] Message from client:", Party::Client, Layout::ClaudeDesktop),
    ("] Message from server:", Party::Server, Layout::ClaudeDesktop),
];

#[derive(Default)]
pub(super) struct Head {
    /// Where the line's JSON starts.
    pub body: Option<usize>,
    pub style: Style,
    pub from: Option<Party>,
    pub writer: Option<Layout>,
    /// The name of the server, in a log of several.
    pub server: Range<usize>,
}

impl Head {
    pub fn of(line: &[u8]) -> Self {
        let body = memchr::memchr_iter(b'{', line)
            .find(|&at| matches!(line[at + 1..].trim_ascii_start(), [] | [b'"', ..]));
        let words = &line[..body.unwrap_or(line.len())];
        if !words.iter().any(u8::is_ascii_alphabetic) || words.trim_ascii() == b"data:" {
            return Self { body, style: Style::Bare, ..Self::default() };
        }
        for (mark, from, writer) in MARKS {
            let Some(at) = memmem::find(words, mark.as_bytes()) else { continue };
            let body = body.filter(|_| words[at + mark.len()..].trim_ascii().is_empty());
            let server = if writer == Layout::ClaudeDesktop { server(&words[..=at]) } else { 0..0 };
            return Self {
                body,
                style: Style::Marked,
                from: Some(from),
                writer: Some(writer),
                server,
            };
        }
        Self { body, ..Self::default() }
    }
}

/// The first tag in brackets that is not the log level.
fn server(words: &[u8]) -> Range<usize> {
    let tags = memchr::memchr_iter(b'[', words).take(2);
    let mut tags = tags.filter_map(|at| Some(at + 1..at + memchr::memchr(b']', &words[at..])?));
    tags.find(|tag| !matches!(&words[tag.clone()], b"info" | b"debug")).unwrap_or_default()
}
