//! Writes responses, whole or as server-sent events.

use samploop::provider::format::{Answer, Content, Event, Part};
use serde_json::{Value, json};

use super::{SIGNATURE, signature};

pub fn body(answer: &Answer<'_>) -> String {
    let parts = answer.parts.iter().map(|whole| part(whole, whole.streamed())).collect();
    chunk(answer, parts, true).to_string()
}

/// A call is never cut into pieces. If `calls_last`, the calls all come with the finish reason.
pub fn frames(answer: &Answer<'_>, events: &[Event<'_>], calls_last: bool) -> Vec<String> {
    let is_call = |index: usize| answer.parts[index].as_use().is_some();
    let calls = || answer.parts.iter().filter(|it| it.as_use().is_some()).map(|it| part(it, ""));
    let frame = |event: &Event<'_>| {
        let (parts, is_last) = match *event {
            Event::Piece(index, piece) if !is_call(index) => {
                (vec![part(&answer.parts[index], piece)], false)
            }
            Event::Close(index) if is_call(index) && !calls_last => {
                (vec![part(&answer.parts[index], "")], false)
            }
            Event::Finish if calls_last && calls().next().is_some() => (calls().collect(), true),
            Event::Finish if answer.parts.is_empty() => (Vec::new(), true),
            Event::Finish => (vec![json!({ "text": "" })], true),
            // It is not wrapped in an event.
            Event::Fail => {
                return error(503, "The model is overloaded. Please try again later.") + "\n";
            }
            _ => return String::new(),
        };
        format!("data: {}\r\n\r\n", chunk(answer, parts, is_last))
    };
    events.iter().map(frame).collect()
}

pub fn error(status: u16, message: &str) -> String {
    let name = match status {
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let mut error = json!({ "code": status, "message": message, "status": name });
    if status == 429 {
        let kind = "type.googleapis.com/google.rpc.RetryInfo";
        error["details"] = json!([{ "@type": kind, "retryDelay": "0.001s" }]);
    }
    json!({ "error": error }).to_string()
}

fn part(part: &Part<'_>, text: &str) -> Value {
    let call = match &part.content {
        Content::Use(call) => call,
        Content::Reasoning(_) => return json!({ "text": text, "thought": true }),
        _ => return json!({ "text": text }),
    };
    let mut written = json!({ "functionCall": { "name": call.name } });
    if let Ok(args) = call.input.parse() {
        written["functionCall"]["args"] = args;
    }
    if !call.id.is_empty() {
        written["functionCall"]["id"] = json!(call.id);
    }
    if let Some(signature) = signature(part) {
        written[SIGNATURE] = signature.into();
    }
    written
}

fn chunk(answer: &Answer<'_>, parts: Vec<Value>, is_last: bool) -> Value {
    let mut candidate = json!({ "index": 0, "content": { "role": "model" } });
    if !parts.is_empty() {
        candidate["content"]["parts"] = parts.into();
    }
    let usage = answer.usage.unwrap_or_default();
    let output_tokens = if is_last { usage.output_tokens } else { 0 };
    if is_last {
        candidate["finishReason"] = json!(answer.stop);
    }
    json!({
        "candidates": [candidate],
        "modelVersion": answer.model,
        "responseId": answer.id,
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": output_tokens,
            "totalTokenCount": usage.input_tokens.saturating_add(output_tokens),
        },
    })
}
