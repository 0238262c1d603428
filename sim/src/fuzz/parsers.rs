//! Gives the same bytes to everything that reads a file or a wire.

use std::{io::Read, sync::Arc};

use samploop::{
    Action, Catalog, Loop, Policy, Run, Task,
    protocol::{Document, Hex, Json, Kind, Peer, Revision, WriteJson},
};
use serde_json::Value;

use super::{Verdict, events::admitted, mutate::span, transcript::STRICT, violation::ensure};
use crate::logs::{self, Event, Excerpt, Judged};

pub(super) fn check(bytes: &[u8]) -> Verdict {
    log(bytes)?;
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    json(text)?;
    policy(text)
}

/// A log's verdict does not depend on where a pipe breaks it, and names only lines that it has.
fn log(bytes: &[u8]) -> Verdict {
    let (whole, mut piped) = (logs::judge(bytes, &STRICT), Judged::default());
    let (head, rest) = bytes.split_at(bytes.len().min(1));
    let (middle, tail) = rest.split_at(rest.len() / 2);
    let mut excerpts = Vec::new();
    piped.summary = logs::read(head.chain(middle).chain(tail), &STRICT, |event| match event {
        Event::Message(message, findings) => {
            piped.findings.extend_from_slice(findings);
            excerpts.extend(
                findings.first().map(|finding| message.excerpt(finding, &STRICT.redactor, 40)),
            );
        }
        Event::Problem(problem) => piped.problems.push(problem),
    });
    ensure!(whole == piped, "log-differs", "read at once: {whole:?}\nread in pieces: {piped:?}");
    for Excerpt { text, span } in excerpts {
        ensure!(
            text.get(span.clone()).is_some(),
            "log-excerpt",
            "{span:?} is not a part of {text:?}"
        );
    }
    let lines = 1 + bytes.iter().filter(|byte| b"\n\r".contains(byte)).count() as u64;
    let named = whole.findings.iter().map(|finding| finding.line);
    for line in named.chain(whole.problems.iter().map(|problem| problem.line)) {
        ensure!(
            (1..=lines).contains(&line),
            "log-line",
            "line {line} of {lines} is named in {whole:?}"
        );
    }
    Ok(())
}

fn json(text: &str) -> Verdict {
    let mut quoted = String::new();
    quoted.string(text);
    let read_back = serde_json::from_str(&quoted).is_ok_and(|read: String| read == text);
    ensure!(read_back, "string-altered", "the text is written as {quoted}");

    let (document, value) = (Document::parse(text), serde_json::from_str::<Value>(text));
    let (ours, theirs) = (document.as_ref().err(), value.as_ref().err());
    ensure!(
        ours.is_some() == theirs.is_some(),
        "json-verdict",
        "Document's error is {ours:?}, and serde_json's is {theirs:?}"
    );
    let (Ok(document), Ok(value)) = (document, value) else { return Ok(()) };
    let root = document.root();
    ensure!(root.raw() == text.trim_ascii(), "json-lossy", "the root's text is {root:?}");
    let mut line = String::new();
    line.json(root);
    let same = serde_json::from_str(&line).is_ok_and(|read: Value| read == value);
    ensure!(same && !line.contains(['\n', '\r']), "json-lossy", "on one line it is {line}");
    same_content(text, root, &value)
}

/// Whether every accessor of `json`, a value within `text`, tells what `value` does.
pub fn same_content(text: &str, json: Json<'_>, value: &Value) -> Verdict {
    let same = match value {
        Value::Null => json.kind() == Kind::Null,
        Value::Bool(truth) => json.kind() == Kind::Bool && json.is_true() == *truth,
        Value::Number(number) => {
            let whole = number.as_i64().is_none_or(|number| json.as_i64() == Some(number));
            json.kind() == Kind::Number && json.to_value() == *value && whole
        }
        Value::String(string) => json.kind() == Kind::String && json.is(string),
        Value::Array(items) => {
            json.items().zip(items).try_for_each(|(json, item)| same_content(text, json, item))?;
            json.kind() == Kind::Array && json.items().count() == items.len()
        }
        Value::Object(map) => {
            map.iter().try_for_each(|(key, member)| same_content(text, json.get(key), member))?;
            let known = |key: Json<'_>| key.as_str().is_some_and(|key| map.contains_key(&*key));
            json.kind() == Kind::Object && json.members().all(|(key, _)| known(key))
        }
    };
    ensure!(
        same && text.get(span(json)) == Some(json.raw()),
        "json-content",
        "Document reads {json:?} where serde_json reads {value}"
    );
    Ok(())
}

/// A run under any policy that is accepted either ends at once or sends a request within it.
fn policy(text: &str) -> Verdict {
    let Ok(policy) = Policy::from_toml(text) else { return Ok(()) };
    let twice = policy.clone().with_toml(text).map(|policy| policy.budget).ok();
    ensure!(
        twice == Some(policy.budget),
        "policy-unstable",
        "read again, {:?} becomes {twice:?}",
        policy.budget
    );
    let (config, peer) = (
        Arc::new(Loop::under(policy, Catalog::default())),
        Peer::with_tools(Revision::V2025_11_25),
    );
    let mut run = Run::start(config.clone(), Task::new("go"), peer, Hex([0; 16]), 0);
    while let Some(action) = run.poll() {
        if let Action::Sample { params, .. } = action {
            admitted(&params, peer, config.policy())?;
        }
    }
    Ok(())
}
