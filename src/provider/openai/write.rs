//! Writes requests and plain responses.

use super::{CALL_EXTRAS, IMAGE_NOTE, IMAGES_HEADING, MESSAGE_EXTRAS, audio_format};
use crate::{
    protocol::WriteJson,
    provider::{Api, answer::CREATED, carried, conversation::*, marks, schema},
};

pub fn request(out: &mut String, api: Api, model: &str, conversation: &Conversation<'_>) {
    let limit = if api == Api::OpenAi { "max_completion_tokens" } else { "max_tokens" };
    out.raw(r#"{"model":"#).string(model);
    if let Some(tokens) = conversation.max_tokens {
        out.raw(",").string(limit).raw(":").number(tokens);
    }
    out.raw(r#","messages":["#);
    if let Some(system) = &conversation.system {
        out.raw(r#"{"role":"system","content":"#).string(system).raw("},");
    }
    for (index, Turn { assistant, parts, .. }) in conversation.turns.iter().enumerate() {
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
    if !conversation.tools.is_empty() {
        out.raw(r#","tools":"#).array(&conversation.tools, |out, tool| {
            function(out.raw(r#"{"type":"function","function":{"#), api, tool).raw("}}")
        });
    }
    if let Some(mode) = conversation.mode {
        out.raw(r#","tool_choice":"#).string(mode.name());
    }
    if let Some(temperature) = conversation.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    if !conversation.stops.is_empty() {
        out.raw(r#","stop":"#).array(&conversation.stops, |out, stop| out.string(stop));
    }
    out.raw("}");
}

/// The fields of a tool's definition.
pub fn function<'o>(out: &'o mut String, api: Api, tool: &Tool<'_>) -> &'o mut String {
    out.raw(r#""name":"#).string(&tool.name);
    if let Some(description) = &tool.description {
        out.raw(r#","description":"#).string(description);
    }
    schema::write(out.raw(r#","parameters":"#), tool.schema, api == Api::Compatible);
    out
}

pub fn response(out: &mut String, answer: &Answer<'_>) {
    head(out, "chat.completion", answer).raw(r#"{"index":0,"message":"#);
    message(out, &answer.parts).raw(r#","refusal":null},"logprobs":null,"finish_reason":"#);
    out.string(answer.stop.as_deref().unwrap_or_default()).raw("}]");
    usage(out, answer).raw("}");
}

/// A completion or a chunk, up to its first choice.
pub(super) fn head<'o>(out: &'o mut String, object: &str, answer: &Answer<'_>) -> &'o mut String {
    out.raw(r#"{"id":"chatcmpl-"#).raw(&answer.id).raw(r#"","object":"#).string(object);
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
    let text = joined(parts, "\n");
    let calls = || parts.iter().filter_map(|part| Some((part, part.as_use()?)));
    let has_calls = calls().next().is_some();
    out.raw(r#"{"role":"assistant","content":"#);
    if has_calls && text.is_empty() {
        out.raw("null");
    } else {
        out.string(&text);
    }
    if parts.iter().any(|part| part.as_reasoning().is_some()) {
        let reasoning = parts.iter().filter(|part| part.as_reasoning().is_some());
        out.raw(r#","reasoning_content":"#).string(&join(reasoning.map(Part::streamed), ""));
    }
    message_extras(out, parts);
    if has_calls {
        out.raw(r#","tool_calls":"#).array(calls(), |out, (part, tool_use)| {
            call(out.raw("{"), part, tool_use, &tool_use.input).raw("}")
        });
    }
    out
}

/// The fields of the call that `part` is.
pub(super) fn call<'o>(
    out: &'o mut String,
    part: &Part<'_>,
    call: &Use<'_>,
    arguments: &str,
) -> &'o mut String {
    out.raw(r#""id":"#).string(&call.id).raw(r#","type":"function","function":{"name":"#);
    out.string(&call.name).raw(r#","arguments":"#).string(arguments).raw("}");
    carried::fields(out, part.extras.iter().filter(|extra| CALL_EXTRAS.contains(&extra.0)))
}

/// The fields of a message that its first call carries.
pub(super) fn message_extras<'o>(out: &'o mut String, parts: &[Part<'_>]) -> &'o mut String {
    let first = parts.iter().find(|part| part.as_use().is_some());
    let extras = first.into_iter().flat_map(|first| &first.extras);
    carried::fields(out, extras.filter(|extra| MESSAGE_EXTRAS.contains(&extra.0)))
}

fn results(out: &mut String, results: &[Part<'_>]) {
    let mut images = Vec::new();
    for (index, result) in results.iter().enumerate() {
        let Content::Result { id, parts, failed } = &result.content else { continue };
        out.raw(if index > 0 { "," } else { "" });
        out.raw(r#"{"role":"tool","tool_call_id":"#).string(id).raw(r#","content":"#);
        let mark = marks::first_line(parts, *failed);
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
        let heading = Part::from(Content::Text(IMAGES_HEADING.into()));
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
