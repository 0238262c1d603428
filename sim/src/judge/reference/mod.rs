//! A naive model of admission, written from the specification and sharing no code with `admit`.
//!
//! With its submodules, it is the project's one deliberate duplicate. Keep it obvious rather than fast.

mod credentials;
pub(crate) mod defaults;
mod gate;
mod ledger;
pub(crate) mod provider;
mod schema;
pub mod stop;

use std::collections::BTreeSet;

#[cfg(feature = "cli")]
pub(crate) use credentials::has_known_shape;
use credentials::holds_credential;
pub(crate) use credentials::is_harmless;
pub(crate) use gate::{gate, model, review};
pub(crate) use ledger::Ledger;
use samploop::{
    Mode,
    admit::{
        Context,
        Level::{self, Must, Policy, Should},
        Rule,
    },
    protocol::Revision,
};
use serde_json::Value;

/// The rules that a message breaks, each with the levels at which it does.
pub type Broken = BTreeSet<(Rule, Level)>;

/// What the `params` of a sampling request break.
pub fn request(params: &Value, context: &Context<'_>) -> Broken {
    if !params.is_object() {
        return [(Rule::MalformedMessage, Must)].into();
    }
    let (messages, revision) = (list(&params["messages"]), context.revision);
    let mut broken = history(messages, revision);
    let mut note = |holds: bool, rule, level| holds && broken.insert((rule, level));
    let tools = params.get("tools").is_some() || params.get("toolChoice").is_some();

    note(tools && is_old(revision), Rule::ProtocolVersion, Must);
    note(!schema::params(params, revision), Rule::MalformedMessage, Must);
    if let Some(declared) = context.capabilities {
        let wide =
            ["thisServer", "allServers"].iter().any(|scope| params["includeContext"] == *scope);
        let gated = revision >= Some(Revision::V2025_11_25);
        note(!declared.sampling, Rule::MissingSamplingCapability, Must);
        note(tools && !declared.tools, Rule::MissingToolsCapability, Must);
        note(wide && gated && !declared.context, Rule::ContextWithoutCapability, Should);
    }
    for (at, message) in messages.iter().enumerate() {
        let (uses, answers) =
            (uses(message), messages.get(at + 1).map(results).unwrap_or_default());
        for id in &uses {
            note(count(&answers, id) == 0, Rule::MissingToolResult, Must);
            note(
                (1..count(&uses, id)).contains(&count(&answers, id)),
                Rule::MissingToolResult,
                Policy,
            );
        }
    }

    let Some(policy) = context.policy else { return broken };
    let above =
        |value: &Value, max: u64| schema::integer(value) && value.as_f64() > Some(max as f64);
    note(
        above(&params["maxTokens"], policy.budget.max_tokens_per_request),
        Rule::TokenBudget,
        Policy,
    );
    note(
        above(&params["_meta"]["samploop/depth"], policy.budget.max_depth),
        Rule::DepthBudget,
        Policy,
    );
    for result in messages.iter().flat_map(blocks).filter(|block| block["type"] == "tool_result") {
        let structured = result.get("structuredContent");
        let (mut bytes, mut words) = (
            structured.map_or(0, |value| value.to_string().len()),
            structured.map(strings).unwrap_or_default(),
        );
        let mut free_media = policy.budget.max_media_bytes;
        for block in list(&result["content"]) {
            let (counted, read): (&[_], &[_]) = match block["type"].as_str() {
                Some("text") => (&["/text"], &["/text"]),
                Some("image" | "audio") => (&["/data"], &[]),
                _ => (
                    &["/resource/text", "/resource/blob"],
                    &["/resource/text", "/resource/uri", "/uri", "/name", "/title", "/description"],
                ),
            };
            let text = |pointer: &&str| block.pointer(pointer)?.as_str();
            let size = counted.iter().filter_map(text).map(str::len).sum::<usize>();
            let free = if counted == ["/data"] { free_media.min(size as u64) } else { 0 };
            free_media -= free;
            bytes += size - free as usize;
            words.extend(read.iter().filter_map(text));
        }
        note(bytes as u64 > policy.budget.max_result_bytes, Rule::ResultBudget, Policy);
        note(words.iter().any(|text| holds_credential(text, policy)), Rule::SensitiveData, Policy);
    }
    broken
}

/// What a sampling `result` breaks, as the answer to a request under `mode`.
pub fn reply(result: &Value, mode: Mode, revision: Option<Revision>) -> Broken {
    if !result.is_object() {
        return [(Rule::MalformedMessage, Must)].into();
    }
    let mut broken = history(std::slice::from_ref(result), revision);
    let mut note = |holds: bool, rule, level| holds && broken.insert((rule, level));
    let (used, stop) = (holds(result, "tool_use"), &result["stopReason"]);
    let finished = !stop.as_str().is_some_and(stop::is_broken_off);

    note(!schema::result(result, revision), Rule::MalformedMessage, Must);
    note(result["role"] == "user" && !used, Rule::WrongRole, Policy);
    note(mode == Mode::None && used, Rule::ToolUseUnderNone, Must);
    note(mode == Mode::Required && !used && finished, Rule::TextUnderRequired, Must);
    note(
        stop.as_str().and_then(stop::meaning) == Some("toolUse") && !used,
        Rule::ToolStopWithoutUse,
        Policy,
    );
    broken
}

/// What each message breaks, given those before it.
fn history(messages: &[Value], revision: Option<Revision>) -> Broken {
    let mut broken = Broken::new();
    let mut note = |holds: bool, rule, level| holds && broken.insert((rule, level));
    for (at, message) in messages.iter().enumerate() {
        let last_use =
            |id: &str| messages[..at].iter().rposition(|earlier| uses(earlier).contains(&id));
        let (has_uses, has_results) = (holds(message, "tool_use"), holds(message, "tool_result"));
        let wrong_role = match message["role"].as_str() {
            Some("user") => has_uses,
            Some("assistant") => has_results,
            other => other.is_some(),
        };
        let needs_tools = has_uses || has_results || message["content"].is_array();
        let has_others = blocks(message).iter().any(|block| block["type"] != "tool_result");
        note(needs_tools && is_old(revision), Rule::ProtocolVersion, Must);
        note(wrong_role, Rule::WrongRole, Must);
        note(has_results && has_others, Rule::MixedToolResult, Must);
        for id in uses(message) {
            note(count(&uses(message), id) > 1, Rule::DuplicateToolUseId, Policy);
            note(id.is_empty(), Rule::EmptyToolUseId, Policy);
            note(last_use(id).is_some(), Rule::ReusedToolUseId, Policy);
        }
        for id in results(message) {
            let too_many = |asked: usize| {
                let answers: usize =
                    messages[asked + 1..=at].iter().map(|later| count(&results(later), id)).sum();
                answers > count(&uses(&messages[asked]), id)
            };
            note(last_use(id).is_none(), Rule::UnexpectedToolResult, Must);
            note(last_use(id).is_some_and(too_many), Rule::DuplicateToolResult, Policy);
        }
    }
    broken
}

fn is_old(revision: Option<Revision>) -> bool {
    revision.is_some_and(|revision| revision < Revision::V2025_11_25)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A message's content, whether it is one block or an array.
pub(crate) fn blocks(message: &Value) -> &[Value] {
    match message.get("content") {
        Some(Value::Array(blocks)) => blocks,
        other => other.map_or(&[], std::slice::from_ref),
    }
}

fn holds(message: &Value, kind: &str) -> bool {
    blocks(message).iter().any(|block| block["type"] == kind)
}

fn uses(message: &Value) -> Vec<&str> {
    let uses = blocks(message).iter().filter(|block| block["type"] == "tool_use");
    uses.filter_map(|block| block["id"].as_str()).collect()
}

fn results(message: &Value) -> Vec<&str> {
    let results = blocks(message).iter().filter(|block| block["type"] == "tool_result");
    results.filter_map(|block| block["toolUseId"].as_str()).collect()
}

fn count(ids: &[&str], id: &str) -> usize {
    ids.iter().filter(|other| **other == id).count()
}

/// Every string in `value`, keys included.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => {
            map.keys().map(String::as_str).chain(map.values().flat_map(strings)).collect()
        }
        _ => list(value).iter().flat_map(strings).chain(value.as_str()).collect(),
    }
}
