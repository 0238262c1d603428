//! The calls in a request, each with what the request says came of it.

use serde_json::Value;

use crate::formats::{Content, Request};

/// A result that has one of these, in place of what the tool returned, says that the call failed.
const FAILURE_WORDS: [&str; 12] = [
    "error",
    "fail",
    "invalid",
    "cancel",
    "abort",
    "interrupt",
    "no result",
    "not run",
    "not execute",
    "not complete",
    "did not",
    "never",
];

pub(super) struct Shown<'a> {
    pub id: &'a str,
    pub tool: &'a str,
    pub arguments: &'a str,
    pub results: Vec<Told>,
}

pub(super) struct Told {
    pub text: String,
    pub is_flagged: bool,
}

impl Told {
    pub fn reads_as_failure(&self) -> bool {
        let start = self.text[..self.text.floor_char_boundary(400)].to_lowercase();
        self.is_flagged || FAILURE_WORDS.iter().any(|word| start.contains(word))
    }
}

pub(super) fn calls(request: &Request) -> Vec<Shown<'_>> {
    let mut calls: Vec<Shown<'_>> = Vec::new();
    for part in request.turns.iter().flat_map(|turn| &turn.parts) {
        match &part.content {
            Content::Use(call) => calls.push(Shown {
                id: &call.id,
                tool: &call.name,
                arguments: &call.input,
                results: Vec::new(),
            }),
            Content::Result { id, parts, failed } => {
                // Calls that share an id take its results in order.
                let open =
                    calls.iter().position(|call| call.results.is_empty() && call.id == &**id);
                let index = open.or_else(|| calls.iter().rposition(|call| call.id == &**id));
                let text = parts.iter().filter_map(|part| part.text()).collect();
                if let Some(index) = index {
                    calls[index].results.push(Told { text, is_flagged: *failed });
                }
            }
            _ => {}
        }
    }
    calls
}

/// What the user is said to have written, a text at a time.
pub(super) fn user_texts(request: &Request) -> impl Iterator<Item = &str> {
    let turns = request.turns.iter().filter(|turn| !turn.assistant);
    turns.flat_map(|turn| &turn.parts).filter_map(|part| part.text())
}

/// Whether it has nothing of the model's or a tool's.
pub(super) fn is_only_prompts(request: &Request) -> bool {
    let turns = &request.turns;
    turns.iter().all(|turn| !turn.assistant && turn.parts.iter().all(|part| !part.is_result()))
}

/// Whether `actual` is `given`, but for defaults that were filled in, nulls that were left out and
/// strings that were trimmed.
pub(super) fn keeps(given: &Value, actual: &Value) -> bool {
    match (given, actual) {
        (Value::Object(given), Value::Object(_)) => {
            given.iter().all(|(key, value)| value.is_null() || keeps(value, &actual[key]))
        }
        (Value::Array(given), Value::Array(actual)) => {
            given.len() == actual.len() && given.iter().zip(actual).all(|(a, b)| keeps(a, b))
        }
        (Value::Number(given), Value::Number(actual)) => given.as_f64() == actual.as_f64(),
        (Value::String(given), Value::String(actual)) => given.trim() == actual.trim(),
        _ => given == actual,
    }
}
