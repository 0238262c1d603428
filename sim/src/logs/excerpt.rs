//! Shows a faulty value on one short line.
//!
//! It is an outline and not a slice of the file. Only the strings that give a message its structure
//! are shown, so a credential stays out of a report even if no pattern knows it.

use std::ops::Range;

use samploop::{
    policy::Redactor,
    protocol::{Document, Json, Kind},
};

use super::Message;
use crate::{
    judge::wire::Finding,
    text::{Plain, clip},
};

/// The fields whose strings give a message its structure. No other string is shown.
pub(crate) const SHOWN: &[&str] = &[
    "type",
    "role",
    "id",
    "toolUseId",
    "tool_use_id",
    "tool_call_id",
    "toolCallId",
    "call_id",
    "name",
    "method",
    "mode",
    "stopReason",
    "includeContext",
    "jsonrpc",
    "requestId",
    "protocolVersion",
    "resultType",
];
/// The fields that hold a tool's or a peer's own data, whatever its keys are called.
const DATA: &[&str] = &[
    "input",
    "arguments",
    "args",
    "response",
    "json",
    "details",
    "structuredContent",
    "_meta",
    "metadata",
    "data",
];
const MAX_WORD: usize = 42;

/// Whether `value` is a tool's or a peer's own data. The Responses API calls its history `input`.
pub(crate) fn is_data(key: Json<'_>, value: Json<'_>) -> bool {
    let is_item = |item: Json<'_>| item.get("call_id").exists() || item.get("role").exists();
    let is_history = key.is("input") && value.items().any(is_item);
    !is_history && DATA.iter().any(|name| key.is(name))
}

/// A line of plain text, safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// The faulty value, among as many of its neighbours as fit.
    pub text: String,
    /// The bytes of `text` that stand for the value.
    pub span: Range<usize>,
}

impl Message<'_> {
    /// The surroundings of one of this message's findings, in at most `width` characters.
    pub fn excerpt(&self, finding: &Finding, redactor: &Redactor, width: usize) -> Excerpt {
        let document = Document::parse(self.text);
        let (mut parent, mut key) = (Json::ABSENT, Json::ABSENT);
        let mut value = document.as_ref().map_or(Json::ABSENT, Document::root);
        let holds = |value: Json<'_>| {
            (value.offset()..value.offset() + value.raw().len()).contains(&finding.offset)
        };
        let mut outline = Outline { redactor, width, in_data: false };
        while let Some(child) = children(value).find(|&(_, child)| holds(child)) {
            outline.in_data |= is_data(key, value);
            parent = if outline.in_data { Json::ABSENT } else { value };
            (key, value) = child;
        }

        let label = clip(&outline.label(key), width / 2);
        let shown =
            clip(&outline.value(key, value, 2), width.saturating_sub(label.chars().count()));
        let mut excerpt =
            Excerpt { span: label.len()..label.len() + shown.len(), text: label + &shown };
        let member = |(key, value)| outline.label(key) + &outline.value(key, value, 0);
        let fits =
            |text: &str, more: &str| text.chars().count() + more.chars().count() + 2 <= width;
        let before = parent.members().take_while(|&(_, sibling)| !holds(sibling));
        let before: Vec<_> = before.collect();
        for more in before.iter().rev().copied().map(member) {
            if !fits(&excerpt.text, &more) {
                break;
            }
            excerpt.text = format!("{more}, {}", excerpt.text);
            excerpt.span = excerpt.span.start + more.len() + 2..excerpt.span.end + more.len() + 2;
        }
        for more in parent.members().skip(before.len() + 1).map(member) {
            if !fits(&excerpt.text, &more) {
                break;
            }
            excerpt.text.extend([", ", &more]);
        }
        excerpt
    }
}

/// An array's elements have no key.
fn children(value: Json<'_>) -> impl Iterator<Item = (Json<'_>, Json<'_>)> {
    value.members().chain(value.items().map(|item| (Json::ABSENT, item)))
}

struct Outline<'a> {
    redactor: &'a Redactor,
    width: usize,
    in_data: bool,
}

impl Outline<'_> {
    fn label(&self, key: Json<'_>) -> String {
        key.as_str().map(|key| self.word(&key) + ": ").unwrap_or_default()
    }

    fn word(&self, text: &str) -> String {
        let clean = clip(&self.redactor.redact(text), MAX_WORD);
        format!("\"{}\"", Plain(&clean.replace('\\', "\\\\").replace('"', "\\\"")))
    }

    /// `levels` of arrays and objects are opened, but never a tool's own data.
    fn value(&self, key: Json<'_>, value: Json<'_>, levels: usize) -> String {
        let is_any = |names: &[&str]| names.iter().any(|name| key.is(name));
        let (open, close) = match value.kind() {
            Kind::Array => ('[', ']'),
            Kind::Object => ('{', '}'),
            Kind::String if is_any(SHOWN) && !self.in_data || value.raw().len() == 2 => {
                return self.word(&value.as_str().unwrap_or_default());
            }
            Kind::String => return "\"…\"".into(),
            _ => return clip(&self.redactor.redact(value.raw()), MAX_WORD),
        };
        let is_data = self.in_data || is_data(key, value);
        let mut text = String::from(open);
        for (index, (key, child)) in children(value).enumerate() {
            text.push_str(if index > 0 { ", " } else { "" });
            if levels == 0 || is_data || text.len() > 4 * self.width {
                text.push('…');
                break;
            }
            text.extend([self.label(key), self.value(key, child, levels - 1)]);
        }
        text.push(close);
        text
    }
}
