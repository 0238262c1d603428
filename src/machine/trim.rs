//! Shortens a conversation without parting a tool use from its result.

use super::answer::MISFIT;
use crate::protocol::{ANTHROPIC_KEY, Document, Json, WriteJson};

/// The newest part of an admitted `history` that fits in `max_bytes`. In both, a comma follows
/// each message, and it counts.
pub(super) fn newest(history: String, max_bytes: usize) -> String {
    if history.len() <= max_bytes {
        return history;
    }
    let array = ["[", history.trim_end_matches(','), "]"].concat();
    let Ok(document) = Document::parse(&array) else { return history };
    let size = |message: Json<'_>| message.raw().len() + 1;
    let (mut rest, mut rest_bytes) = (document.root().items(), history.len());
    // Providers want a user's message first, and rounds mean little without what they were for.
    let mut prompt = None;
    while let Some(first) = rest.clone().next() {
        let is_response = responds(first);
        let is_prompt = !is_response && first.get("role").is("user");
        let opening = prompt.filter(|_| !is_prompt);
        if !is_response && opening.map_or(0, size) + rest_bytes <= max_bytes {
            return without_thinking(opening.into_iter().chain(rest), &array);
        }
        if is_prompt {
            prompt = Some(first);
        }
        rest_bytes -= size(first);
        rest.next();
    }
    String::new()
}

/// Whether `message` is the loop's response to the model's message before it.
fn responds(message: Json<'_>) -> bool {
    let text = message.get("content").get("text").as_str();
    blocks(message, "tool_result").next().is_some()
        || (message.get("role").is("user") && text.is_some_and(|text| text.starts_with(MISFIT)))
}

fn blocks<'a>(message: Json<'a>, kind: &str) -> impl Iterator<Item = Json<'a>> {
    message.get("content").one_or_many().filter(move |block| block.get("type").is(kind))
}

/// Claude's thinking is bound to the messages before it, and is refused once some are gone.
fn without_thinking<'a>(messages: impl Iterator<Item = Json<'a>>, text: &str) -> String {
    let mut kept = String::new();
    for message in messages {
        let mut from = message.offset();
        let carried = blocks(message, "tool_use").map(|it| it.get("_meta").get(ANTHROPIC_KEY));
        for thinking in carried.filter(|thinking| thinking.items().next().is_some()) {
            kept.raw(&text[from..thinking.offset()]).raw("[]");
            from = thinking.offset() + thinking.raw().len();
        }
        kept.raw(&text[from..message.offset() + message.raw().len()]).raw(",");
    }
    kept
}
