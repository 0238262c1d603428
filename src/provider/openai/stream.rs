//! Writes a response as server-sent events.

use super::write::{call, head, message_extras, usage};
use crate::{
    protocol::WriteJson,
    provider::{
        Api,
        answer::{Event, FAILURE_MESSAGE},
        conversation::*,
    },
};

const OBJECT: &str = "chat.completion.chunk";
const MORE: &str = "},\"finish_reason\":null}]}\n\n";

pub fn write(out: &mut String, answer: &Answer<'_>, event: Event<'_>, with_usage: bool) {
    let parts = &answer.parts[..];
    match event {
        Event::Begin => {
            let has_calls = parts.iter().any(|part| part.as_use().is_some());
            delta(out, answer).raw(r#""role":"assistant","content":"#);
            message_extras(out.raw(if has_calls { "null" } else { r#""""# }), parts).raw(MORE);
        }
        Event::Open(index) => match &parts[index].content {
            Content::Use(tool_use) => {
                call(entry(out, answer, index), &parts[index], tool_use, "").raw("}]").raw(MORE);
            }
            // A message has one text, in which each part has its own line.
            Content::Text(_) if parts[..index].iter().any(|part| part.text().is_some()) => {
                delta(out, answer).raw(r#""content":"\n""#).raw(MORE);
            }
            _ => {}
        },
        Event::Piece(index, piece) => {
            match parts[index].content {
                Content::Use(_) => {
                    let out = entry(out, answer, index).raw(r#""function":{"arguments":"#);
                    out.string(piece).raw("}}]")
                }
                Content::Reasoning(_) => {
                    delta(out, answer).raw(r#""reasoning_content":"#).string(piece)
                }
                _ => delta(out, answer).raw(r#""content":"#).string(piece),
            }
            .raw(MORE);
        }
        Event::Close(_) => {}
        Event::Finish => {
            delta(out, answer).raw(r#"},"finish_reason":"#);
            out.string(answer.stop.as_deref().unwrap_or_default()).raw("}]}\n\n");
            if with_usage {
                usage(head(out.raw("data: "), OBJECT, answer).raw("]"), answer).raw("}\n\n");
            }
            out.raw("data: [DONE]\n\n");
        }
        Event::Fail => {
            out.raw("data: ").raw(&Api::OpenAi.error_body(500, FAILURE_MESSAGE)).raw("\n\n");
        }
    }
}

/// A chunk, up to the fields of its delta.
fn delta<'o>(out: &'o mut String, answer: &Answer<'_>) -> &'o mut String {
    head(out.raw("data: "), OBJECT, answer).raw(r#"{"index":0,"delta":{"#)
}

/// A chunk, up to the fields of the call that is the part at `index`.
fn entry<'o>(out: &'o mut String, answer: &Answer<'_>, index: usize) -> &'o mut String {
    let earlier_calls = answer.parts[..index].iter().filter_map(Part::as_use).count();
    delta(out, answer).raw(r#""tool_calls":[{"index":"#).number(earlier_calls as u64).raw(",")
}
