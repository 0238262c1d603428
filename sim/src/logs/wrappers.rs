//! JSON that a tool has put around a message.

use memchr::memmem;
use samploop::{
    admit::Party,
    protocol::{Document, Json},
};

use super::{
    Message, Problem,
    head::Style,
    layout::Layout,
    message::Spelling,
    traffic::{Traffic, names_protocol},
};

/// Judges the rest of a line. Returns false if that is not one JSON value.
pub(super) fn line(
    traffic: &mut Traffic<'_>,
    whole: &Message<'_>,
    style: Style,
) -> Result<bool, Problem> {
    if continues_session(traffic, whole)? {
        return Ok(true);
    }
    if let Some(payload) = vcr_payload(whole) {
        traffic.layout = Some(Layout::McpVcr);
        let judged = traffic.judge(&payload, style)?;
        if judged.is_ok() {
            return Ok(true);
        }
    }
    let Ok(judged) = traffic.judge(whole, style)? else { return Ok(false) };
    if !judged {
        unwrap(traffic, whole, style)?;
    }
    Ok(true)
}

/// Judges a value that is known to end where it should.
pub(super) fn value(
    traffic: &mut Traffic<'_>,
    value: &Message<'_>,
    style: Style,
) -> Result<(), Problem> {
    if continues_session(traffic, value)? {
        return Ok(());
    }
    let is_message = traffic.judge_whole(value, style)?;
    if is_message { Ok(()) } else { unwrap(traffic, value, style) }
}

/// Gives `value` straight to the session that is being read, which saves parsing it twice.
fn continues_session(traffic: &mut Traffic<'_>, value: &Message<'_>) -> Result<bool, Problem> {
    match traffic.session.is_some().then(|| Document::parse(value.text)) {
        Some(Ok(document)) => traffic.session_entry(value, document.root()),
        _ => Ok(false),
    }
}

/// Cuts the message out of `{"t":17,"dir":"c2s","payload":…}` unparsed, so that its history can be
/// skipped. If more fields follow, what is cut out is not JSON.
fn vcr_payload<'a>(line: &Message<'a>) -> Option<Message<'a>> {
    const KEY: &str = r#""payload":"#;
    let inner = line.text.strip_prefix(r#"{"t":"#)?.strip_suffix('}')?;
    let key = memmem::find(&inner.as_bytes()[..inner.len().min(64)], KEY.as_bytes())?;
    let mut fields = inner[..key].split(',').map(str::trim_ascii);
    let (_time, direction) = (fields.next()?, fields.next()?.strip_prefix(r#""dir":"#)?);
    let from = party(direction.trim_ascii_start().trim_matches('"'))?;
    let text = inner[key + KEY.len()..].trim_ascii_start();
    let start = line.start.right(line.text.len() - 1 - text.len());
    Some(Message { text, start, from: Some(from), ..*line })
}

fn unwrap(traffic: &mut Traffic<'_>, outer: &Message<'_>, style: Style) -> Result<(), Problem> {
    let Ok(document) = Document::parse(outer.text) else { return Ok(()) };
    let root = document.root();
    // A program that runs an agent may quote its entries among MCP traffic.
    let may_be_session = style == Style::Bare && !traffic.outranks(Style::Quoted);
    if may_be_session && traffic.session_entry(outer, root)? {
        return Ok(());
    }
    if !names_protocol(outer.text.as_bytes()) {
        traffic.unread.pass_over(outer.start.line, outer.text.as_bytes());
    }
    if root.get("_type").is("meta") {
        traffic.disconnect();
    }
    entry(traffic, outer, root, style)?;
    // A whole recording as one object.
    for (_, item) in outer.parts(root.get("messages").items()) {
        if let Ok(document) = Document::parse(item.text) {
            entry(traffic, &item, document.root(), style)?;
        }
    }
    Ok(())
}

fn entry<'a>(
    traffic: &mut Traffic<'_>,
    outer: &Message<'a>,
    entry: Json<'a>,
    style: Style,
) -> Result<(), Problem> {
    let from = sender(entry);
    let is_message = |value: Json<'_>| value.get("jsonrpc").exists();
    let [message, timestamp, direction] = entry.fields(["message", "timestamp", "direction"]);
    if is_message(entry) {
        return traffic.judge_whole(outer, style).map(drop);
    } else if is_message(message) && timestamp.exists() && direction.exists() {
        traffic.layout = Some(Layout::Inspector);
        return traffic.inspector_entry(outer, entry, from);
    }
    let style = if from.is_some() { style } else { Style::Quoted };
    let is_payload = |key: Json<'_>| from.is_some() && key.is("payload");
    if from.is_some() && entry.fields(["t", "dir", "payload"]).iter().all(|field| field.exists()) {
        traffic.layout = Some(Layout::McpVcr);
    }
    // Each place is counted from the start, and an entry has few fields.
    for (key, value) in entry.members().take(64) {
        let text =
            value.as_str().filter(|text| text.starts_with('{') && text.contains("\"jsonrpc\""));
        if !is_message(value) && text.is_none() && !is_payload(key) {
            continue;
        } else if traffic.outranks(style) {
            traffic.count_echo();
            continue;
        }
        let part = outer.part(value, from);
        let part = match &text {
            Some(text) => Message { text, spelling: Spelling::Escaped, ..part },
            None => part,
        };
        traffic.judge_whole(&part, style)?;
    }
    Ok(())
}

pub(super) fn sender(entry: Json<'_>) -> Option<Party> {
    let fields = entry.fields(["dir", "origin", "from", "direction"]);
    fields.into_iter().find_map(|field| party(&field.as_str()?))
}

fn party(word: &str) -> Option<Party> {
    match word {
        "c2s" | "client" | "client->server" | "client_to_server" => Some(Party::Client),
        "s2c" | "server" | "server->client" | "server_to_client" => Some(Party::Server),
        _ => None,
    }
}
