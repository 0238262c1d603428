//! Holds a trimmed history to the longest one that fits, found by trying every cut.

use std::sync::{Arc, LazyLock};

use samploop::{
    Action, Catalog, Class, Loop, Run, Task, Tool,
    admit::Context,
    machine::AuditEvent,
    protocol::{Document, Hex, Json, Peer, Revision},
};
use serde_json::{Value, json};

use super::{Verdict, reference, violation::ensure};

/// Each history is tried at the size of this many of its cuts, and a byte below.
const CUTS_TRIED: usize = 2;

/// How the loop begins when it asks again for a typed answer.
const OBJECTION: &str = "That answer does not fit: ";

/// Its one tool is a commit, so a request's allowlist shows whether the history is trusted.
static LOOP: LazyLock<Arc<Loop>> = LazyLock::new(|| {
    let commit = Tool::new("commit", "", &json!({ "type": "object" }));
    let catalog = commit.and_then(|tool| Catalog::new([tool.class(Class::Commit)]));
    Loop::new(catalog.unwrap_or_default()).with_approval().into()
});

/// `task` has the admitted `messages` as its history. `which` picks the limits to try.
pub(super) fn check(task: &Task, messages: Json<'_>, which: usize) -> Verdict {
    let sizes: Vec<_> =
        messages.items().map(|it| it.raw().replace(['\r', '\n'], "").len() + 1).collect();
    let all: Vec<_> = messages.items().map(Json::to_value).collect();
    let has =
        |index: usize, kind| reference::blocks(&all[index]).iter().any(|it| it["type"] == kind);
    let is_users = |index: usize| all[index]["role"] == "user";
    let objects = |index: usize| {
        all[index]["content"]["text"].as_str().is_some_and(|text| text.starts_with(OBJECTION))
    };
    let responds = |index| has(index, "tool_result") || (is_users(index) && objects(index));
    let is_prompt = |index| is_users(index) && !responds(index);
    // For each place to cut, the prompt that has to stay before it, and the size of what is kept.
    let mut cuts = Vec::new();
    for start in (0..all.len().min(200)).filter(|&start| !responds(start)) {
        let prompt = (0..=start).rfind(|&index| is_prompt(index)).filter(|&index| index < start);
        let size: usize = prompt.into_iter().chain(start..all.len()).map(|it| sizes[it]).sum();
        cuts.push((prompt, start, size));
    }
    let is_trusted = !(0..all.len()).any(|index| has(index, "tool_result"));
    let tried = cuts.iter().rev().cycle().skip(which % cuts.len().max(1)).take(CUTS_TRIED);
    for limit in tried.flat_map(|&(.., size)| [size, size - 1]) {
        let best = cuts.iter().find(|&&(.., size)| size <= limit);
        let Some((kept, may_commit)) = first_request(task.clone().with_history_limit(limit)) else {
            continue;
        };
        let context = Context { revision: Some(Revision::V2025_11_25), ..Context::default() };
        let broken = reference::request(&json!({ "maxTokens": 1, "messages": kept }), &context);
        ensure!(broken.is_empty(), "trim-breaks", "trimmed to {limit} bytes, it breaks {broken:?}");
        ensure!(may_commit == is_trusted, "trim-trust", "trimming to {limit} bytes changes trust");
        let expected: Vec<_> = match best {
            Some(&(_, 0, _)) => all.clone(),
            Some(&(prompt, start, _)) => {
                prompt.into_iter().chain(start..all.len()).map(|it| unbound(&all[it])).collect()
            }
            None if all.len() > 200 => continue,
            None => Vec::new(),
        };
        ensure!(
            kept == expected,
            "trim-differs",
            "{limit} bytes keep {}\ninstead of {}",
            json!(kept),
            json!(expected)
        );
    }
    Ok(())
}

/// The messages before the prompt, and whether the model may commit.
fn first_request(task: Task) -> Option<(Vec<Value>, bool)> {
    let peer = Peer::with_tools(Revision::V2025_11_25);
    let mut run = Run::start(LOOP.clone(), task, peer, Hex([0; 16]), 0);
    let mut may_commit = false;
    loop {
        match run.poll()? {
            Action::Audit(audit) => {
                if let AuditEvent::Requested { allowlist, .. } = audit.event {
                    may_commit = !allowlist.is_empty();
                }
            }
            Action::Sample { params, .. } => {
                let params = Document::parse(&params);
                let messages = params.iter().flat_map(|it| it.root().get("messages").items());
                let mut messages: Vec<_> = messages.map(Json::to_value).collect();
                // A request that is not JSON has no prompt, and must not pass for an empty history.
                if messages.pop().is_none() {
                    messages.push(Value::Null);
                }
                return Some((messages, may_commit));
            }
            _ => {}
        }
    }
}

/// `message` without the thinking that Anthropic binds to the messages before it.
fn unbound(message: &Value) -> Value {
    let mut message = message.clone();
    let blocks = match &mut message["content"] {
        Value::Array(blocks) => &mut blocks[..],
        block => std::slice::from_mut(block),
    };
    for block in blocks.iter_mut().filter(|block| block["type"] == "tool_use") {
        if let Some(Value::Array(thinking)) = block.pointer_mut("/_meta/samploop~1anthropic") {
            thinking.clear();
        }
    }
    message
}
