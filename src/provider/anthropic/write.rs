//! Writes requests and plain responses.

use super::only_marks;
use crate::{
    protocol::{Mode, WriteJson},
    provider::{conversation::*, marks::ERROR_MARK},
};

pub fn request(out: &mut String, model: &str, conversation: &Conversation<'_>) {
    out.raw(r#"{"model":"#).string(model);
    if let Some(limit) = conversation.max_tokens {
        out.raw(r#","max_tokens":"#).number(limit);
    }
    if let Some(system) = &conversation.system {
        out.raw(r#","system":"#).string(system);
    }
    out.raw(r#","messages":"#).array(&conversation.turns, |out, turn| {
        out.raw(r#"{"role":"#).string(turn.role()).raw(r#","content":"#);
        out.array(shown(&turn.parts), block).raw("}")
    });
    if !conversation.tools.is_empty() {
        out.raw(r#","tools":"#).array(&conversation.tools, |out, tool| {
            out.raw(r#"{"name":"#).string(&tool.name);
            if let Some(description) = &tool.description {
                out.raw(r#","description":"#).string(description);
            }
            out.raw(r#","input_schema":"#).json(tool.schema).raw("}")
        });
    }
    if let Some(mode) = conversation.mode {
        let kind = if mode == Mode::Required { "any" } else { mode.name() };
        out.raw(r#","tool_choice":{"type":"#).string(kind).raw("}");
    }
    if let Some(temperature) = conversation.temperature {
        out.raw(r#","temperature":"#).json(temperature);
    }
    if !conversation.stops.is_empty() {
        out.raw(r#","stop_sequences":"#).array(&conversation.stops, |out, stop| out.string(stop));
    }
    out.raw("}");
}

pub fn response(out: &mut String, answer: &Answer<'_>) {
    let usage = answer.usage.unwrap_or_default();
    head(out, answer).array(&answer.parts, block).raw(",");
    stop(out, answer).raw(r#","usage":{"input_tokens":"#).number(usage.input_tokens);
    out.raw(r#","output_tokens":"#).number(usage.output_tokens).raw("}}");
}

/// A message, up to its content.
pub(super) fn head<'o>(out: &'o mut String, answer: &Answer<'_>) -> &'o mut String {
    out.raw(r#"{"id":"msg_"#).raw(&answer.id);
    out.raw(r#"","type":"message","role":"assistant","model":"#);
    out.string(&answer.model).raw(r#","content":"#)
}

pub(super) fn stop<'o>(out: &'o mut String, answer: &Answer<'_>) -> &'o mut String {
    out.raw(r#""stop_reason":"#).string(answer.stop.as_deref().unwrap_or_default());
    out.raw(r#","stop_sequence":null"#)
}

/// Blank text is refused, and says nothing.
fn shown<'p, 'a>(parts: &'p [Part<'a>]) -> impl Iterator<Item = &'p Part<'a>> {
    parts.iter().filter(|part| !part.is_blank())
}

pub(super) fn block<'o>(out: &'o mut String, part: &Part<'_>) -> &'o mut String {
    match &part.content {
        Content::Text(text) => out.raw(r#"{"type":"text","text":"#).string(text).raw("}"),
        // Audio was refused when it was read.
        Content::Image { mime_type, data } | Content::Audio { mime_type, data } => {
            out.raw(r#"{"type":"image","source":{"type":"base64","media_type":"#).string(mime_type);
            out.raw(r#","data":"#).string(data).raw("}}")
        }
        Content::Reasoning(reasoning) => out.unbroken(&reasoning.block),
        Content::Use(call) => tool_use(out, call, &call.input),
        Content::Result { id, parts, failed } => {
            let mark = Part::from(Content::Text(ERROR_MARK.into()));
            let mark = (*failed && only_marks(parts)).then_some(&mark);
            out.raw(r#"{"type":"tool_result","tool_use_id":"#).string(id);
            out.raw(r#","content":"#).array(shown(parts).chain(mark), block);
            out.raw(if *failed { r#","is_error":true}"# } else { "}" })
        }
    }
}

pub(super) fn tool_use<'o>(out: &'o mut String, call: &Use<'_>, input: &str) -> &'o mut String {
    out.raw(r#"{"type":"tool_use","id":"#).string(&call.id).raw(r#","name":"#).string(&call.name);
    out.raw(r#","input":"#).unbroken(input).raw("}")
}
