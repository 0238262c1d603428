//! A sampling result, from the provider and then back to it in the next request.

use std::collections::BTreeSet;

use samploop::{
    admit::{self, Level, Rule},
    machine::Usage,
    protocol::{Document, Json, Kind, Mode, WriteJson},
    provider::{Api, Error},
};
use serde_json::Value;

use super::{Adapter, Fault, Judged, Pass, outline, parse, request::receive};
use crate::judge::reference::stop;

const QUESTION: &str = r#"{"messages":[{"role":"user","content":{"type":"text","text":"Go."}}"#;

pub(super) fn trip(adapter: &dyn Adapter, result: Json<'_>) -> Judged<Pass> {
    let refused = |why| (Fault::Refused, why);
    let names: BTreeSet<_> = uses(result).filter_map(|call| call.get("name").as_str()).collect();
    let names: Vec<_> = names.iter().map(|name| &**name).collect();
    let params = question(&names);
    let incoming = receive(adapter, &adapter.request(&params).map_err(refused)?)?;
    let said = with_offered_names(result, &names, parse(&incoming.params)?.root())?;
    let response = match incoming.respond(parse(&said)?.root(), Usage::default()) {
        Ok(response) => response,
        Err(Error::Unsupported { .. }) => return Ok(Pass::Unsupported),
        Err(_) => return Ok(Pass::Skipped),
    };

    let back = adapter.result(&params, &response);
    if let Some(flaw) = flaw(result) {
        let admitted = |back: Json<'_>| admit::reply(back, Mode::Auto, None).is_empty();
        return match back {
            Ok(back) if parse(&back).is_ok_and(|back| admitted(back.root())) => {
                Err((Fault::Laundered, format!("{flaw} is gone from {back}")))
            }
            _ => Ok(Pass::Rejected),
        };
    }
    if uses(result).any(|call| call.get("input").kind() == Kind::String) {
        return Ok(Pass::Skipped);
    }
    let (api, has_uses) = (adapter.api(), !names.is_empty());
    let stop = stop_reason(api, result, has_uses);
    let back = match back {
        Err(_) if has_uses && matches!(stop::meaning(&stop), Some("refusal" | "failed")) => {
            return Ok(Pass::Rejected);
        }
        back => back.map_err(refused)?,
    };
    let document = parse(&back)?;
    let came = document.root();
    let mut findings = admit::reply(came, Mode::Auto, None).into_iter();
    if let Some(it) = findings.find(|it| it.level == Level::Must || has_uses) {
        return Err((Fault::Invalid, format!("{} in {back}", it.message)));
    }
    outline::compare(&outline::message(result), &outline::message(came), None)?;
    if stop_reason(api, came, has_uses) != stop {
        return Err((Fault::Changed, format!("the stop reason {stop} is gone from {back}")));
    }

    if has_uses {
        let next = adapter.request(&follow_up(&params, came)).map_err(refused)?;
        receive(adapter, &next)?;
        let (response, next) = (parse(&response)?.root().to_value(), parse(&next)?);
        let next = next.root().to_value();
        if let Some(lost) = reasoning(&response).find(|wanted| !holds(&next, wanted)) {
            return Err((Fault::ReasoningLost, format!("{lost} is not in the next request")));
        }
    }
    Ok(Pass::Intact)
}

/// A first request that offers the tools `names`.
pub(super) fn question(names: &[&str]) -> String {
    let mut params = String::from(QUESTION);
    params.raw(r#"],"maxTokens":100,"tools":"#).array(names, |out, name| {
        out.raw(r#"{"name":"#).string(name).raw(r#","inputSchema":{"type":"object"}}"#)
    });
    params + "}"
}

/// The request after `question`, with `result` and an answer to each of its uses.
fn follow_up(question: &str, result: Json<'_>) -> String {
    let mut params = String::from(QUESTION);
    params.raw(r#",{"role":"assistant","content":"#).json(result.get("content"));
    params.raw(r#"},{"role":"user","content":"#).array(uses(result), |out, call| {
        out.raw(r#"{"type":"tool_result","toolUseId":"#).json(call.get("id"));
        out.raw(r#","content":[{"type":"text","text":"Done."}]}"#)
    });
    params + "}" + &question[QUESTION.len()..]
}

fn uses(result: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    result.get("content").one_or_many().filter(|block| block.get("type").is("tool_use"))
}

/// A model knows a tool only by the name that the adapter gave it.
fn with_offered_names(result: Json<'_>, names: &[&str], offer: Json<'_>) -> Judged<String> {
    let offered: Vec<_> = offer.get("tools").items().map(|tool| tool.get("name")).collect();
    let (raw, mut said, mut from) = (result.raw(), String::new(), 0);
    for name in uses(result).map(|call| call.get("name")) {
        let Some(index) = name.as_str().and_then(|name| names.binary_search(&&*name).ok()) else {
            continue;
        };
        let given = offered.get(index).ok_or((Fault::Changed, "a tool is not offered".into()))?;
        let start = name.offset() - result.offset();
        said.raw(&raw[from..start]).raw(given.raw());
        from = start + name.raw().len();
    }
    Ok(said + &raw[from..])
}

/// What makes a reply one that no adapter may repair. Missing ids and arguments may be filled in.
fn flaw(result: Json<'_>) -> Option<&'static str> {
    let mut ids = uses(result).filter_map(|call| call.get("id").as_str());
    let mut seen = BTreeSet::new();
    let mut arguments = uses(result).filter_map(|call| call.get("input").as_str());
    let is_object =
        |text: &str| Document::parse(text).is_ok_and(|it| it.root().kind() == Kind::Object);
    if ids.any(|id| !id.is_empty() && !seen.insert(id)) {
        Some(Rule::DuplicateToolUseId.code())
    } else if arguments.any(|text| !matches!(text.trim(), "" | "null") && !is_object(&text)) {
        Some("a call's unreadable arguments")
    } else {
        let lost = result.get("stopReason").is("toolUse") && uses(result).next().is_none();
        lost.then(|| Rule::ToolStopWithoutUse.code())
    }
}

/// One word for all those that mean the same in `api`.
fn stop_reason(api: Api, result: Json<'_>, has_uses: bool) -> String {
    let finished = if has_uses { "toolUse" } else { "endTurn" };
    let word = result.get("stopReason").as_str().unwrap_or("endTurn".into());
    match stop::meaning(&word) {
        Some("stopSequence") if api == Api::Anthropic => "stopSequence",
        Some("endTurn" | "stopSequence") => finished,
        None | Some("failed") => &word,
        Some(meaning) => meaning,
    }
    .into()
}

/// What a response holds that has to be sent back.
fn reasoning(response: &Value) -> impl Iterator<Item = &Value> {
    let message = &response["choices"][0]["message"];
    let blocks = response["content"].as_array().into_iter().flatten();
    let calls = message["tool_calls"].as_array().into_iter().flatten();
    // Reasoning goes back with the id of the item that follows it.
    let items = response["output"].as_array().map_or(&[][..], Vec::as_slice);
    let ids: BTreeSet<_> = items.iter().filter_map(|item| item["id"].as_str()).collect();
    let can_go_back = ids.len() == items.len();
    let items = items.windows(2).filter(move |pair| can_go_back && pair[0]["type"] == "reasoning");
    blocks
        .filter(|block| block["type"] == "thinking" || block["type"] == "redacted_thinking")
        .chain(["reasoning_content", "reasoning", "reasoning_details"].map(|key| &message[key]))
        .chain(calls.map(|call| &call["extra_content"]))
        .chain(items.flat_map(|pair| [&pair[0], &pair[1]["id"]]))
        .filter(|value| !value.is_null())
}

fn holds(value: &Value, wanted: &Value) -> bool {
    value == wanted
        || match value {
            Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
            Value::Object(fields) => fields.values().any(|field| holds(field, wanted)),
            _ => false,
        }
}
