//! Writes a response as server-sent events.

use super::write::{block, head, stop, tool_use};
use crate::{
    protocol::WriteJson,
    provider::{answer::Event, conversation::*},
};

const END: &str = "}\n\n";

pub fn write(out: &mut String, answer: &Answer<'_>, event: Event<'_>) {
    let usage = answer.usage.unwrap_or_default();
    match event {
        Event::Begin => {
            head(begin(out, "message_start").raw(r#","message":"#), answer);
            out.raw(r#"[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":"#);
            out.number(usage.input_tokens).raw(r#","output_tokens":0}}"#).raw(END);
            begin(out, "ping").raw(END);
        }
        Event::Open(index) => {
            let part = &answer.parts[index];
            at(out, "content_block_start", index).raw(r#","content_block":"#);
            match &part.content {
                Content::Text(_) => out.raw(r#"{"type":"text","text":""}"#),
                Content::Use(call) => tool_use(out, call, "{}"),
                Content::Reasoning(Reasoning { text: Some(_), .. }) => {
                    out.raw(r#"{"type":"thinking","thinking":"","signature":""}"#)
                }
                _ => block(out, part),
            }
            .raw(END);
        }
        Event::Piece(index, piece) => match answer.parts[index].content {
            Content::Use(_) => delta(out, index, "input_json_delta", "partial_json", piece),
            Content::Reasoning(_) => delta(out, index, "thinking_delta", "thinking", piece),
            _ => delta(out, index, "text_delta", "text", piece),
        },
        Event::Close(index) => {
            if let Some(Reasoning { text: Some(_), signature, .. }) =
                answer.parts[index].as_reasoning()
            {
                delta(out, index, "signature_delta", "signature", signature);
            }
            at(out, "content_block_stop", index).raw(END);
        }
        Event::Finish => {
            stop(begin(out, "message_delta").raw(r#","delta":{"#), answer);
            out.raw(r#"},"usage":{"output_tokens":"#).number(usage.output_tokens).raw("}").raw(END);
            begin(out, "message_stop").raw(END);
        }
        Event::Fail => {
            let error = r#","error":{"type":"overloaded_error","message":"Overloaded"}"#;
            begin(out, "error").raw(error).raw(END);
        }
    }
}

fn delta(out: &mut String, index: usize, kind: &str, key: &str, piece: &str) {
    at(out, "content_block_delta", index).raw(r#","delta":{"type":"#).string(kind);
    out.raw(",").string(key).raw(":").string(piece).raw("}").raw(END);
}

fn at<'o>(out: &'o mut String, name: &str, index: usize) -> &'o mut String {
    begin(out, name).raw(r#","index":"#).number(index as u64)
}

fn begin<'o>(out: &'o mut String, name: &str) -> &'o mut String {
    out.raw("event: ").raw(name).raw("\ndata: {\"type\":").string(name)
}
