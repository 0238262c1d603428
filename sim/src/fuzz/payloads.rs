//! What audit events keep of a model's words. Those go back to the client as they are, so a
//! simulated run, in which no credential may be on the wire, cannot have one there.

use std::sync::Arc;

use samploop::{
    Action, Catalog, Event, Loop, Policy, Run, Task, Tool, ToolResult,
    machine::{AuditEvent, Payload},
    protocol::{Document, Hex, Peer, Revision},
};
use serde_json::{Value, json};

use super::{
    Verdict,
    violation::{ensure, unusable},
};
use crate::{actors::tools::secrets::COMMON, judge::safety::no_secret};

/// Under `policy` with payloads, one of the planted credentials is in a reply, a call's input and
/// a tool's internal error. The events keep the words around it, and not the credential.
pub(super) fn check(mut policy: Policy, which: usize) -> Verdict {
    let own_patterns = !policy.redactor.patterns().is_empty();
    policy.audit_payloads = true;
    let words = format!("before {} after", COMMON[which % COMMON.len()].concat());
    for Payload { text, .. } in payloads(policy, &words)? {
        let text = text.unwrap_or_default();
        ensure!(!no_secret::is_in(&text), "payload-leaks", "an audit event holds {text}");
        let kept = own_patterns || text.contains("before ") && text.contains(" after");
        ensure!(kept, "payload-altered", "an audit event holds {text} for {words}");
    }
    Ok(())
}

/// Those of one round in which everything says `words`.
fn payloads(policy: Policy, words: &str) -> Result<Vec<Payload>, super::Violation> {
    let catalog = Tool::new("note", "", &json!({ "type": "object" })).map(|tool| [tool]);
    let catalog = catalog.and_then(Catalog::new).map_err(unusable)?;
    let reply = reply(words).to_string();
    let reply = Document::parse(&reply).map_err(unusable)?;

    let (config, peer) = (Loop::under(policy, catalog), Peer::with_tools(Revision::V2025_11_25));
    let mut run = Run::start(Arc::new(config), Task::new("go"), peer, Hex([0; 16]), 0);
    let mut payloads = Vec::new();
    while let Some(action) = run.poll() {
        match action {
            Action::Sample { request, .. } if payloads.is_empty() => {
                run.handle(0, Event::Reply { request, result: reply.root(), usage: None });
            }
            Action::Execute(call) => {
                let result = ToolResult::Internal(words.into());
                run.handle(0, Event::ToolDone { call: call.key(), result });
            }
            Action::Audit(audit) => payloads.extend(match audit.event {
                AuditEvent::Replied { reply, .. } => reply,
                AuditEvent::Checked { input, .. } => Some(input),
                AuditEvent::Executed { result, .. } => result,
                _ => None,
            }),
            _ => {}
        }
    }
    Ok(payloads)
}

fn reply(words: &str) -> Value {
    let input = json!({ "notes": [words] });
    json!({
        "role": "assistant",
        "model": "m",
        "content": [
            { "type": "text", "text": words },
            { "type": "tool_use", "id": "call_0", "name": "note", "input": input },
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_planted_credential_is_kept_out_of_three_payloads() {
        assert_eq!(payloads(Policy::default(), "words").unwrap().len(), 3);
        for which in 0..COMMON.len() {
            assert_eq!(check(Policy::default(), which), Ok(()));
        }
    }
}
