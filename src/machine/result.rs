//! Writes `tool_result` blocks: redacted, cut to size and labelled with their source.

use super::ToolResult;
use crate::{
    policy::{CUT, Policy, UNTRUSTED},
    protocol::WriteJson,
};

/// An error in the loop's own words.
pub(super) fn of_loop(id: &str, why: &str, policy: &Policy) -> String {
    let mut block = open(id, why.len());
    text(&mut block, why, room(policy), policy);
    block.raw(r#"],"isError":true,"_meta":{"samploop/source":{"trusted":true}}}"#);
    block
}

/// What a tool returned, and whether that is an error.
pub(super) fn of_tool(
    id: &str,
    tool: &str,
    trusted: bool,
    result: ToolResult,
    policy: &Policy,
) -> (String, bool) {
    let (mut block, mut room) = (open(id, 64), room(policy));
    if !trusted && room >= 2 * UNTRUSTED.len() {
        block.raw(r#"{"type":"text","text":"#).string(UNTRUSTED).raw("},");
        room -= UNTRUSTED.len();
    }
    let (words, failed) = match result {
        ToolResult::Text(words) => (Some(words), false),
        ToolResult::Json(value) => (Some(policy.redactor.redact_strings(value).to_string()), false),
        ToolResult::Image { bytes, mime_type }
            if base64_simd::STANDARD.encoded_length(bytes.len()) <= room =>
        {
            block.raw(r#"{"type":"image","mimeType":"#).string(&mime_type).raw(r#","data":""#);
            base64_simd::STANDARD.encode_append(bytes, &mut block);
            block.raw(r#""}"#);
            (None, false)
        }
        ToolResult::Image { .. } => (Some("The image is too large.".into()), true),
        ToolResult::Error(words) => (Some(words), true),
        ToolResult::Internal(_) => (None, true),
    };
    if let Some(words) = words {
        text(&mut block, &words, room, policy);
    }
    block.raw(if failed { r#"],"isError":true"# } else { "]" });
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

/// Redacts before cutting, since half a credential no longer matches its pattern.
fn text(block: &mut String, words: &str, room: usize, policy: &Policy) {
    let mut words = policy.redactor.redact(words);
    if words.len() > room {
        let mark = &CUT[..room.min(CUT.len())];
        words = [&words[..words.floor_char_boundary(room - mark.len())], mark].concat().into();
    }
    block.raw(r#"{"type":"text","text":"#).string(&words).raw("}");
}
