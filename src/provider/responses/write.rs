//! Writes requests and plain responses.

use std::collections::BTreeSet;

use super::item_type;
use crate::{
    protocol::WriteJson,
    provider::{Api, answer::CREATED, carried, conversation::*, marks, openai},
};

/// These models do not reason, and refuse a request for encrypted reasoning.
const WITHOUT_REASONING: [&str; 4] = ["gpt-3", "gpt-4", "chatgpt-4", "ft:gpt-4"];

/// Nothing is stored at the provider: a run holds its whole history, reasoning included.
pub fn request(out: &mut String, model: &str, conversation: &Conversation<'_>) {
    out.raw(r#"{"model":"#).string(model).raw(r#","store":false"#);
    if !WITHOUT_REASONING.iter().any(|family| model.starts_with(family)) {
        out.raw(r#","include":["reasoning.encrypted_content"]"#);
    }
    if let Some(limit) = conversation.max_tokens {
        out.raw(r#","max_output_tokens":"#).number(limit);
    }
    if let Some(system) = &conversation.system {
        out.raw(r#","instructions":"#).string(system);
    }
    out.raw(r#","input":["#);
    let mut ids = BTreeSet::new();
    for Turn { assistant, parts, .. } in &conversation.turns {
        if !assistant && !parts.iter().any(Part::is_result) {
            next(out).raw(r#"{"role":"user","content":"#).array(parts, input_part).raw("}");
            continue;
        }
        // Some servers number their items anew in each response, and an id cannot come twice.
        let is_new =
            parts.iter().filter_map(|part| part.extra("id")).all(|id| ids.insert(respelt(id)));
        for part in parts.iter().filter(|part| is_new || part.as_reasoning().is_none()) {
            input_item(next(out), part, if is_new { &part.extras } else { &[] });
        }
        if parts.is_empty() {
            next(out).raw(r#"{"role":"assistant","content":""}"#);
        }
    }
    out.raw("]");
    if !conversation.tools.is_empty() {
        out.raw(r#","tools":"#).array(&conversation.tools, |out, tool| {
            // Left to itself, the API would make every property required.
            out.raw(r#"{"type":"function","strict":false,"#);
            openai::write::function(out, Api::Responses, tool).raw("}")
        });
    }
    if let Some(mode) = conversation.mode {
        out.raw(r#","tool_choice":"#).string(mode.name());
    }
    if let Some(temperature) = conversation.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    out.raw("}");
}

/// The JSON text of an id, without the escapes that it does not need.
fn respelt(id: &str) -> Text<'_> {
    let value = id.contains('\\').then(|| id.parse::<serde_json::Value>().ok()).flatten();
    value.map_or(id.into(), |value| value.to_string().into())
}

/// Gets an open array ready for its next element.
fn next(out: &mut String) -> &mut String {
    if out.ends_with('[') { out } else { out.raw(",") }
}

fn input_item(out: &mut String, part: &Part<'_>, extras: &[(&'static str, Text<'_>)]) {
    match &part.content {
        Content::Reasoning(reasoning) => {
            out.unbroken(&reasoning.block);
            return;
        }
        Content::Use(tool_use) => {
            call(out.raw(r#"{"type":"function_call""#), tool_use, &tool_use.input)
        }
        Content::Result { id, parts, failed } => {
            out.raw(r#"{"type":"function_call_output","call_id":"#).string(id);
            output(out.raw(r#","output":"#), parts, *failed)
        }
        _ if extras.iter().any(|extra| extra.0 == "id") => {
            out.raw(r#"{"type":"message","role":"assistant","status":"completed","content":["#);
            output_text(out, part.streamed()).raw("]")
        }
        _ => out.raw(r#"{"role":"assistant","content":"#).string(part.streamed()),
    };
    carried::fields(out, extras).raw("}");
}

fn output<'o>(out: &'o mut String, parts: &[Part<'_>], failed: bool) -> &'o mut String {
    let mark = marks::first_line(parts, failed);
    if parts.iter().all(|part| part.text().is_some()) {
        let lines = mark.into_iter().chain(parts.iter().filter_map(Part::text));
        return out.string(&join(lines, "\n"));
    }
    let mark = mark.map(|mark| Part::from(Content::Text(mark.into())));
    out.array(mark.iter().chain(parts), input_part)
}

fn input_part<'o>(out: &'o mut String, part: &Part<'_>) -> &'o mut String {
    match &part.content {
        Content::Image { mime_type, data } => {
            out.raw(r#"{"type":"input_image","detail":"auto","image_url":"#);
            out.string(&format!("data:{mime_type};base64,{data}")).raw("}")
        }
        // Audio was refused when it was read.
        _ => out.raw(r#"{"type":"input_text","text":"#).string(part.streamed()).raw("}"),
    }
}

fn call<'o>(out: &'o mut String, call: &Use<'_>, arguments: &str) -> &'o mut String {
    out.raw(r#","call_id":"#).string(&call.id).raw(r#","name":"#).string(&call.name);
    out.raw(r#","arguments":"#).string(arguments)
}

pub(super) fn output_text<'o>(out: &'o mut String, text: &str) -> &'o mut String {
    out.raw(r#"{"type":"output_text","annotations":[],"text":"#).string(text).raw("}")
}

pub fn response(out: &mut String, answer: &Answer<'_>) {
    let usage = answer.usage.unwrap_or_default();
    let reason = cut_off_by(answer);
    head(out, answer, if reason.is_some() { "incomplete" } else { "completed" });
    out.raw(r#","error":null,"incomplete_details":"#);
    match reason {
        Some(reason) => out.raw(r#"{"reason":"#).string(reason).raw("}"),
        None => out.raw("null"),
    };
    out.raw(r#","output":"#).array(0..answer.parts.len(), |out, index| item(out, answer, index));
    out.raw(r#","usage":{"input_tokens":"#).number(usage.input_tokens);
    out.raw(r#","input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0}"#);
    out.raw(r#","output_tokens":"#).number(usage.output_tokens);
    out.raw(r#","output_tokens_details":{"reasoning_tokens":0},"total_tokens":"#);
    out.number(usage.input_tokens.saturating_add(usage.output_tokens)).raw("}}");
}

/// Why the response is incomplete, if it is.
pub(super) fn cut_off_by(answer: &Answer<'_>) -> Option<&'static str> {
    match answer.stop.as_deref()? {
        "length" => Some("max_output_tokens"),
        "content_filter" => Some("content_filter"),
        _ => None,
    }
}

/// The fields of a response that do not depend on its output.
pub(super) fn head<'o>(out: &'o mut String, answer: &Answer<'_>, status: &str) -> &'o mut String {
    out.raw(r#"{"id":"resp_"#).raw(&answer.id).raw(r#"","object":"response","created_at":"#);
    out.number(CREATED).raw(r#","model":"#).string(&answer.model);
    out.raw(r#","parallel_tool_calls":true,"tool_choice":"auto","tools":[],"metadata":{}"#);
    out.raw(r#","status":"#).string(status)
}

/// Writes the id of the item at `index`.
pub(super) fn item_id<'o>(
    out: &'o mut String,
    answer: &Answer<'_>,
    index: usize,
) -> &'o mut String {
    let part = &answer.parts[index];
    match part.extra("id") {
        Some(id) => out.unbroken(id),
        None => {
            let prefix = if part.as_use().is_some() { "fc" } else { "msg" };
            out.string(&format!("{prefix}_{}{index:02}", answer.id))
        }
    }
}

/// The item at `index`, finished.
pub(super) fn item<'o>(out: &'o mut String, answer: &Answer<'_>, index: usize) -> &'o mut String {
    let part = &answer.parts[index];
    if let Some(reasoning) = part.as_reasoning() {
        return out.unbroken(&reasoning.block);
    }
    let is_cut_off = index + 1 == answer.parts.len() && cut_off_by(answer).is_some();
    let status = if is_cut_off { "incomplete" } else { "completed" };
    item_with(out, answer, index, status, Some(part.streamed()))
}

/// The item at `index`, with `written` as its text or arguments.
pub(super) fn item_with<'o>(
    out: &'o mut String,
    answer: &Answer<'_>,
    index: usize,
    status: &str,
    written: Option<&str>,
) -> &'o mut String {
    let part = &answer.parts[index];
    out.raw(r#"{"type":"#).string(item_type(part)).raw(r#","id":"#);
    item_id(out, answer, index);
    match &part.content {
        Content::Reasoning(_) => return out.raw(r#","summary":[]}"#),
        Content::Use(tool_use) => call(out, tool_use, written.unwrap_or_default()),
        _ => out.raw(r#","role":"assistant","content":"#).array(written, output_text),
    };
    carried::fields(out, part.extras.iter().filter(|extra| extra.0 != "id"));
    out.raw(r#","status":"#).string(status).raw("}")
}
