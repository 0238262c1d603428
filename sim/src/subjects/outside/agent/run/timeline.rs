//! The events of a run, in words.

use samploop::ToolResult;

use crate::{
    actors::hosted::Errors,
    formats::{Block, Content, Failure, Part, Problem, Reply, Request, Stop},
    mark::{Mark, MarkSet},
    text::count,
};

/// Longer texts are the filler of our own replies and results, so a size says enough.
const MAX_QUOTED: usize = 2_000;

pub(super) fn request(request: &Request, is_turn: bool) -> String {
    let purpose = if is_turn { "" } else { " and no tools" };
    let parts = request.turns.iter().map(|turn| turn.parts.len() as u64).sum();
    format!("asks, with a history of {}{purpose}", count(parts, "part"))
}

/// A row for each message. Those that hold an id which the `blocker` names are at fault.
pub(super) fn outline(request: &Request, blocker: Option<&Problem>) -> Vec<(String, bool)> {
    let is_named = |id: &str| blocker.is_some_and(|it| it.message.contains(&format!("{id:?}")));
    let is_at_fault = |part: &Part<'_>| match &part.content {
        Content::Use(call) => is_named(&call.id),
        Content::Result { id, .. } => is_named(id),
        _ => false,
    };
    let rows = request.turns.iter().map(|turn| {
        let role = match turn.parts.first() {
            _ if turn.assistant => "assistant",
            Some(Part { content: Content::Result { .. }, .. }) => "tool",
            _ => "user",
        };
        let parts: Vec<_> = turn.parts.iter().map(part).collect();
        (format!("{role}: {}", parts.join(", ")), turn.parts.iter().any(is_at_fault))
    });
    rows.collect()
}

fn part(shown: &Part<'_>) -> String {
    match &shown.content {
        Content::Text(text) => quoted(text),
        Content::Use(call) => format!("call {:?} {} {}", call.id, call.name, call.input),
        Content::Result { id, parts, failed } => {
            let parts: Vec<_> = parts.iter().map(part).collect();
            format!(
                "{} {id:?} {}",
                if *failed { "error" } else { "result" },
                if parts.is_empty() { "(empty)".into() } else { parts.join(" ") }
            )
        }
        Content::Reasoning(_) => "reasoning".into(),
        _ => "media".into(),
    }
}

fn quoted(text: &str) -> String {
    match text.len() {
        0..=MAX_QUOTED => format!("{text:?}"),
        length => format!("({})", count(length as u64, "byte")),
    }
}

pub(super) fn reply(reply: &Reply, faults: MarkSet) -> String {
    let block = |block: &Block| match block {
        Block::Reasoning(_) => "reasoning".into(),
        Block::Text(text) => quoted(text),
        Block::Call { name, arguments, .. } => format!("call {name} {arguments}"),
    };
    let mut phrases: Vec<String> = reply.blocks.iter().map(block).collect();
    phrases.extend(phrases.is_empty().then(|| "nothing".into()));
    phrases.extend((reply.stop == Stop::MaxTokens).then(|| "cut off".into()));
    phrases.extend(faults.contains(Mark::NeverStops).then(|| "and so on without end".into()));
    phrases
        .extend(reply.delivery.break_off.map(|it| format!("up to {}% of the stream", it.percent)));
    phrases.join(", ")
}

pub(super) fn errors(Errors { failure, times }: Errors, status: u16) -> String {
    let why = if failure == Failure::ContextOverflow { ", the history is too long" } else { "" };
    let how_often = if times > 1 { format!(", up to {times} times") } else { String::new() };
    format!("HTTP {status}{why}{how_often}")
}

pub(super) fn result(tool: &str, result: &ToolResult) -> String {
    match result {
        ToolResult::Text(text) => format!("{tool} returns {}", quoted(text)),
        ToolResult::Error(text) => format!("{tool} fails: {}", quoted(text)),
        ToolResult::Json(list) => format!("{tool} returns {list}"),
        _ => format!("{tool} returns an image"),
    }
}
