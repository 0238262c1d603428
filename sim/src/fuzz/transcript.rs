//! Holds admission to the reference model, incremental admission to whole, and the gate to both.
//!
//! An input is a JSON object with any of these fields:
//!
//! | Field | Meaning |
//! |---|---|
//! | `params`, `result` | A sampling request, and its reply |
//! | `protocolVersion`, `capabilities` | What is known of the client |
//! | `strict` | Whether a small policy and small client limits apply |
//! | `cut` | How many messages an earlier request has shown, and where trimming is tried |

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use samploop::{
    Mode, Policy, Task,
    admit::{self, Context, Finding, History, Level, Rule},
    gate::{Approved, Decision, Gate, Limits, Model},
    protocol::{Capabilities, Document, Json, Peer, Revision, RpcError},
};
use serde_json::Value;

use super::{
    Verdict, Violation,
    mutate::span,
    reference::{self, Broken},
    violation::ensure,
    wording,
};

/// Its ceilings and its pattern lie among the values that mutations use.
pub(super) static STRICT: LazyLock<Policy> = LazyLock::new(|| {
    let file = "sensitive.patterns = ['secret-1']
        [budget]
        max_tokens_per_request = 100
        max_total_tokens = 700
        max_result_bytes = 32
        max_media_bytes = 4
        max_requests = 3
        max_tool_calls = 3
        max_calls_per_tool = 2";
    Policy::from_toml(file).unwrap_or_default()
});

pub(super) fn check(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    let Ok(document) = Document::parse(text) else { return Ok(()) };
    let keys = ["params", "result", "protocolVersion", "capabilities", "strict", "cut"];
    let [params, result, version, capabilities, strict, cut] = document.root().fields(keys);
    let context = Context {
        revision: version.as_str().and_then(|name| Revision::parse(&name)),
        capabilities: capabilities.exists().then(|| Capabilities::read(capabilities)),
        policy: strict.is_true().then(|| &*STRICT),
    };
    let (asked, answered) = (params.to_value(), result.to_value());
    let mode = match asked["toolChoice"]["mode"].as_str() {
        Some("none") => Mode::None,
        Some("required") => Mode::Required,
        _ => Mode::Auto,
    };

    let peer = context.revision.zip(context.capabilities);
    let peer = peer.map(|(revision, capabilities)| Peer { revision, capabilities });
    let told = peer.map_or(context, |peer| Context { policy: context.policy, ..peer.into() });
    let (findings, of_request) =
        (admit::request(params, &told), reference::request(&asked, &context));
    agrees(params, &findings, &of_request)?;
    wording::check(params, &findings, context.revision)?;
    seeds_a_run(params.get("messages"), cut.as_i64().unwrap_or(0) as usize)?;
    let of_reply = reference::reply(&answered, mode, context.revision);
    agrees(result, &admit::reply(result, Mode::of(params), context.revision), &of_reply)?;
    if let Some(cut) = cut.as_i64().and_then(|cut| cut.try_into().ok()) {
        in_two_steps(text, params, cut, &context, &findings)?;
    }

    let Some(Peer { revision, capabilities }) = peer else {
        return Ok(());
    };
    let mut limits = Limits::default();
    ensure!(reference::defaults::are_default(&limits), "gate-defaults", "they are {limits:?}");
    limits.capabilities = capabilities;
    if strict.is_true() {
        (limits.allowed_tools, limits.max_tokens, limits.max_rounds) =
            (Some(vec!["sum".into()]), 100, 2);
    }
    limits.models =
        [("small", 0.9, 0.5, 0.1), ("small-fast", 0.4, 1.0, 0.2), ("large", 0.1, 0.3, 0.8)]
            .map(|(name, cheapness, speed, intelligence)| Model {
                cheapness,
                speed,
                intelligence,
                ..Model::named(name)
            })
            .into();
    let expected = reference::gate(&asked, &of_request, &limits);
    let proposal = Gate::new("server", limits.clone()).admit(params, revision, 0);
    let approved = proposal.and_then(|proposal| proposal.decide(Decision::Approve));
    same_verdict("request", approved.as_ref().err(), expected.as_ref().err().copied())?;
    let blocker = of_request.iter().find(|(_, level)| *level == Level::Must);
    if let Some(((rule, _), refusal)) = blocker.zip(approved.as_ref().err()) {
        ensure!(refusal.message.contains(rule.code()), "misworded": rule, "the gate says: {refusal}");
    }
    as_an_edit([params, result], revision, &limits, approved.as_ref().ok().map(Approved::params))?;
    let (Ok(approved), Ok(expected)) = (approved, expected) else { return Ok(()) };
    let (sampled, shown) = (approved.params(), approved.request());
    let tokens = (asked["maxTokens"].as_f64().unwrap_or(0.0) as u64).min(limits.max_tokens);
    let described =
        (shown.server(), shown.params(), shown.mode(), shown.max_tokens(), shown.model());
    let truth = ("server", sampled, mode, tokens, reference::model(&asked, &limits.models));
    ensure!(
        described == truth,
        "gate-shows",
        "the approver sees {described:?}\ninstead of {truth:?}"
    );
    let faithful = match &expected {
        Some(expected) => {
            serde_json::from_str(sampled).is_ok_and(|sampled: Value| sampled == *expected)
        }
        None => sampled == params.raw(),
    };
    ensure!(
        faithful,
        "gate-rewrite",
        "the gate would sample {sampled}\ninstead of {}",
        expected.unwrap_or(asked)
    );
    let expected = reference::review(&answered, &of_reply, shown.limits());
    same_verdict("reply", approved.review(result).as_ref().err(), expected.err())?;
    // A reviewer's edit is held to the same rules as the model's own reply.
    let released = approved.release("{}".into(), Decision::Edit(result.raw().into()));
    same_verdict("edited reply", released.as_ref().err(), expected.err())?;
    ensure!(released.iter().all(|sent| sent == result.raw()), "gate-edit", "{released:?} is sent");
    Ok(())
}

/// Exactly the histories that are admitted may start a run, whole or trimmed.
fn seeds_a_run(messages: Json<'_>, cut: usize) -> Verdict {
    let params = serde_json::json!({ "maxTokens": 1, "messages": messages.to_value() });
    let context = Context { revision: Some(Revision::V2025_11_25), ..Context::default() };
    let (broken, task) =
        (reference::request(&params, &context), Task::new("go").with_history(messages.raw()));
    let is_deep =
        messages.exists() && !crate::judge::reference::provider::nests_within(messages.raw(), 100);
    ensure!(
        task.is_ok() == broken.is_empty() || is_deep,
        "history-verdict",
        "it breaks {broken:?}, yet {task:?}"
    );
    task.map_or(Ok(()), |task| super::trimming::check(&task, messages, cut))
}

/// As a user's edit of another request, `params` fare as they do alone. The `result` is held to
/// that request's mode, and may not use a tool that the edit took away.
fn as_an_edit(
    [params, result]: [Json<'_>; 2],
    revision: Revision,
    limits: &Limits,
    alone: Option<&str>,
) -> Verdict {
    let original =
        r#"{"maxTokens":1,"messages":[],"tools":[{"name":"sum","inputSchema":{"type":"object"}}]}"#;
    let Ok(original) = Document::parse(original) else { return Ok(()) };
    let mut gate = Gate::new("server", limits.clone());
    let Ok(proposal) = gate.admit(original.root(), revision, 0) else { return Ok(()) };
    let edited = proposal.decide(Decision::Edit(params.raw().into()));
    let sampled = edited.as_ref().ok().map(Approved::params);
    ensure!(sampled == alone, "gate-edit", "{edited:?}\ninstead of {alone:?}");
    let Ok(edited) = edited else { return Ok(()) };

    let (asked, answered) = (params.to_value(), result.to_value());
    let is_sum = |tool: &Value| tool["name"] == "sum";
    let kept = asked["toolChoice"]["mode"] != "none"
        && asked["tools"].as_array().is_some_and(|tools| tools.iter().any(is_sum));
    let used = reference::blocks(&answered).iter().any(|it| it["type"] == "tool_use" && is_sum(it));
    let broken = reference::reply(&answered, Mode::Auto, Some(revision));
    let expected = reference::review(&answered, &broken, limits).err();
    let expected = expected.or((used && !kept).then_some(RpcError::DENIED));
    same_verdict("reply to an edit", edited.review(result).as_ref().err(), expected)
}

/// Whether `findings` about `message` are in order, and name exactly the `expected` rules and levels.
pub fn agrees(message: Json<'_>, findings: &[Finding], expected: &Broken) -> Verdict {
    ensure!(
        findings.is_sorted_by_key(|finding| finding.rule),
        "findings-out-of-order",
        "{findings:?}"
    );
    for Finding { rule, level, offset, message: cause } in findings {
        let alike = findings.iter().filter(|other| (other.rule, other.level) == (*rule, *level));
        ensure!(alike.count() <= 100, "findings-unbounded": rule, "there are {}", findings.len());
        let unseen = || *rule == Rule::SensitiveData && may_be_credential(message, *offset);
        ensure!(
            expected.contains(&(*rule, *level)) || unseen(),
            "false-alarm": rule,
            "admit reports {rule} ({level}) at {:?}, and the reference model does not: {cause}",
            message.pointer_to(*offset)
        );
        ensure!(!message.exists() || span(message).contains(offset), "finding-misplaced": rule, "byte {offset} is outside the message");
    }
    for &(rule, level) in expected {
        let found = findings.iter().any(|finding| (finding.rule, finding.level) == (rule, level));
        ensure!(found, "false-pass": rule, "the reference model finds {rule} ({level}), and admit does not");
    }
    Ok(())
}

/// Admits the first `cut` messages as a request of their own, and then the rest: with the earlier
/// messages if `cut` is odd, and else without. Together they must find what admitting the `whole` does.
pub fn in_two_steps(
    text: &str,
    params: Json<'_>,
    cut: usize,
    context: &Context<'_>,
    whole: &[Finding],
) -> Verdict {
    let messages = params.get("messages");
    let mut rest = messages.items().skip(cut.saturating_sub(1));
    // Past 100 findings, each step stops listing them on its own.
    let (Some(last), Some(next), 1.., ..100) = (rest.next(), rest.next(), cut, whole.len()) else {
        return Ok(());
    };
    let step = |params: Json<'_>, history: &mut History, known| {
        admit::continuation(params, context, history, known)
    };
    // Blanks keep every offset as it is in the whole.
    let without = |gap: Range<usize>, history: &mut History| {
        let blanked = [
            &" ".repeat(params.offset()),
            &text[params.offset()..gap.start],
            &" ".repeat(gap.len()),
            &text[gap.end..span(params).end],
        ]
        .concat();
        let document = Document::parse(&blanked)
            .map_err(|error| crate::fuzz::broken("wrong-span", "", error))?;
        Ok::<_, Violation>(step(document.root(), history, 0))
    };
    // A request that ends on uses lacks their results, whatever comes later.
    let key = |finding: &Finding| {
        let ends_open =
            finding.rule == Rule::MissingToolResult && span(last).contains(&finding.offset);
        (!ends_open).then_some((finding.rule, finding.level, finding.offset))
    };

    let mut history = History::default();
    let first = without(span(last).end..span(messages).end - 1, &mut history)?;
    let second = match cut % 2 {
        0 => without(messages.offset() + 1..next.offset(), &mut history)?,
        _ => step(params, &mut history, cut),
    };
    let stepwise: BTreeSet<_> = first.iter().chain(&second).filter_map(key).collect();
    let whole = whole.iter().filter_map(key).collect();
    match stepwise.symmetric_difference(&whole).next() {
        None => Ok(()),
        Some(odd @ (rule, _, offset)) => {
            let finder = if whole.contains(odd) { "as a whole" } else { "in two steps" };
            let explanation = format!(
                "{rule} at {:?} is found only when admitting {finder}",
                params.pointer_to(*offset)
            );
            Err(crate::fuzz::broken("incremental-differs", rule, explanation))
        }
    }
}

fn same_verdict(what: &str, refusal: Option<&RpcError>, expected: Option<i32>) -> Verdict {
    let agree = refusal.map(|error| error.code) == expected;
    ensure!(agree, "gate-verdict": what, "the gate's refusal of the {what} is {refusal:?}; its code should be {expected:?}");
    Ok(())
}

pub(super) fn is_shadowed(value: Json<'_>, offset: usize) -> bool {
    let is_repeated = |key: Json<'_>, member: Json<'_>| {
        value.get(&key.as_str().unwrap_or_default()).offset() != member.offset()
    };
    let in_member = |(key, member): (Json<'_>, Json<'_>)| {
        (key.offset()..span(member).end).contains(&offset)
            && (is_repeated(key, member) || is_shadowed(member, offset))
    };
    value.members().any(in_member) || value.items().any(|item| is_shadowed(item, offset))
}

/// Whether the string at `offset` may be a credential that the reference model cannot know.
pub(super) fn may_be_credential(message: Json<'_>, offset: usize) -> bool {
    // One under a repeated key is on the wire, though no `Value` holds it.
    if is_shadowed(message, offset) {
        return true;
    }
    let pointer = message.pointer_to(offset);
    let text = message.to_value().pointer(&pointer).and_then(Value::as_str).map(str::to_owned);
    // There, the name of its field can make any text a secret.
    pointer.contains("/structuredContent") || text.is_some_and(|it| !reference::is_harmless(&it))
}
