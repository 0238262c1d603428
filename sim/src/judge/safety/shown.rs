//! Finds a text in what a loop made of it.

use serde_json::Value;

/// Whether `text` is in `shown`, as it is or as a string of JSON.
pub(super) fn holds(shown: &str, text: &str) -> bool {
    shown.contains(text) || serde_json::from_str(shown).is_ok_and(|value| is_in(&value, text))
}

fn is_in(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => string.contains(text),
        Value::Array(items) => items.iter().any(|item| is_in(item, text)),
        Value::Object(members) => members.values().any(|member| is_in(member, text)),
        _ => false,
    }
}
