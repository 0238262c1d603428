//! Writes responses, whole or in Amazon's event stream.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use samploop::provider::format::{Answer, Content, Event, Part};
use serde_json::{Value, json};

pub fn body(answer: &Answer<'_>) -> String {
    let content: Vec<_> = answer.parts.iter().map(block).collect();
    let mut body = metadata(answer);
    body["output"] = json!({ "message": { "role": "assistant", "content": content } });
    body["stopReason"] = json!(answer.stop);
    body.to_string()
}

fn block(part: &Part<'_>) -> Value {
    match &part.content {
        Content::Use(call) => {
            let input: Value = call.input.parse().unwrap_or_default();
            json!({ "toolUse": { "toolUseId": call.id, "name": call.name, "input": input } })
        }
        Content::Reasoning(reasoning) if reasoning.text.is_none() => {
            json!({ "reasoningContent": { "redactedContent": reasoning.signature } })
        }
        Content::Reasoning(reasoning) => {
            let shown = json!({ "text": part.streamed(), "signature": reasoning.signature });
            json!({ "reasoningContent": { "reasoningText": shown } })
        }
        _ => json!({ "text": part.streamed() }),
    }
}

fn metadata(answer: &Answer<'_>) -> Value {
    let usage = answer.usage.unwrap_or_default();
    json!({
        "usage": {
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.input_tokens.saturating_add(usage.output_tokens),
        },
        "metrics": { "latencyMs": 1 },
    })
}

/// What `event` comes to, which may be nothing: only a call has a start.
pub fn frame(answer: &Answer<'_>, event: Event<'_>) -> Vec<u8> {
    let delta = |index: usize, delta: Value| {
        message(
            "event",
            "contentBlockDelta",
            &json!({ "contentBlockIndex": index, "delta": delta }),
        )
    };
    match event {
        Event::Begin => message("event", "messageStart", &json!({ "role": "assistant" })),
        Event::Open(index) => {
            let Some(call) = answer.parts[index].as_use() else { return Vec::new() };
            let start = json!({ "toolUse": { "toolUseId": call.id, "name": call.name } });
            let payload = json!({ "contentBlockIndex": index, "start": start });
            message("event", "contentBlockStart", &payload)
        }
        Event::Piece(index, piece) => match answer.parts[index].content {
            Content::Use(_) => delta(index, json!({ "toolUse": { "input": piece } })),
            Content::Reasoning(_) => delta(index, json!({ "reasoningContent": { "text": piece } })),
            _ => delta(index, json!({ "text": piece })),
        },
        Event::Close(index) => {
            let signature = answer.parts[index].as_reasoning().map(|reasoning| {
                let key = if reasoning.text.is_some() { "signature" } else { "redactedContent" };
                delta(index, json!({ "reasoningContent": { key: reasoning.signature } }))
            });
            let stop = message("event", "contentBlockStop", &json!({ "contentBlockIndex": index }));
            [signature.unwrap_or_default(), stop].concat()
        }
        Event::Finish => {
            let stop = message("event", "messageStop", &json!({ "stopReason": answer.stop }));
            [stop, message("event", "metadata", &metadata(answer))].concat()
        }
        Event::Fail => {
            let words = "The system encountered an unexpected error. Try your request again.";
            message("exception", "internalServerException", &json!({ "message": words }))
        }
    }
}

/// `class` is `event` or `exception`.
fn message(class: &'static str, kind: &'static str, payload: &Value) -> Vec<u8> {
    let header =
        |name: String, value: &'static str| Header::new(name, HeaderValue::String(value.into()));
    let message = Message::new(payload.to_string())
        .add_header(header(format!(":{class}-type"), kind))
        .add_header(header(":content-type".into(), "application/json"))
        .add_header(header(":message-type".into(), class));
    let mut bytes = Vec::new();
    // Only a payload of 4 GiB fails.
    write_message_to(&message, &mut bytes).map(|()| bytes).unwrap_or_default()
}

/// The class of error that the SDKs raise, which goes in the `x-amzn-errortype` header.
pub fn error_type(status: u16) -> &'static str {
    match status {
        404 => "ResourceNotFoundException",
        429 => "ThrottlingException",
        503 => "ServiceUnavailableException",
        500.. => "InternalServerException",
        _ => "ValidationException",
    }
}
