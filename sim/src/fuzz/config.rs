//! What an operator writes: a policy file, and the declarations of tools.

use std::sync::Arc;

use samploop::{
    Action, Catalog, Ending, Event, Loop, Policy, Record, Run, Task, Tool,
    policy::{PolicyError, Schema},
    protocol::{Document, Hex, Peer, Revision},
};
use serde_json::{Value, json};

use super::{Verdict, Violation, events::admitted, payloads, reference, violation::ensure};

/// A file is accepted exactly if it is sound, and then the policy is what it states.
pub(super) fn policy(text: &str) -> Verdict {
    let (read, file) = (Policy::from_toml(text), toml::from_str(text).unwrap_or_default());
    let stated = read.as_ref().ok().map(|policy| {
        json!({
            "name": &*policy.version, "owner": &*policy.owner, "budget": policy.budget,
            "audit_payloads": policy.audit_payloads, "extra_stop_reasons": policy.extra_stop_reasons,
        })
    });
    let expected = expected_policy(&file);
    // The model does not know regular expressions, or what only TOML can write.
    let excused =
        expected.is_none() && !is_plain(&file) || matches!(read, Err(PolicyError::Pattern(_)));
    ensure!(stated == expected || excused, "policy-misread", "{stated:?} instead of {expected:?}");
    let Ok(policy) = read else { return Ok(()) };

    for pattern in file["sensitive"]["patterns"].as_array().into_iter().flatten() {
        let word =
            pattern.as_str().filter(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let missed = word.is_some_and(|word| !word.is_empty() && !policy.redactor.finds(word));
        ensure!(!missed, "policy-misread", "the pattern {pattern} does not find itself");
        let Some(word) = word.filter(|word| !word.is_empty()) else { continue };
        let hidden = [format!("{word} [redacted]"), format!("[redacted] {word}")]
            .into_iter()
            .find(|text| !policy.redactor.finds(text));
        ensure!(hidden.is_none(), "policy-misread", "a mark hides the pattern in {hidden:?}");
    }
    let only_marks = !policy.redactor.finds("[redacted]");
    ensure!(only_marks, "policy-misread", "the loop's own mark counts as a credential");
    let twice = policy.clone().with_toml(text).map(|policy| policy.budget).ok();
    ensure!(
        twice == Some(policy.budget),
        "policy-unstable",
        "read again, {:?} becomes {twice:?}",
        policy.budget
    );
    payloads::check(policy.clone(), text.len())?;
    let budget = policy.budget;
    let config = Loop::new(Catalog::default()).with_policy(policy);
    ensure!(config.policy().budget == budget, "policy-misread", "the loop keeps another policy");
    fits_exactly(config)
}

/// Serde also reads a table from an array of its values.
fn is_plain(file: &Value) -> bool {
    !file["budget"].is_array() && !file["sensitive"].is_array()
}

/// The least that a file may state for the ceiling `name`.
pub(super) fn least_value(name: &str) -> u64 {
    let may_be_zero =
        "max_retries max_tool_calls max_calls_per_tool max_media_bytes max_spend token_price";
    u64::from(!may_be_zero.split(' ').any(|it| it == name))
}

fn expected_policy(file: &Value) -> Option<Value> {
    let mut policy = reference::defaults::policy();
    let strings =
        |value: &Value| value.as_array().is_some_and(|it| it.iter().all(Value::is_string));
    for (key, value) in file.as_object()? {
        match key.as_str() {
            "version" if value == 1 => {}
            "name" | "owner" if value.is_string() => policy[key] = value.clone(),
            "audit_payloads" if value.is_boolean() => policy[key] = value.clone(),
            "extra_stop_reasons" if strings(value) => policy[key] = value.clone(),
            "sensitive"
                if value.as_object()?.iter().all(|it| it.0 == "patterns" && strings(it.1)) => {}
            "budget" => {
                for (name, value) in value.as_object()? {
                    let least = least_value(name);
                    *policy[key].get_mut(name)? = value.as_u64().filter(|&it| it >= least)?.into();
                }
            }
            _ => return None,
        }
    }
    Some(policy)
}

/// Tools as a request lists them, with `nested` for a loop's own and an `input` to try. They make
/// a catalog exactly if they are sound, and then a run offers them.
pub(super) fn catalog(tools: &[Value]) -> Verdict {
    fn nested(tool: &Value) -> Option<Vec<&str>> {
        Some(tool["nested"].as_array()?.iter().filter_map(Value::as_str).collect())
    }
    let names: Vec<_> =
        tools.iter().map(|tool| tool["name"].as_str().unwrap_or_default()).collect();
    tools.iter().try_for_each(|tool| objects(&tool["inputSchema"], &tool["input"]))?;
    let declare = |(tool, name): (&Value, &&str)| match nested(tool) {
        Some(lent) => Tool::nested(name, "", &lent),
        None => Tool::new(name, "", &tool["inputSchema"]),
    };
    let declared: Result<Vec<_>, _> = tools.iter().zip(&names).map(declare).collect();
    let catalog = declared.and_then(Catalog::new);
    let is_sound = |(tool, name): (&Value, &&str)| {
        let schema = &tool["inputSchema"];
        (1..=128).contains(&name.len())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it))
            && names.iter().filter(|&other| other == name).count() == 1
            && match nested(tool) {
                Some(lent) => lent.iter().all(|lent| names.contains(lent)),
                None => schema["type"] == "object" && jsonschema::validator_for(schema).is_ok(),
            }
    };
    let sound = tools.iter().zip(&names).all(is_sound);
    ensure!(catalog.is_ok() == sound, "catalog-verdict", "sound: {sound}, yet {:?}", catalog.err());
    let Ok(catalog) = catalog else { return Ok(()) };
    let (Some(sent), _) = converse(Loop::new(Catalog::default()).with_catalog(catalog))? else {
        return Ok(());
    };
    let offered = sent["tools"].as_array().into_iter().flatten().map(|tool| &tool["name"]);
    ensure!(offered.eq(&names), "catalog-altered", "the loop offers {}", sent["tools"]);
    for (place, tool) in tools.iter().enumerate().filter(|(_, tool)| nested(tool).is_none()) {
        let properties = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
        for (key, accepts) in properties.filter_map(|(key, it)| Some((key, it.as_bool()?))) {
            let shown = &sent["tools"][place]["inputSchema"]["properties"][key];
            let meant = if accepts { json!({}) } else { json!({ "not": {} }) };
            ensure!(*shown == meant, "catalog-altered", "{accepts} is offered as {shown}");
        }
    }
    Ok(())
}

/// An `input` draws an objection exactly if it does not fit, and a wrong type is named by its place.
fn objects(schema: &Value, input: &Value) -> Verdict {
    let (Ok(ours), Ok(plain)) = (Schema::compile(schema), jsonschema::validator_for(schema)) else {
        return Ok(());
    };
    let objection = ours.objection(&input.to_string());
    let sound = match (&objection, plain.validate(input)) {
        (Some(words), Err(error)) if words.contains("is not of type") => {
            words.contains(error.instance_path().as_str())
        }
        (Some(words), Err(_)) => words.contains(' '),
        (objection, verdict) => objection.is_none() && verdict.is_ok(),
    };
    ensure!(sound, "schema-verdict", "{input} draws {objection:?}");
    Ok(())
}

/// Ceilings are inclusive: a run that uses all that it may still gets its answer.
fn fits_exactly(config: Loop) -> Verdict {
    let Some(Record { answer: Some(_), counters: used, .. }) = converse(config.clone())?.1 else {
        return Ok(());
    };
    let mut policy = config.policy().clone();
    let budget = &mut policy.budget;
    (budget.max_requests, budget.max_total_tokens) = (used.requests, used.tokens);
    (budget.max_bytes_in, budget.max_bytes_out) = (used.bytes_in, used.bytes_out);
    budget.max_spend = used.spend;
    let reason = converse(config.with_policy(policy))?.1.map(|record| record.reason);
    ensure!(
        reason == Some(Ending::Answered),
        "refused-without-cause",
        "{used:?} ends in {reason:?}"
    );
    Ok(())
}

/// A run whose model answers at once: its request, which must be within its policy, and its record.
pub(super) fn converse(config: Loop) -> Result<(Option<Value>, Option<Record>), Violation> {
    let (config, peer) = (Arc::new(config), Peer::with_tools(Revision::V2025_11_25));
    let mut run = Run::start(config.clone(), Task::new("go"), peer, Hex([0; 16]), 0);
    let (mut sent, mut record) = (None, None);
    while let Some(action) = run.poll() {
        match action {
            Action::Sample { request, params } => {
                sent = Some(admitted(&params, peer, config.policy())?);
                if let Ok(reply) = Document::parse(
                    r#"{"role":"assistant","model":"m","content":{"type":"text","text":"t"}}"#,
                ) {
                    run.handle(0, Event::Reply { request, result: reply.root(), usage: None });
                }
            }
            Action::Finish(last) => record = Some(*last),
            _ => {}
        }
    }
    Ok((sent, record))
}
