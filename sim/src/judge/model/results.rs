//! Holds each `tool_result` to what its tool returned.

use samploop::{
    Policy, ToolResult,
    machine::{Execution as Outcome, Refusal},
    protocol::Json,
};
use serde_json::Value;

use super::{
    Shared, Verdict, blocks,
    cut::{CUT, fills},
    response::limit_key,
    same_json,
    turn::{State, Use},
};
use crate::{
    actors::{ToolSpec, tools::secrets::concealed},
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
        State::Done { result: ToolResult::Internal(words), .. } => {
            let is_logged =
                tool_use.logged.is_none_or(|digest| shared.may_be_digest(digest, words));
            shared.audit_must(is_logged, "a call's audit event has the digest of another error");
            return check_excuse(shared, tool_use, block, "failed");
        }
        State::TimedOut => return check_excuse(shared, tool_use, block, "in time"),
        State::Refused(refusal) => return check_excuse(shared, tool_use, block, word(*refusal)),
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
    let is_logged = tool_use.logged.is_none_or(|digest| shared.may_be_digest(digest, block.raw()));
    shared.audit_must(is_logged, "a call's audit event has the digest of another result");
    let [tool, label] = meta.get("samploop/source").fields(["tool", "trusted"]);
    ensure!(
        has_right_notice && tool.is(&tool_use.name) && label.is_true() == trusted,
        WrongResult,
        "the result of {id:.60?} is not labelled with its source"
    );
    Ok(())
}

/// The loop's own result has to give the reason, which has the word `why` in it.
fn check_excuse(shared: &Shared, tool_use: &Use, block: Json<'_>, why: &str) -> Verdict {
    let [content, is_error, meta] = block.fields(["content", "isError", "_meta"]);
    let text =
        content.items().last().and_then(|last| last.get("text").as_str()).unwrap_or_default();
    let has_run = !matches!(tool_use.state, State::Refused(_));
    let is_in_doubt = has_run && tool_use.spec(shared).is_some_and(ToolSpec::is_commit);
    // A small limit or a user's own pattern may take the words out.
    let is_explained = text.contains(why) && text.contains("may have been made") == is_in_doubt
        || text.len() + 3 >= limit(shared)
        || text.contains("[redacted]");
    ensure!(
        is_error.is_true() && (1..=limit(shared)).contains(&text.len()) && is_explained,
        WrongResult,
        "the model is not told that {:.60?} failed or never ran, and why",
        tool_use.id
    );
    let is_own = meta.get("samploop/source").get("trusted").is_true();
    ensure!(is_own, WrongResult, "the loop's own words are not labelled as trusted");
    Ok(())
}

fn word(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::UnknownTool => "no such tool",
        Refusal::InvalidInput => "schema: ",
        Refusal::Unauthorized => "not authorized",
        Refusal::Withdrawn => "withdrawn",
        // It is worded in three ways.
        Refusal::NotApproved => "",
        Refusal::Budget(limit) => limit_key(limit),
    }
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
