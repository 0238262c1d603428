//! A provider's response, read against the reference model, and written plain and as a stream.
//!
//! The body's own `status`, `retry-after` and `retry-after-ms` fields stand for the HTTP head.

use std::collections::BTreeMap;

use samploop::{
    Mode,
    admit::Rule,
    machine::Usage,
    protocol::{Document, Json},
    provider::{Api, Error, Incoming, Outgoing, Response, Unsupported},
};
use serde_json::{Value, json};

use super::stream;
use crate::{
    conformance::obstacles,
    fuzz::{Verdict, Violation, reference, violation::ensure},
};

/// It has used one id, in place of `a`.
const ASKED: &str = r#"{"maxTokens":16,"stopSequences":STOPS,"messages":[
    {"role":"assistant","content":{"type":"tool_use","id":"a","name":"sum","input":{}}},
    {"role":"user","content":{"type":"tool_result","toolUseId":"a","content":[]}}]}"#;

fn parsed(text: &str) -> Result<Document<'_>, Violation> {
    Document::parse(text).map_err(|error| crate::fuzz::broken("not-json", "", error))
}

/// The history has used `a`, or the id of the response's last call, which may have a twin.
pub(super) fn read(api: Api, body: &str, sent: &Value) -> Verdict {
    read_after("a", api, body, sent)?;
    last_id(api, body).map_or(Ok(()), |id| read_after(&id, api, body, sent))
}

fn read_after(used: &str, api: Api, body: &str, sent: &Value) -> Verdict {
    let stops = &["", "Q:", "END"][usize::from(api == Api::Anthropic)..];
    let asked =
        ASKED.replace("STOPS", &format!("{stops:?}")).replace(r#""a""#, &format!("{used:?}"));
    let response = Response {
        status: sent["status"].as_u64().map_or(200, |status| status as u16),
        retry_after: sent["retry-after"].as_str(),
        retry_after_ms: sent["retry-after-ms"].as_str(),
        body,
    };
    let outcome = Outgoing::new(api, "asked", parsed(&asked)?.root())
        .and_then(|outgoing| outgoing.outcome(&response));
    let has_break = outcome.as_ref().is_ok_and(|reply| reply.result.contains(['\n', '\r']));
    ensure!(!has_break, "misread": "lines", "{outcome:?} is not on one line");
    let read = outcome
        .map(|reply| (reply.result.parse().unwrap_or_default(), reply.usage))
        .map_err(|error| error.failure());
    let mut expected = reference::provider::outcome(api, "asked", stops, &response);
    if let (Ok((read, _)), Ok((expected, _))) = (&read, &mut expected) {
        take_new_ids(expected, read, used);
    }
    ensure!(read == expected, "misread": api, "it is read as {read:?}\ninstead of {expected:?}");

    let error = reference::provider::error_in(sent);
    let (message, words) = (response.message(), error.as_str().or(error["message"].as_str()));
    ensure!(message.as_deref() == words, "misread": "message", "{message:?} instead of {words:?}");
    let Some(words) = words else { return Ok(()) };
    let shown = format!("{response:?}");
    ensure!(!shown.contains("message"), "key-leaks", "a response shows as {shown}");
    let written = api.error_body(response.status, words);
    let expected = reference::provider::error_body(api, response.status, words);
    ensure!(written.parse().is_ok_and(|it: Value| it == expected), "miswritten": api, "{written}\ninstead of {expected}");
    Ok(())
}

/// Only one that every provider allows, so that the request keeps it.
fn last_id(api: Api, body: &str) -> Option<String> {
    let (result, _) =
        reference::provider::outcome(api, "asked", &[], &Response::new(200, body)).ok()?;
    let id = reference::blocks(&result).iter().rev().find_map(|block| block["id"].as_str())?;
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_plain && (1..=40).contains(&id.len())).then(|| id.into())
}

/// A call with no id, or with the history's, may get any that is new. Twins stay twins.
fn take_new_ids(expected: &mut Value, read: &Value, used: &str) {
    let blocks = expected["content"].as_array_mut().map_or(&mut [][..], Vec::as_mut_slice);
    let mut taken: Vec<_> = blocks.iter().map(|block| block["id"].clone()).collect();
    taken.extend(["".into(), used.into(), Value::Null]);
    let mut renamed = BTreeMap::new();
    for (index, block) in blocks.iter_mut().enumerate() {
        let twin = match block["id"].as_str() {
            Some("") => Some(index),
            Some(id) if id == used => None,
            _ => continue,
        };
        let new = &read["content"][index]["id"];
        let id = renamed.entry(twin).or_insert_with(|| (!taken.contains(new)).then_some(new));
        block["id"] = id.cloned().unwrap_or("a new id".into());
        taken.push(new.clone());
    }
}

/// The provider that the harness plays says `result` if it can, and streams what it would send whole.
pub(super) fn written(api: Api, result: Json<'_>) -> Verdict {
    if !result.get("role").exists() {
        return Ok(());
    }
    let usage = Usage { input_tokens: 3, output_tokens: 4 };
    let respond = |stream: bool, counts: bool, kind: &str| {
        let body = format!(
            r#"{{"model":"m","max_tokens":9,"messages":[{{"role":"user","content":"Go."}}],"input":"Go.",
            "stream":{stream},"stream_options":{{"include_usage":{counts}}}}}"#
        );
        let incoming = Incoming::read(api, parsed(&body)?.root());
        ensure!(incoming.content_type() == kind, "miswritten": api, "it is not sent as {kind}");
        Ok(incoming.respond(result, usage))
    };
    let (plain, streamed) =
        (respond(false, true, "application/json")?, respond(true, true, "text/event-stream")?);
    let (unsupported, malformed) = grounds(api, result)?;
    let justified = match &plain {
        Ok(_) => unsupported.is_empty() && !malformed,
        Err(Error::Unsupported { what, .. }) => unsupported.contains(what),
        Err(_) => malformed,
    };
    ensure!(justified, "obstacle": api, "malformed: {malformed}, unsupported: {unsupported:?}, yet {plain:?}");
    let (Ok(plain), Ok(streamed)) = (plain, streamed) else { return Ok(()) };

    let mut whole: Value = plain.parse().unwrap_or_default();
    let counted = match api {
        Api::Anthropic => json!({ "input_tokens": 3, "output_tokens": 4 }),
        Api::Responses => json!({
            "input_tokens": 3, "input_tokens_details": { "cached_tokens": 0, "cache_write_tokens": 0 },
            "output_tokens": 4, "output_tokens_details": { "reasoning_tokens": 0 }, "total_tokens": 7,
        }),
        _ => json!({ "prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7 }),
    };
    ensure!(whole["usage"] == counted, "miswritten": api, "the usage is wrong in {plain}");
    says_why(api, result, &whole)?;
    if api == Api::OpenAi {
        let bare = respond(true, false, "text/event-stream")?.unwrap_or_default();
        ensure!(!bare.contains(r#""choices":[],"usage""#), "miswritten": api, "usage is not asked for in {bare}");
    }
    let same = match api {
        Api::Anthropic => {
            let said = result.to_value();
            let first = reference::blocks(&said).iter().find(|block| block["type"] == "tool_use");
            let carried = first.and_then(|first| first["_meta"]["samploop/anthropic"].as_array());
            for block in carried.into_iter().flatten().map(|entry| &entry["block"]) {
                let signed = block["type"] == "thinking" && block["signature"].is_string();
                let kept = reference::blocks(&whole).contains(block);
                ensure!(kept || !signed, "miswritten": api, "{block} is not in {plain}");
            }
            // A stream has room for nothing else of a thinking block.
            let blocks = whole["content"].as_array_mut().into_iter().flatten();
            for block in blocks.filter(|block| block["type"] == "thinking") {
                let thought = block["thinking"].as_str().unwrap_or_default();
                *block = json!({ "type": "thinking", "thinking": thought, "signature": block["signature"] });
            }
            stream::anthropic(&streamed)
        }
        Api::Responses => stream::responses(&streamed),
        _ => stream::openai(&streamed),
    } == Some(whole);
    ensure!(same, "stream-differs": api, "{streamed}\ndoes not add up to {plain}");
    Ok(())
}

/// The `response` names the model, and the stop reason in the provider's own word.
fn says_why(api: Api, result: Json<'_>, response: &Value) -> Verdict {
    let has_call = result.get("content").one_or_many().any(|it| it.get("type").is("tool_use"));
    let usual = if has_call { "tool_use" } else { "end_turn" };
    let word = result.get("stopReason").as_str().unwrap_or(usual.into());
    let [anthropic, chat, cause] = match reference::stop::meaning(&word) {
        Some("endTurn") => ["end_turn", "stop", ""],
        Some("stopSequence") => ["stop_sequence", "stop", ""],
        Some("toolUse") => ["tool_use", "tool_calls", ""],
        Some("maxTokens") => ["max_tokens", "length", "max_output_tokens"],
        Some("refusal") => ["refusal", "content_filter", "content_filter"],
        _ => [&word, "", ""],
    };
    let is_right = match api {
        Api::Anthropic => response["stop_reason"] == anthropic,
        Api::Responses if cause.is_empty() => response["status"] == "completed",
        Api::Responses => {
            response["status"] == "incomplete" && response["incomplete_details"]["reason"] == cause
        }
        _ => response["choices"][0]["finish_reason"] == chat,
    };
    let is_named = response["model"] == result.get("model").to_value();
    ensure!(is_right && is_named, "miswritten": api, "{result:?} is sent as {response}");
    Ok(())
}

/// Why no provider could say `result`: what its format lacks, and whether it is malformed.
fn grounds(api: Api, result: Json<'_>) -> Result<(Vec<Unsupported>, bool), Violation> {
    let (mut value, anthropic) = (result.to_value(), api == Api::Anthropic);
    let blocks = match &mut value["content"] {
        Value::Array(blocks) => blocks.as_mut_slice(),
        block => std::slice::from_mut(block),
    };
    // OpenAI's formats send arguments as text, which need not be JSON.
    for block in blocks.iter_mut().filter(|block| block["input"].is_string() && !anthropic) {
        block["input"] = json!({});
    }
    let misbehaviour = [Rule::DuplicateToolUseId, Rule::EmptyToolUseId, Rule::ToolStopWithoutUse];
    let broken = reference::reply(&value, Mode::Auto, None);
    let malformed = broken.iter().any(|(rule, _)| !misbehaviour.contains(rule));
    if !reference::provider::nests_within(result.raw(), 116) {
        return Ok((vec![Unsupported::Nesting], malformed));
    }

    let params = json!({ "maxTokens": 16, "messages": [value] }).to_string();
    let mut unsupported = obstacles(api, parsed(&params)?.root());
    unsupported.retain(|it| !matches!(it, Unsupported::EmptyMessage | Unsupported::TrailingSpace));
    let known = |word: &str| {
        crate::judge::reference::stop::meaning(word).is_some_and(|meaning| meaning != "failed")
            || anthropic && ["pause_turn", "schema_enforcement_failed"].contains(&word)
    };
    unsupported.extend(
        (!value["stopReason"].as_str().is_none_or(known)).then_some(Unsupported::StopReason),
    );
    let announces_call =
        value["stopReason"].as_str().and_then(reference::stop::meaning) == Some("toolUse");
    let has_call = reference::blocks(&value).iter().any(|block| block["type"] == "tool_use");
    if api == Api::Responses && announces_call && !has_call {
        unsupported.push(Unsupported::StopReason);
    }
    Ok((unsupported, malformed))
}
