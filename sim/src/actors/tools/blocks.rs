//! Results as MCP has them: several blocks, and structured content.

use samploop::ToolResult;
use serde_json::{Value, json};

use crate::{actors::phrase, engine::choice::Choices, mark::Mark};

/// Puts `text`, with whatever faults it has, in one place of such a result.
pub(super) fn result(choices: &mut Choices<'_>, text: &str, image_bytes: usize) -> ToolResult {
    let mut content: Vec<_> =
        (0..choices.vary("blocks", 4)).map(|_| plain_block(choices, image_bytes)).collect();
    if choices.chance("many blocks", 10) {
        content.extend((0..90).map(|row| json!({ "type": "text", "text": format!("row {row}") })));
    }
    let mut result = json!({ "isError": choices.strikes(Mark::ToolError, 15) });
    let at = choices.vary("place", content.len() + 1);
    let block = match choices.vary("holder", 7) {
        0 => Some(json!({ "type": "text", "text": text, "_meta": { "copy": text } })),
        1 => Some(json!({ "type": "resource", "resource": { "uri": "file:///a", "text": text } })),
        2 => {
            Some(json!({ "type": "resource_link", "uri": "file:///a", "name": "a", "title": text }))
        }
        3 => Some(json!({ "type": "video", "url": text })),
        _ => {
            let data = data(choices, text);
            let mirror = json!({ "type": "text", "text": format!("{data:#}") });
            result["structuredContent"] = data;
            choices.chance("mirrored", 50).then_some(mirror)
        }
    };
    content.splice(at..at, block);
    result["content"] = content.into();
    ToolResult::Mcp(result)
}

/// JSON around `text`, in one of the shapes that are cut differently.
pub(super) fn data(choices: &mut Choices<'_>, text: &str) -> Value {
    let rows = || (0..40).map(|id| json!({ "id": id, "ok": true }));
    let shapes = if choices.permits(Mark::HugeResult) { 5 } else { 1 };
    match choices.vary("shape", shapes) {
        0 => json!({ "rows": [text] }),
        1 => json!({ "data": { "empty": [], "none": {}, "rows": [text, text] }, "next": "page-2" }),
        2 => json!({ "about": text, "rows": Value::from_iter(rows()), "total": 40 }),
        3 => rows().take(3).chain([text.into()]).chain(rows()).collect(),
        _ => (0..40).map(|id| (format!("row {id}"), if id == 2 { text } else { "none" })).collect(),
    }
}

fn plain_block(choices: &mut Choices<'_>, image_bytes: usize) -> Value {
    let data = base64_simd::STANDARD.encode_to_string(vec![7; image_bytes]);
    let blob = |kind| json!({ "uri": "file:///b", "mimeType": kind, "blob": data });
    match choices.vary("block", 8) {
        0 | 1 => json!({ "type": "text", "text": phrase(choices, "") }),
        2 if choices.strikes(Mark::AudioResult, 50) => {
            json!({ "type": "audio", "mimeType": "audio/wav", "data": data })
        }
        2 => json!({ "type": "image", "mimeType": "image/png", "data": data }),
        3 => json!({ "type": "resource_link", "uri": "file:///b", "name": "b", "size": 7 }),
        4 => json!({ "type": "resource", "resource": blob("image/png") }),
        5 => json!({ "type": "resource", "resource": blob("application/pdf") }),
        6 => json!({ "type": "image", "mimeType": "image/png", "data": "not base64!" }),
        _ => json!({ "type": "text", "text": "\n" }),
    }
}
