//! OpenAI Responses.
//!
//! A conversation is a flat list of items. An output has no error flag, so an error starts with a
//! line that says so.

pub(super) mod read;
pub(super) mod stream;
pub(super) mod write;

use super::conversation::*;
use crate::protocol::Json;

/// The fields of a message or a call that go back with it. Reasoning is tied to the next item's id.
pub(super) const EXTRAS: [&str; 3] = ["id", "phase", "namespace"];

/// Whether `item` only names one that the provider has stored.
pub fn is_reference(item: Json<'_>) -> bool {
    let [kind, role, id] = item.fields(["type", "role", "id"]);
    kind.is("item_reference") || given(kind).is_none() && !role.exists() && id.exists()
}

pub(super) fn item_type(part: &Part<'_>) -> &'static str {
    match part.content {
        Content::Reasoning(_) => "reasoning",
        Content::Use(_) => "function_call",
        _ => "message",
    }
}

pub(super) fn reasoning(item: Json<'_>) -> Part<'_> {
    let [summary, signature] = item.fields(["summary", "encrypted_content"]);
    let text_of_first = summary.items().next().and_then(|first| first.get("text").as_str());
    let reasoning =
        Reasoning { text: text_of_first, signature: text(signature), block: item.raw().into() };
    Part { extras: extras(item, &["id"]).collect(), ..Content::Reasoning(reasoning).at(item) }
}
