//! Gives the same bytes to everything that reads a file or a wire.

use std::io::Read;

use samploop::protocol::{Document, Json, Kind, WriteJson};
use serde_json::Value;

use super::{Verdict, config, mutate::span, transcript::STRICT, violation::ensure};
use crate::logs::{self, Event, Excerpt, Judged};

pub(super) fn check(bytes: &[u8]) -> Verdict {
    log(bytes)?;
    readers(bytes)
}

/// The library's part alone, without the harness's readers of logs.
pub(super) fn readers(bytes: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(bytes) else { return Ok(()) };
    json(text)?;
    config::policy(text)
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
    let is_same = serde_json::to_string(text).is_ok_and(|theirs| theirs == quoted);
    ensure!(is_same, "string-altered", "the text is written as {quoted}");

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
    ensure!(root.to_value() == value, "json-content", "as a Value, it is {}", root.to_value());
    same_content(text, root, &value)?;
    points(root, &value)?;
    // Near the limit on depth, a declaration has no room for the request around it.
    let tools = value["tools"]
        .as_array()
        .filter(|_| crate::judge::reference::provider::nests_within(text, 100));
    tools.map_or(Ok(()), |tools| config::catalog(tools))
}

/// The way to the innermost of the last values, which no twin of its key can hide.
fn points(root: Json<'_>, value: &Value) -> Verdict {
    let mut inner = root;
    while let Some(last) = inner.items().chain(inner.members().map(|(_, member)| member)).last() {
        inner = last;
    }
    for offset in [inner.offset(), span(inner).end - 1] {
        let pointer = root.pointer_to(offset);
        let is_right = value.pointer(&pointer) == Some(&inner.to_value());
        ensure!(is_right, "json-pointer", "{inner:?} is said to be at {pointer:?}");
    }
    Ok(())
}

/// Whether every accessor of `json`, a value within `text`, tells what `value` does.
pub fn same_content(text: &str, json: Json<'_>, value: &Value) -> Verdict {
    let same = match value {
        Value::Null => json.kind() == Kind::Null,
        Value::Bool(truth) => json.kind() == Kind::Bool && json.is_true() == *truth,
        Value::Number(number) => {
            let float = json.raw().parse().ok().filter(|it: &f64| it.fract() == 0.0);
            let whole = json.as_i64() == number.as_i64().or(float.map(|it| it as i64));
            json.kind() == Kind::Number && json.to_value() == *value && whole
        }
        Value::String(string) => {
            let near = [json.raw().trim_matches('"'), &format!("{string}\0")]
                .map(|near| json.is(near) == (near == string));
            json.kind() == Kind::String && json.is(string) && near == [true; 2]
        }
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
