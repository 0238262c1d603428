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
//! | `gaps` | The milliseconds between some requests to one gate |

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use samploop::{
    Mode, Policy, Task,
    admit::{self, Context, Finding, History, Rule},
    protocol::{Capabilities, Document, Json, Peer, Revision, Stop},
};
use serde_json::Value;

use super::{
    Verdict, Violation, gate,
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
    let context =
        Context { policy: strict.is_true().then(|| &*STRICT), ..known(version, capabilities)? };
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
    let replied = admit::reply(result, Mode::of(params), context.revision);
    agrees(result, &replied, &of_reply)?;
    wording::check(result, &replied, context.revision)?;
    answered["stopReason"].as_str().map_or(Ok(()), means)?;
    if let Some(cut) = cut.as_i64().and_then(|cut| cut.try_into().ok()) {
        in_two_steps(text, params, cut, &context, &findings)?;
    }

    let Some(peer) = peer else { return Ok(()) };
    let request = gate::Message { json: params, value: &asked, broken: &of_request };
    let reply = gate::Message { json: result, value: &answered, broken: &of_reply };
    gate::check(document.root(), peer, request, reply)
}

/// What a client's `version` and `capabilities` say, which the library has to read alike.
fn known(version: Json<'_>, capabilities: Json<'_>) -> Result<Context<'static>, Violation> {
    let (name, declared) = (version.to_value(), capabilities.to_value());
    let has = |pointer| declared.pointer(pointer).is_some_and(Value::is_object);
    let expected = Capabilities {
        sampling: has("/sampling"),
        tools: has("/sampling/tools"),
        context: has("/sampling/context"),
        elicitation: has("/elicitation/form") || has("/elicitation") && !has("/elicitation/url"),
    };
    let names = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];
    let age = names.iter().position(|known| name == *known);
    let meta = serde_json::json!({
        "io.modelcontextprotocol/protocolVersion": name,
        "io.modelcontextprotocol/clientCapabilities": declared,
    });
    let peer = Document::parse(&meta.to_string()).ok().and_then(|it| Peer::from_meta(it.root()));
    let read = peer.map(|it| {
        (it.revision.name(), it.revision.is_stateless(), it.accepts_tools(), it.capabilities)
    });
    let truth = age.map(|age| (names[age], age == 4, age >= 3 && expected.tools, expected));
    ensure!(read == truth, "misread": "peer", "{meta} is read as {peer:?}");
    let (revision, capabilities) =
        (peer.map(|it| it.revision), capabilities.exists().then_some(expected));
    Ok(Context { revision, capabilities, policy: None })
}

fn means(word: &str) -> Verdict {
    let (read, expected) = (Stop::of(word), reference::stop::meaning(word));
    let name = read.map(|stop| format!("{stop:?}").to_lowercase());
    ensure!(name == expected.map(str::to_lowercase), "misread": "stop", "{word:?} is read as {read:?}");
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
