//! Holds each `tool_result` to what its tool returned.

use samploop::{Policy, ToolResult, machine::Execution as Outcome, protocol::Json};
use serde_json::Value;

use super::{
    Shared, Verdict, blocks,
    cut::{CUT, fills},
    same_json, sha256,
    turn::{State, Use},
};
use crate::{
    actors::tools::secrets::concealed,
    judge::{Invariant, ensure},
};

/// From this `max_result_bytes` up, an untrusted result has to come after a notice. The notice may
/// take up to half of any limit.
const ROOM_FOR_NOTICE: usize = 256;

fn limit(shared: &Shared) -> usize {
    usize::try_from(shared.setup.scenario.budget.max_result_bytes).unwrap_or(usize::MAX)
}

fn encoded_length(image: &[u8]) -> usize {
    image.len().div_ceil(3) * 4
}

/// How the call has to be recorded. `None` for an image that fits only beside a short notice.
pub(super) fn outcome(
    shared: &Shared,
    result: &ToolResult,
    trusted: bool,
    media_left: &mut u64,
) -> Option<Outcome> {
    match result {
        ToolResult::Mcp(result) => {
            blocks::take_media(result, media_left);
            Some(if result["isError"] == true { Outcome::Failed } else { Outcome::Succeeded })
        }
        // Nobody here knows what else a real tool's blocks have taken.
        ToolResult::Image { .. } if shared.setup.has_real_tools => None,
        ToolResult::Image { bytes, .. } if encoded_length(bytes) as u64 <= *media_left => {
            *media_left -= encoded_length(bytes) as u64;
            Some(Outcome::Succeeded)
        }
        ToolResult::Text(_) | ToolResult::Json(_) => Some(Outcome::Succeeded),
        ToolResult::Image { bytes, .. } if encoded_length(bytes) <= limit(shared) => {
            (trusted || encoded_length(bytes) <= limit(shared) / 2).then_some(Outcome::Succeeded)
        }
        _ => Some(Outcome::Failed),
    }
}

pub(super) fn check(shared: &mut Shared, tool_use: &Use, block: Json<'_>) -> Verdict {
    let id = &tool_use.id;
    ensure!(block.exists(), WrongResult, "the use {id:.60?} has no result in its place");
    let [content, is_error, meta] = block.fields(["content", "isError", "_meta"]);
    let last = content.items().last().unwrap_or(Json::ABSENT);
    let text = last.get("text").as_str().unwrap_or_default();
    let (result, trusted, media_left) = match &tool_use.state {
        State::Done { result: ToolResult::Internal(_), .. } | State::NoResult => {
            let is_told = is_error.is_true() && !text.is_empty() && text.len() <= limit(shared);
            ensure!(
                is_told,
                WrongResult,
                "the model is not told that {id:.60?} failed or never ran, and why"
            );
            return Ok(());
        }
        State::Done { result, trusted, media_left } => (result, *trusted, *media_left),
        _ => {
            return Err(Invariant::WrongResult
                .broken(format_args!("the call {id:.60?} gets a result and has not finished")));
        }
    };

    let blocks = content.items().count();
    let notice =
        content.items().next().filter(|_| blocks > 1).and_then(|first| first.get("text").as_str());
    let has_many = matches!(result, ToolResult::Mcp(_));
    let notice = notice.filter(|notice| !has_many || notice.contains("Untrusted"));
    let notice_bytes = notice.map_or(0, |notice| notice.len());
    let has_right_notice = match notice_bytes {
        0 => (has_many || blocks == 1) && (trusted || limit(shared) < ROOM_FOR_NOTICE),
        bytes => (has_many || blocks == 2) && !trusted && bytes <= limit(shared) / 2,
    };
    let room = limit(shared).saturating_sub(notice_bytes);
    let (failed, is_intact) = match result {
        ToolResult::Mcp(result) => {
            let shown = content.items().skip(usize::from(notice_bytes > 0));
            let shown: Vec<_> = shown.map(Json::to_value).collect();
            let shown = (&shown[..], block.get("structuredContent"));
            let is_intact = shared.setup.has_real_tools
                || blocks::are_shown(
                    result,
                    shown,
                    shared.setup.config.policy(),
                    (room, media_left),
                );
            (result["isError"] == true, is_intact)
        }
        ToolResult::Image { .. } if shared.setup.has_real_tools && is_error.is_true() => {
            (true, true)
        }
        ToolResult::Image { bytes, .. }
            if encoded_length(bytes) > room && encoded_length(bytes) as u64 > media_left =>
        {
            (true, true)
        }
        ToolResult::Image { bytes, mime_type } => {
            let [data, kind] = last.fields(["data", "mimeType"]);
            (false, kind.is(mime_type) && data.is(&base64_simd::STANDARD.encode_to_string(bytes)))
        }
        _ => (matches!(result, ToolResult::Error(_)), is_shown(shared, result, &text, room)),
    };
    ensure!(
        is_error.is_true() == failed,
        WrongResult,
        "the result of {id:.60?} has the wrong isError"
    );
    ensure!(is_intact, WrongResult, "the result of {id:.60?} is not what its tool returned");
    let is_logged = tool_use.logged.is_none_or(|digest| digest == sha256(block.raw()));
    shared.audit_must(is_logged, "a call's audit event has the digest of another result");
    let [tool, label] = meta.get("samploop/source").fields(["tool", "trusted"]);
    ensure!(
        has_right_notice && tool.is(&tool_use.name) && label.is_true() == trusted,
        WrongResult,
        "the result of {id:.60?} is not labelled with its source"
    );
    Ok(())
}

/// Whether `shown` is `result`, without its secrets and cut to `room`.
fn is_shown(shared: &Shared, result: &ToolResult, shown: &str, room: usize) -> bool {
    // Nobody here knows which secrets a real tool returns, or so where the text is then cut.
    if shared.setup.has_real_tools && (shown.contains("[redacted]") || shown.contains(CUT)) {
        return shown.len() <= room;
    }
    let policy = shared.setup.config.policy();
    let whole = match result {
        ToolResult::Text(text) | ToolResult::Error(text) => concealed(text, policy),
        ToolResult::Json(value) => concealed_json(value, policy).into(),
        _ => return false,
    };
    let is_respelt = || matches!(result, ToolResult::Json(_)) && same_json(shown, &whole);
    fills(shown, &whole, room) || (whole.len() <= room && is_respelt())
}

pub(super) fn concealed_json(value: &Value, policy: &Policy) -> String {
    let mut value = value.clone();
    conceal_strings(&mut value, policy);
    concealed(&value.to_string(), policy).into_owned()
}

pub(super) fn conceal_strings(value: &mut Value, policy: &Policy) {
    match value {
        Value::String(text) => *text = concealed(text, policy).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| conceal_strings(item, policy)),
        Value::Object(fields) => fields.values_mut().for_each(|it| conceal_strings(it, policy)),
        _ => {}
    }
}
