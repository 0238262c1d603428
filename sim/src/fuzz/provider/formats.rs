//! Any JSON as a request in each of the five formats, judged alone and by a provider that is played.

use samploop::{
    admit::{Level, Rule},
    protocol::{Document, Json},
};
use serde_json::Value;

use crate::{
    formats::{self, Format, Judged},
    fuzz::{Verdict, violation::ensure},
};

pub(super) fn judge(format: Format, body: Json<'_>) -> Verdict {
    let judged = formats::judge(&format.into(), body);
    let is_json = Document::parse(&judged.params).is_ok();
    ensure!(is_json, "misread": format, "it is read as {}, which is not JSON", judged.params);
    let sent = body.to_value();
    for finding in &judged.findings {
        let is_placed = sent.pointer(&body.pointer_to(finding.offset)).is_some();
        ensure!(is_placed, "finding-misplaced": finding.rule, "{finding:?} points at nothing");
    }
    let is_well_formed = judged.findings.iter().all(|it| is_about_pairs(it.rule));
    let expected = match format {
        Format::Gemini => gemini_balances(list(&sent["contents"])),
        Format::Bedrock => bedrock_balances(list(&sent["messages"])),
        _ => None,
    };
    if let Some(expected) = expected.filter(|_| is_well_formed && sent.is_object()) {
        let findings = &judged.findings;
        ensure!(balances(&judged) == expected, "agent-verdict": format, "balanced: {expected}, yet {findings:?}");
    }
    #[cfg(feature = "cli")]
    play(format, body, &judged)?;
    Ok(())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_about_pairs(rule: Rule) -> bool {
    (Rule::DuplicateToolUseId..=Rule::DuplicateToolResult).contains(&rule)
}

fn balances(judged: &Judged) -> bool {
    let unbalanced =
        [Rule::MissingToolResult, Rule::UnexpectedToolResult, Rule::DuplicateToolResult];
    !judged.findings.iter().any(|it| unbalanced.contains(&it.rule) && it.level == Level::Must)
}

/// Each turn has as many responses as the one before had calls. `None` where that is not all.
fn gemini_balances(contents: &[Value]) -> Option<bool> {
    let mut owed = 0;
    for content in contents {
        let parts = content["parts"].as_array()?;
        let count = |key: &str| parts.iter().filter(|part| !part[key].is_null()).count();
        let (calls, responses) = (count("functionCall"), count("functionResponse"));
        let text = content.to_string();
        let is_plain =
            calls.min(responses) == 0 && !text.contains(r#""id""#) && !text.contains("function_");
        is_plain.then_some(())?;
        match content["role"] == "model" && responses == 0 {
            true => owed += calls,
            false if std::mem::take(&mut owed) != responses => return Some(false),
            false => {}
        }
    }
    (!contents.is_empty()).then_some(owed == 0)
}

/// Each message answers just the uses of the one before. `None` where that is not all.
fn bedrock_balances(messages: &[Value]) -> Option<bool> {
    let ids = |message: &Value, key: &str| {
        let blocks = list(&message["content"]).iter().filter_map(|block| block.get(key));
        let mut ids: Vec<_> = blocks.map(|block| block["toolUseId"].to_string()).collect();
        ids.sort();
        ids
    };
    let blocks = || messages.iter().flat_map(|message| list(&message["content"]));
    let is_plain = |block: &Value| {
        block
            .as_object()
            .is_some_and(|it| it.len() == 1 && it.values().all(|it| it.get("type").is_none()))
    };
    let mut all: Vec<_> = messages.iter().flat_map(|message| ids(message, "toolUse")).collect();
    let count = all.len();
    all.sort();
    all.dedup();
    (count == all.len() && blocks().all(is_plain)).then_some(())?;
    let mut owed = Vec::new();
    for message in messages {
        if std::mem::replace(&mut owed, ids(message, "toolUse")) != ids(message, "toolResult") {
            return Some(false);
        }
    }
    Some(owed.is_empty())
}

/// A provider with nothing stored pairs as the lone judge does, and can always reply.
#[cfg(feature = "cli")]
fn play(format: Format, body: Json<'_>, alone: &Judged) -> Verdict {
    use formats::{Block, Provider, Reply};

    let mut provider = Provider::default();
    let request = provider.receive(&format.into(), body);
    if !alone.stored && body.raw().starts_with('{') {
        let played = request.problems.iter().map(|it| it.rule).filter(|&it| is_about_pairs(it));
        let lone = alone.findings.iter().map(|it| it.rule).filter(|&it| is_about_pairs(it));
        let is_deep = !crate::fuzz::reference::provider::nests_within(body.raw(), 122);
        ensure!(played.eq(lone) || is_deep, "agent-verdict": format, "{:?}\ninstead of {:?}", request.problems, alone.findings);
    }
    let call = Block::Call { id: "a".into(), name: "sum".into(), arguments: "{}".into() };
    let reply = Reply { blocks: vec![Block::Reasoning("Hm.".into()), call], ..Reply::default() };
    let frames = provider.reply(&request, &reply).frames.concat();
    ensure!(memchr::memmem::find(&frames, b"sum").is_some(), "miswritten": format, "the call is not in the response");
    Ok(())
}
