//! Writes a response as server-sent events.

use super::write::{block, head, shown, stop, tool_use};
use crate::{protocol::WriteJson, provider::chat::*};

const END: &str = "}\n\n";

pub fn response(out: &mut String, id: &str, answer: &Answer<'_>) {
    let usage = answer.usage.unwrap_or_default();
    head(event(out, "message_start").raw(r#","message":"#), id, answer);
    out.raw(r#"[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":"#);
    out.number(usage.input_tokens).raw(r#","output_tokens":0}}"#).raw(END);
    event(out, "ping").raw(END);

    for (index, part) in (0u64..).zip(shown(&answer.parts)) {
        let deltas = |out: &mut String, kind: &str, key: &str, pieces: &[&str]| {
            for piece in pieces {
                event(out, "content_block_delta").raw(r#","index":"#).number(index);
                out.raw(r#","delta":{"type":"#).string(kind).raw(",").string(key).raw(":");
                out.string(piece).raw("}").raw(END);
            }
        };
        event(out, "content_block_start").raw(r#","index":"#).number(index);
        out.raw(r#","content_block":"#);
        match &part.content {
            Content::Text(text) => {
                out.raw(r#"{"type":"text","text":""}"#).raw(END);
                deltas(out, "text_delta", "text", &halves(text));
            }
            Content::Use(call) => {
                tool_use(out, call, "{}").raw(END);
                deltas(out, "input_json_delta", "partial_json", &halves(&call.input));
            }
            Content::Thinking(thought) if thought.get("type").is("thinking") => {
                let [thinking, signature] = thought.fields(["thinking", "signature"]).map(text);
                out.raw(r#"{"type":"thinking","thinking":"","signature":""}"#).raw(END);
                deltas(out, "thinking_delta", "thinking", &halves(&thinking));
                deltas(out, "signature_delta", "signature", &[&signature]);
            }
            _ => drop(block(out, part).raw(END)),
        }
        event(out, "content_block_stop").raw(r#","index":"#).number(index).raw(END);
    }

    stop(event(out, "message_delta").raw(r#","delta":{"#), answer);
    out.raw(r#"},"usage":{"output_tokens":"#).number(usage.output_tokens).raw("}").raw(END);
    event(out, "message_stop").raw(END);
}

fn event<'o>(out: &'o mut String, name: &str) -> &'o mut String {
    out.raw("event: ").raw(name).raw("\ndata: {\"type\":").string(name)
}
