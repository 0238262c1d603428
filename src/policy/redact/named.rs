//! Values that follow the name of a secret: in variables, JSON, YAML, XML, headers, flags and code.

use std::ops::Range;

use super::{
    name::{Meaning, is_among, meaning},
    text::{
        after_blanks, after_escape, after_line_break, after_quote, after_space, after_word, head,
        is_word_byte, quote,
    },
    value::{Setting, is_generated_secret, is_secret},
};

const MAX_NAME: usize = 100;
/// A value is judged by this much of it, which keeps the search linear.
const SAMPLE: usize = 128;
const MAX_ELEMENT: usize = 4096;
const SCHEMES: &str = "apikey basic bearer bot key negotiate ntlm oauth ssws token";

/// What joins a name to its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// `=`, with no space around it.
    Tight,
    /// `:`, or `=` with spaces.
    Spaced,
    /// What only data has: an element of XML, or a flag's space.
    Data,
    /// A space, a comma or a bracket, which may as well join nothing.
    Loose,
}

/// The name around `keyword`, which starts no earlier than `from`.
pub(super) fn name_around(text: &str, from: usize, keyword: Range<usize>) -> Range<usize> {
    let bytes = text.as_bytes();
    let in_name = |byte: &&u8| is_word_byte(**byte) || **byte == b'.';
    let before = bytes[from..keyword.start].iter().rev().take(MAX_NAME).take_while(in_name);
    let after = bytes[keyword.end..].iter().take(MAX_NAME).take_while(in_name);
    let start = after_escape(bytes, keyword.start - before.count());
    start.min(keyword.start)..keyword.end + after.count()
}

/// The secret that follows the name at `span`, if one does.
pub(super) fn secret_after(text: &str, span: Range<usize>) -> Option<Range<usize>> {
    let (before, name, after) = (&text[..span.start], &text[span.clone()], &text[span.end..]);
    if name.len() > MAX_NAME || name.ends_with('.') {
        return None;
    }
    let (link, rest) = link(before, name, after)?;
    // Most names are words of a sentence, so this saves looking them up.
    let is_argument = link == Link::Loose && quote(rest).is_some() && !after.starts_with(' ');
    if link == Link::Loose && !is_argument && rest.bytes().take(16).any(|byte| byte == b' ') {
        return None;
    }
    let in_query = link == Link::Tight && before.ends_with(['?', '&']);
    let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase() || byte == b'.');
    let stated = meaning(with_qualifier(text, span))?;
    let meaning = match stated {
        Meaning::AnyKey if link == Link::Loose || !(is_variable || in_query) => return None,
        _ if link == Link::Loose => Meaning::Token,
        meaning => meaning,
    };
    let is_data = link == Link::Data
        || link == Link::Tight && (in_query || is_variable || is_flag(name) || is_listed(before));
    let rest = after_string_prefix(rest);
    let mark = quote(rest);
    let rest = after_quote(rest);
    let (rest, is_data) = after_scheme(rest).map_or((rest, is_data), |rest| (rest, false));
    let runs_on = !in_query && (is_variable || is_flag(name) || starts_line(before));
    let length = |text: &str| match mark {
        Some(mark) => quoted_length(text, mark),
        None => bare_length(text, runs_on),
    };
    let sample = &rest[..length(head(rest, SAMPLE))];
    let start = text.len() - rest.len();
    let least = if is_argument { Meaning::Password } else { Meaning::Secret };
    if stated >= least && !in_query && (is_argument || link != Link::Loose) {
        // A generated password may hold what would end any other value.
        let whole = if is_argument { sample } else { word_before_space(rest) };
        if (is_argument || mark.is_none()) && is_generated_secret(whole) {
            return Some(start..start + whole.len());
        }
    }
    let setting = match mark {
        Some(_) if is_data && is_variable => Setting::Data,
        Some(_) => Setting::Quoted,
        None if is_data => Setting::Data,
        None if starts_line(before) && ends_line(&rest[sample.len()..]) => Setting::Line,
        None => Setting::Inline,
    };
    // A mark in place of a number would break the JSON around it.
    let is_number = mark.is_none() && before.ends_with('"') && sample.parse::<f64>().is_ok();
    (!is_number && is_secret(sample, meaning, setting)).then(|| start..start + length(rest))
}

/// The value that `text` starts with, if only white space or the end of the text ends it.
fn word_before_space(text: &str) -> &str {
    let (word, after) = text.split_at(bare_length(head(text, SAMPLE), true));
    if after.starts_with(' ') || ends_line(after) { word } else { "" }
}

/// The name with the word before it, where it is only the `key` of `API key`.
fn with_qualifier(text: &str, span: Range<usize>) -> &str {
    let is_bare = is_among(&text[span.clone()], "key token");
    let before = text[..span.start].strip_suffix(' ').filter(|_| is_bare).unwrap_or_default();
    let letters = before.bytes().rev().take(16).take_while(u8::is_ascii_alphabetic).count();
    &text[span.start - letters - usize::from(letters > 0)..span.end]
}

/// What follows a name, and the text from its value on.
fn link<'a>(before: &str, name: &str, after: &'a str) -> Option<(Link, &'a str)> {
    if let Some(rest) = after.strip_prefix('>').filter(|_| before.ends_with('<')) {
        let (_, closing) = head(rest, MAX_ELEMENT).split_once('<')?;
        return closing.starts_with('/').then_some((Link::Data, rest));
    }
    // Part of a resource's name, one arm of a condition, or the verdict on a test.
    let is_other = before.ends_with(':') || before.ends_with("?\"") || name == "PASS";
    let is_path = before.ends_with('/') && after.starts_with(':');
    if is_path || is_other && after_quote(after).starts_with(':') {
        return None;
    }
    let uncoloured = ["\x1b[0m", r"\u001b[0m"].iter().find_map(|reset| after.strip_prefix(reset));
    let closed = after_quote(uncoloured.unwrap_or(after));
    let closed = closed.strip_prefix(']').or_else(|| closed.strip_prefix("**")).unwrap_or(closed);
    if let Some(rest) = after_sign(closed) {
        if let Some(below) = on_next_line(rest) {
            return Some((Link::Loose, below));
        }
        let is_tight = after.len() - rest.len() == 1 && after.starts_with('=');
        return Some(if is_tight { (Link::Tight, rest) } else { (Link::Spaced, after_type(rest)) });
    }
    let next = after_space(closed.strip_prefix(',').unwrap_or(closed));
    if let Some(rest) = after_word(after_quote(next), "value") {
        return Some((Link::Spaced, after_sign(after_quote(rest))?));
    }
    if closed.starts_with([',', '(']) {
        let rest = after_blanks(&closed[1..]);
        return quote(rest).map(|_| (if is_flag(name) { Link::Data } else { Link::Loose }, rest));
    }
    let rest = after_blanks(after.strip_prefix([' ', '\t'])?);
    let is_sql = name == "PASSWORD" && rest.starts_with('\'');
    let is_netrc = name == "password" && follows_login(before);
    let is_argument = is_flag(name) && !rest.starts_with('-') && has_digit(rest);
    let link = if is_sql || is_netrc || is_argument { Link::Data } else { Link::Loose };
    Some((link, rest.strip_prefix("is ").unwrap_or(rest)))
}

/// What follows the sign of assignment that `text` starts with.
fn after_sign(text: &str) -> Option<&str> {
    let text = after_blanks(text);
    let rest = [":=", "=>", ":**", "=", ":"].iter().find_map(|sign| text.strip_prefix(sign))?;
    (!rest.starts_with([':', '='])).then(|| after_blanks(rest))
}

/// The indented value that YAML has on the line after its name.
fn on_next_line(text: &str) -> Option<&str> {
    let rest =
        ["|-", ">-", "|", ">"].iter().find_map(|sign| text.strip_prefix(sign)).unwrap_or(text);
    let line = after_line_break(rest)?;
    let line = after_line_break(line).unwrap_or(line);
    line.starts_with(' ').then(|| after_blanks(line))
}

/// Passes over the type in `key: &str = "…"`.
fn after_type(text: &str) -> &str {
    let assigned = ["str = ", "&str = ", "string = ", "String = "];
    assigned.iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text)
}

fn after_string_prefix(text: &str) -> &str {
    text.strip_prefix(['b', 'u']).filter(|rest| quote(rest).is_some()).unwrap_or(text)
}

/// What follows the `Basic` of an `Authorization` header.
fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, _) = head(text, 10).split_once(' ')?;
    is_among(scheme, SCHEMES).then(|| after_blanks(&text[scheme.len()..]))
}

fn is_flag(name: &str) -> bool {
    name.starts_with("--") || name.starts_with("-D")
}

/// Whether the name follows another of a connection string.
fn is_listed(before: &str) -> bool {
    let recent = &before[before.ceil_char_boundary(before.len().saturating_sub(48))..];
    let item = recent.strip_suffix([';', ' ']).and_then(|it| it.rsplit([';', ' ', '\n']).next());
    item.is_some_and(|item| item.contains('=') && !item.ends_with([',', '=', '(']))
}

fn follows_login(before: &str) -> bool {
    let recent = &before[before.ceil_char_boundary(before.len().saturating_sub(128))..];
    let mut words = recent.split_whitespace().rev();
    words.nth(1) == Some("login") && words.nth(1).is_some_and(|it| it.ends_with("machine"))
}

/// Whether the first word has one, as that after a flag does not in a manual.
fn has_digit(text: &str) -> bool {
    text.bytes().take(SAMPLE).take_while(u8::is_ascii_graphic).any(|byte| byte.is_ascii_digit())
}

fn starts_line(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', '-']);
    before.is_empty() || before.ends_with(['\n', '\u{feff}']) || before.ends_with("\\n")
}

fn ends_line(after: &str) -> bool {
    let rest = after_blanks(after);
    rest.is_empty() || rest.starts_with('#') || after_line_break(rest).is_some()
}

/// How far it is to the closing `mark`, or else to the end of the line or the string around it.
fn quoted_length(text: &str, mark: &str) -> usize {
    // Each level of escaping doubles the backslashes before a quotation mark, and adds one.
    let depth = |slashes: usize| slashes.trailing_ones();
    let (own_depth, mut slashes) = (depth(mark.len() - 1), 0);
    for (at, next) in text.char_indices() {
        let closes = mark.ends_with(next) && depth(slashes) == own_depth;
        let ends_json = || slashes % 2 == 0 && text[at + 1..].starts_with([',', ':', '}', ']']);
        if closes || next == '"' && (depth(slashes) < own_depth || ends_json()) {
            return at - ((1 << depth(slashes)) - 1);
        }
        if matches!(next, '\n' | '\r') {
            return at;
        }
        slashes = if next == '\\' { slashes + 1 } else { 0 };
    }
    text.len()
}

/// How long a value without quotes is. If it `runs_on`, it may hold what ends an item of a list.
fn bare_length(text: &str, runs_on: bool) -> usize {
    let ends = |&(at, next): &(usize, char)| match next {
        '"' | '\'' | '`' => true,
        '\\' if runs_on => text[at + 1..].starts_with(['n', 'r', 't', 'u', '"', '\'', '\\']),
        '\\' => !text[at + 1..].starts_with('/'),
        '<' => text[at + 1..].starts_with('/'),
        ',' | ';' | '&' | ')' | '}' => !runs_on || starts_item(&text[at + 1..]),
        _ => next.is_whitespace() || next.is_control(),
    };
    let length = text.char_indices().find(ends).map_or(text.len(), |(at, _)| at);
    text[..length].trim_end_matches([',', ';', '.', ')', ']', '}']).len()
}

fn starts_item(text: &str) -> bool {
    let name = text.bytes().take(32).take_while(|&byte| is_word_byte(byte)).count();
    name >= 2 && text[name..].starts_with('=')
}
