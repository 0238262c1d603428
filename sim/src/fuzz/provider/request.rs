//! An agent's request, against the reference model.

use samploop::{
    admit::{Context, Level, Rule},
    protocol::{Document, Json},
    provider::{Api, Incoming},
};
use serde_json::{Value, json};

use crate::fuzz::{
    Verdict, broken,
    reference::{self, Broken},
    violation::ensure,
    wording,
};

pub(super) fn read(api: Api, body: Json<'_>, sent: &Value) -> Verdict {
    let incoming = Incoming::read(api, body);
    let findings = &incoming.findings;
    let read = Document::parse(&incoming.params).map_err(|error| broken("not-json", api, error))?;
    let is_sorted = findings.is_sorted_by_key(|finding| finding.rule);
    ensure!(is_sorted, "findings-out-of-order", "{findings:?}");
    if api == Api::OpenAi || api == Api::Responses {
        recognised(body, sent)?;
    }
    // Only the format's own findings point at the very value.
    let own =
        findings.iter().filter(|it| it.rule == Rule::MalformedMessage && !it.message.contains(';'));
    wording::check(body, &own.cloned().collect::<Vec<_>>(), None)?;
    let params = reference::provider::params(api, sent)
        .filter(|_| reference::provider::nests_within(body.raw(), 122));
    let Some(params) = params else {
        let refused = findings.iter().any(|finding| finding.level == Level::Must);
        ensure!(refused, "false-pass": api, "the reference model refuses this request");
        return Ok(());
    };
    let same = read.root().to_value() == params;
    ensure!(same, "misread": api, "it is read as {}\ninstead of {params}", incoming.params);

    let found: Broken = findings.iter().map(|finding| (finding.rule, finding.level)).collect();
    let mut expected = balance(api, &params["messages"]);
    if reference::provider::is_stored(api, sent) {
        expected.retain(|(rule, _)| *rule != Rule::UnexpectedToolResult);
    }
    ensure!(found == expected, "agent-verdict": api, "{findings:?}\ninstead of {expected:?}");
    for finding in findings {
        let keys: &[_] = match finding.rule {
            Rule::MissingToolResult | Rule::DuplicateToolUseId | Rule::ReusedToolUseId => {
                &["id", "call_id"]
            }
            Rule::UnexpectedToolResult | Rule::DuplicateToolResult => {
                &["tool_use_id", "tool_call_id", "call_id", "id"]
            }
            _ => continue,
        };
        let place = sent.pointer(&body.pointer_to(finding.offset)).unwrap_or_default();
        let placed = keys.iter().any(|key| place[key].is_string());
        ensure!(placed, "finding-misplaced": finding.rule, "it points at {place}");
    }

    let blocks = read.root().get("messages").items().flat_map(|it| it.get("content").items());
    if let Some(call) = blocks.filter(|block| block.get("type").is("tool_use")).last() {
        let place =
            sent.pointer(&body.pointer_to(incoming.origin(call.offset()))).unwrap_or_default();
        let placed = ["id", "call_id"].iter().any(|key| place[key] == call.get("id").to_value());
        ensure!(placed, "finding-misplaced": "origin", "{call:?} is said to come from {place}");
    }

    let serial = sent["parallel_tool_calls"] == false
        || sent["tool_choice"]["disable_parallel_tool_use"] == true;
    let read = (Some(&*incoming.model), incoming.stream, incoming.parallel);
    let asked = (sent["model"].as_str(), sent["stream"] == true, !serial);
    ensure!(read == asked, "misread": api, "model, stream and parallel are {read:?}");

    let model = &incoming.model;
    let hosted = api == Api::OpenAi && !reference::provider::is_by_openai(model);
    let rules = api.for_model(model);
    ensure!(rules == if hosted { Api::Compatible } else { api }, "wrong-format": api, "{model} gets the rules of {rules}");
    Ok(())
}

fn recognised(body: Json<'_>, sent: &Value) -> Verdict {
    let (input, seen) = (&sent["input"], Api::of(body));
    let is_input =
        input.is_string() || input.as_array().is_some_and(|it| it.iter().all(Value::is_object));
    let expected = match sent["model"].as_str().filter(|_| sent.get("maxTokens").is_none()) {
        None => None,
        Some(_) if sent.get("messages").is_some() => reference::provider::plainly_of(sent).or(seen),
        Some(model) => {
            (is_input && reference::provider::is_for_chat(model)).then_some(Api::Responses)
        }
    };
    ensure!(seen == expected, "wrong-format", "it is taken for {seen:?}, not {expected:?}");
    Ok(())
}

/// What admission finds in `messages`, as strictly as this provider takes it.
fn balance(api: Api, messages: &Value) -> Broken {
    let params = json!({ "maxTokens": 1, "messages": messages });
    let broken = reference::request(&params, &Context::default());
    let share_a_result = broken.contains(&(Rule::MissingToolResult, Level::Policy));
    let graded = broken.iter().filter_map(|&(rule, level)| match (api, rule) {
        (Api::Anthropic, Rule::ReusedToolUseId) => Some((rule, Level::Should)),
        (Api::Anthropic, _) | (Api::OpenAi, Rule::DuplicateToolResult) => Some((rule, Level::Must)),
        (Api::OpenAi, Rule::DuplicateToolUseId) if !share_a_result => Some((rule, Level::Must)),
        (_, Rule::ReusedToolUseId) => None,
        _ => Some((rule, level)),
    });
    graded.collect()
}
