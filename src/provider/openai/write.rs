//! Writes requests and plain responses.

use super::{IMAGE_NOTE, IMAGES_HEADING, SUCCESS_MARK, audio_format};
use crate::{
    protocol::WriteJson,
    provider::{Api, chat::*},
};

/// There is no clock here, so every response was made at the start of 2026.
const CREATED: u64 = 1_767_225_600;

pub fn request(out: &mut String, api: Api, model: &str, chat: &Chat<'_>) {
    let limit = if api == Api::OpenAi { "max_completion_tokens" } else { "max_tokens" };
    out.raw(r#"{"model":"#).string(model).raw(",").string(limit).raw(":").number(chat.max_tokens);
    out.raw(r#","messages":["#);
    if let Some(system) = &chat.system {
        out.raw(r#"{"role":"system","content":"#).string(system).raw("},");
    }
    for (index, Turn { assistant, parts, .. }) in chat.turns.iter().enumerate() {
        out.raw(if index > 0 { "," } else { "" });
        if *assistant {
            message(out, parts).raw("}");
        } else if parts.iter().any(Part::is_result) {
            results(out, parts);
        } else if parts.iter().all(|part| part.text().is_some()) {
            out.raw(r#"{"role":"user","content":"#).string(&joined(parts, "\n")).raw("}");
        } else {
            out.raw(r#"{"role":"user","content":"#).array(parts, part).raw("}");
        }
    }
    out.raw("]");
    if !chat.tools.is_empty() {
        out.raw(r#","tools":"#).array(&chat.tools, |out, tool| {
            out.raw(r#"{"type":"function","function":{"name":"#).string(&tool.name);
            if let Some(description) = &tool.description {
                out.raw(r#","description":"#).string(description);
            }
            out.raw(r#","parameters":"#).json(tool.schema).raw("}}")
        });
    }
    if let Some(mode) = chat.mode {
        out.raw(r#","tool_choice":"#).string(mode.name());
    }
    if let Some(temperature) = chat.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    if !chat.stops.is_empty() {
        out.raw(r#","stop":"#).array(&chat.stops, |out, stop| out.string(stop));
    }
    out.raw("}");
}

pub fn response(out: &mut String, id: &str, answer: &Answer<'_>) {
    head(out, "chat.completion", id, answer).raw(r#"{"index":0,"message":"#);
    message(out, &answer.parts).raw(r#","refusal":null},"logprobs":null,"finish_reason":"#);
    out.string(answer.stop.as_deref().unwrap_or_default()).raw("}]");
    usage(out, answer).raw("}");
}

/// A completion or a chunk, up to its first choice.
pub(super) fn head<'o>(
    out: &'o mut String,
    object: &str,
    id: &str,
    answer: &Answer<'_>,
) -> &'o mut String {
    out.raw(r#"{"id":"chatcmpl-"#).raw(id).raw(r#"","object":"#).string(object);
    out.raw(r#","created":"#).number(CREATED).raw(r#","model":"#).string(&answer.model);
    out.raw(r#","choices":["#)
}

pub(super) fn usage<'o>(out: &'o mut String, answer: &Answer<'_>) -> &'o mut String {
    let usage = answer.usage.unwrap_or_default();
    out.raw(r#","usage":{"prompt_tokens":"#).number(usage.input_tokens);
    out.raw(r#","completion_tokens":"#).number(usage.output_tokens).raw(r#","total_tokens":"#);
    out.number(usage.input_tokens.saturating_add(usage.output_tokens)).raw("}")
}

/// An assistant's message, left open.
fn message<'o>(out: &'o mut String, parts: &[Part<'_>]) -> &'o mut String {
    let (text, calls) = (joined(parts, "\n"), || parts.iter().filter_map(Part::as_use));
    out.raw(r#"{"role":"assistant","content":"#);
    let Some(first) = calls().next() else { return out.string(&text) };
    if text.is_empty() {
        out.raw("null")
    } else {
        out.string(&text)
    };
    carried(out, first, &MESSAGE_EXTRAS).raw(r#","tool_calls":"#);
    out.array(calls(), |out, tool_use| call(out.raw("{"), tool_use, &tool_use.input).raw("}"))
}

/// The fields of a call.
pub(super) fn call<'o>(out: &'o mut String, call: &Use<'_>, arguments: &str) -> &'o mut String {
    out.raw(r#""id":"#).string(&call.id).raw(r#","type":"function","function":{"name":"#);
    out.string(&call.name).raw(r#","arguments":"#).string(arguments).raw("}");
    carried(out, call, &CALL_EXTRAS)
}

pub(super) fn carried<'o>(out: &'o mut String, call: &Use<'_>, keys: &[&str]) -> &'o mut String {
    for (key, value) in call.extras.iter().filter(|(key, _)| keys.contains(key)) {
        out.raw(",").string(key).raw(":").json(*value);
    }
    out
}

fn results(out: &mut String, results: &[Part<'_>]) {
    let mut images = Vec::new();
    for (index, result) in results.iter().enumerate() {
        let Content::Result { id, parts, failed } = &result.content else { continue };
        out.raw(if index > 0 { "," } else { "" });
        out.raw(r#"{"role":"tool","tool_call_id":"#).string(id).raw(r#","content":"#);
        let first = parts.first().and_then(Part::text).unwrap_or_default();
        let looks_marked = first.starts_with(ERROR_MARK) || first.starts_with(SUCCESS_MARK);
        let mark = if *failed { Some(ERROR_MARK) } else { looks_marked.then_some(SUCCESS_MARK) };
        let pieces = mark.map(Some).into_iter().chain(parts.iter().map(Part::text));
        let known = images.len();
        images.extend(parts.iter().filter(|part| part.text().is_none()));
        if images.len() == known {
            // A string, since not every compatible server takes parts here.
            let text = join(pieces.flatten(), "\n");
            out.string(&unlike_note(&text));
        } else {
            out.array(pieces, |out, piece| match piece {
                None => text_part(out, IMAGE_NOTE),
                Some(text) => text_part(out, &unlike_note(text)),
            });
        }
        out.raw("}");
    }
    if !images.is_empty() {
        let heading = Part { at: 0, content: Content::Text(IMAGES_HEADING.into()) };
        out.raw(r#",{"role":"user","content":"#);
        out.array([&heading].into_iter().chain(images), part).raw("}");
    }
}

/// Keeps a tool's own text from being read as the note that stands for an image.
fn unlike_note(text: &str) -> Text<'_> {
    if text.ends_with(IMAGE_NOTE) { format!("{text}\n").into() } else { text.into() }
}

fn part<'o>(out: &'o mut String, part: &Part<'_>) -> &'o mut String {
    match &part.content {
        Content::Image { mime_type, data } => {
            out.raw(r#"{"type":"image_url","image_url":{"url":"#);
            out.string(&format!("data:{mime_type};base64,{data}")).raw("}}")
        }
        Content::Audio { mime_type, data } => {
            out.raw(r#"{"type":"input_audio","input_audio":{"data":"#).string(data);
            out.raw(r#","format":"#).string(audio_format(mime_type).unwrap_or_default()).raw("}}")
        }
        _ => text_part(out, part.text().unwrap_or_default()),
    }
}

fn text_part<'o>(out: &'o mut String, text: &str) -> &'o mut String {
    out.raw(r#"{"type":"text","text":"#).string(text).raw("}")
}
