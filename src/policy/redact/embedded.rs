//! Secrets that are known by their place in a URL, a command or a header.

use std::ops::Range;

use memchr::memchr_iter;

use super::{
    name::Meaning,
    text::{after_blanks, after_quote, after_word, head, is_word_byte},
    value::{Setting, is_generated_secret, is_secret},
};

/// These keep the search linear.
const MAX_COMMAND: usize = 256;
const MAX_AUTHORITY: usize = 2048;
/// Whoever knows the rest of the path can post there.
const WEBHOOKS: [&str; 5] = [
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "hooks.slack.com/triggers/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
];

/// The secret in a URL whose `://` ends at `start`.
pub(super) fn in_url(text: &str, start: usize) -> Option<Range<usize>> {
    let rest = &text[start..];
    if let Some(hook) = WEBHOOKS.iter().find(|hook| rest.starts_with(**hook)) {
        let start = start + hook.len();
        let path = text[start..].bytes().take_while(|&it| is_word_byte(it) || it == b'/').count();
        return secret(text, start..start + path, Meaning::Token);
    }
    if let Some(password) = unescaped_password(rest) {
        return Some(start + password.start..start + password.end);
    }
    let authority = until(head(rest, MAX_AUTHORITY), b"/\"`\\");
    let (user_info, host) = authority.rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let after_port = password.trim_start_matches(|it: char| it.is_ascii_digit());
    let has_port = after_port.len() < password.len() && after_port.starts_with(['?', '#', ',']);
    // An image is pinned as `name:tag@sha256:digest`.
    let is_pinned = host.starts_with("sha256:") || host.starts_with("sha512:");
    if has_port || is_pinned || user.contains(['?', '#', '[', ',']) {
        return None;
    }
    let end = start + user_info.len();
    let is_token = matches!(password, "" | "x-oauth-basic");
    if is_token {
        secret(text, start..start + user.len(), Meaning::Token)
    } else {
        secret(text, end - password.len()..end, Meaning::Password)
    }
}

/// A generated password that was pasted into a URL as it is, slashes and all.
fn unescaped_password(address: &str) -> Option<Range<usize>> {
    let user = address.bytes().take(64).take_while(|&byte| is_word_byte(byte)).count();
    let rest = address[user..].strip_prefix(':')?;
    let (password, _) = until(head(rest, MAX_COMMAND), b"\"\\").rsplit_once('@')?;
    let has_port = password.split(['/', '?', '#']).next()?.parse::<u16>().is_ok();
    (!has_port && is_generated_secret(password)).then_some(user + 1..user + 1 + password.len())
}

/// The signature of a signed URL, which starts at `start`.
pub(super) fn signature(text: &str, start: usize) -> Option<Range<usize>> {
    let parameters = ["?sig=", "&sig=", ";sig=", "-Signature=", "&Signature="];
    parameters.iter().find(|parameter| text[..start].ends_with(**parameter))?;
    let is_encoded = |&byte: &u8| is_word_byte(byte) || b"%+/=".contains(&byte);
    let length = text[start..].bytes().take(MAX_AUTHORITY).take_while(is_encoded).count();
    secret(text, start..start + length, Meaning::Token)
}

/// The password in `curl -u name:password`, whose arguments are at `start`.
pub(super) fn in_curl(text: &str, start: usize) -> Option<Range<usize>> {
    let arguments = head(&text[start..], MAX_COMMAND);
    let flag = memchr_iter(b'u', arguments.as_bytes()).find_map(|at| {
        let (before, after) = arguments.split_at(at);
        let flag = if before.ends_with("--") { "user " } else { "u " };
        (before.ends_with('-') && after.starts_with(flag)).then_some(at + flag.len())
    })?;
    let rest = after_quote(&text[start + flag..]);
    let (user, password) = until(head(rest, MAX_COMMAND), b"\"'`\\").split_once(':')?;
    let start = text.len() - rest.len() + user.len() + 1;
    secret(text, start..start + password.len(), Meaning::Password)
}

/// The password in SQL's `IDENTIFIED BY 'password'`, which is at `start`.
pub(super) fn in_sql(text: &str, start: usize) -> Option<Range<usize>> {
    text[..start].strip_suffix("IDENTIFIED BY '")?;
    let (password, _) = head(&text[start..], MAX_COMMAND).split_once('\'')?;
    secret(text, start..start + password.len(), Meaning::Password)
}

/// Adds the random values of a `Cookie` header whose name ends at `start`, and says where it ends.
pub(super) fn cookies(text: &str, start: usize, found: &mut Vec<Range<usize>>) -> Option<usize> {
    let mut rest = after_quote(after_blanks(after_word(after_quote(&text[start..]), ":")?));
    loop {
        let name = rest.bytes().take_while(|&byte| is_word_byte(byte) || byte == b'.').count();
        let value = rest[name..].strip_prefix('=')?;
        let start = text.len() - value.len();
        let end = start + until(value, b";,\"'`\\").len();
        found.extend(secret(text, start..end, Meaning::Token));
        match text[end..].strip_prefix(';').map(after_blanks) {
            Some(next) if until(next, b";").contains('=') => rest = next,
            _ => return Some(end),
        }
    }
}

/// `text` up to white space or one of `stops`.
fn until<'a>(text: &'a str, stops: &[u8]) -> &'a str {
    let end = text.bytes().position(|byte| byte <= b' ' || stops.contains(&byte));
    &text[..end.unwrap_or(text.len())]
}

fn secret(text: &str, span: Range<usize>, meaning: Meaning) -> Option<Range<usize>> {
    is_secret(&text[span.clone()], meaning, Setting::Data).then_some(span)
}
