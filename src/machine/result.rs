//! Writes `tool_result` blocks: redacted, cut to size and labelled with their source.

use super::{ToolResult, content, cut};
use crate::{
    policy::{Policy, UNTRUSTED},
    protocol::WriteJson,
};

/// An error in the loop's own words.
pub(super) fn of_loop(id: &str, why: &str, policy: &Policy) -> String {
    let mut block = open(id, why.len());
    text(&mut block, &policy.redactor.redact(why), room(policy));
    block.raw(r#"],"isError":true,"_meta":{"samploop/source":{"trusted":true}}}"#);
    block
}

/// What a tool returned, and whether that is an error. Its images are taken from `media_left`.
pub(super) fn of_tool(
    id: &str,
    tool: &str,
    trusted: bool,
    result: ToolResult,
    policy: &Policy,
    media_left: &mut u64,
) -> (String, bool) {
    let (mut block, mut room) = (open(id, 64), room(policy));
    if !trusted && room >= 2 * UNTRUSTED.len() {
        block.raw(r#"{"type":"text","text":"#).string(UNTRUSTED).raw("},");
        room -= UNTRUSTED.len();
    }
    let redactor = &policy.redactor;
    let mut failed = matches!(result, ToolResult::Error(_) | ToolResult::Internal(_));
    let mut structured = None;
    match result {
        ToolResult::Text(words) | ToolResult::Error(words) => {
            text(&mut block, &redactor.redact(&words), room);
        }
        ToolResult::Json(value) => text(&mut block, &redactor.redact_json(value), room),
        ToolResult::Image { bytes, mime_type } => {
            let fits_as_text = base64_simd::STANDARD.encoded_length(bytes.len()) <= room;
            failed = !(content::take_media(media_left, &bytes) || fits_as_text);
            match failed {
                true => text(&mut block, "The image is too large.", room),
                false => content::write_media(&mut block, "image", &mime_type, &bytes),
            }
        }
        ToolResult::Mcp(result) => {
            failed = result["isError"] == true;
            structured = content::write(&mut block, &result, room, redactor, media_left);
        }
        ToolResult::Internal(_) => {}
    }
    block.raw(if failed { r#"],"isError":true"# } else { "]" });
    if let Some(structured) = structured {
        block.raw(r#","structuredContent":"#).raw(&structured);
    }
    block.raw(r#","_meta":{"samploop/source":{"tool":"#).string(tool);
    block.raw(if trusted { r#","trusted":true}}}"# } else { r#","trusted":false}}}"# });
    (block, failed)
}

fn room(policy: &Policy) -> usize {
    policy.budget.max_result_bytes.try_into().unwrap_or(usize::MAX)
}

fn open(id: &str, expected_bytes: usize) -> String {
    let mut block = String::with_capacity(expected_bytes + 192);
    block.raw(r#"{"type":"tool_result","toolUseId":"#).string(id).raw(r#","content":["#);
    block
}

/// `words` are redacted before they are cut, since half a credential no longer matches its pattern.
fn text(block: &mut String, words: &str, room: usize) {
    block.raw(r#"{"type":"text","text":"#).string(&cut::text(words, room)).raw("}");
}
