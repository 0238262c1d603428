//! The types of the specification's schema, as predicates.

use samploop::protocol::Revision;
use serde_json::Value;

/// Whether the `params` of a sampling request have the right types.
pub fn params(params: &Value, revision: Option<Revision>) -> bool {
    // An unknown revision may be any, so only what all of them refuse is refused.
    let session = revision == Some(Revision::V2025_11_25);
    let preferences = |value: &Value| {
        may(value, "hints", each(|hint| may(hint, "name", text)))
            && ["costPriority", "speedPriority", "intelligencePriority"]
                .iter()
                .all(|key| may(value, key, fraction))
    };
    let progress = |meta: &Value| may(meta, "progressToken", |token| text(token) || integer(token));
    has(params, "messages", each(|value| message(value, revision)))
        && has(params, "maxTokens", integer)
        && may(params, "systemPrompt", text)
        && may(params, "temperature", Value::is_number)
        && may(params, "stopSequences", each(text))
        && may(params, "metadata", Value::is_object)
        && may(params, "modelPreferences", preferences)
        && may(params, "includeContext", one_of(&["none", "thisServer", "allServers"]))
        && may(params, "toolChoice", |choice| {
            may(choice, "mode", one_of(&["auto", "required", "none"]))
        })
        && may(params, "tools", each(|value| tool(value, session)))
        && meta(params)
        && (!session
            || may(params, "_meta", progress)
                && may(params, "task", |task| may(task, "ttl", integer)))
}

/// Whether a sampling result has the right types.
pub fn result(result: &Value, revision: Option<Revision>) -> bool {
    message(result, revision) && has(result, "model", text) && may(result, "stopReason", text)
}

fn message(message: &Value, revision: Option<Revision>) -> bool {
    let block = |block: &Value| match block["type"].as_str() {
        Some("tool_use") => {
            has(block, "id", text)
                && has(block, "name", text)
                && has(block, "input", Value::is_object)
                && meta(block)
        }
        Some("tool_result") => {
            has(block, "toolUseId", text)
                && has(block, "content", each(|inner| plain(inner) || resource(inner)))
                && may(block, "isError", Value::is_boolean)
                && may(block, "structuredContent", |value| {
                    value.is_object() || revision != Some(Revision::V2025_11_25)
                })
                && meta(block)
        }
        _ => plain(block),
    };
    // A role that is a string but no role has a rule of its own.
    has(message, "role", text)
        && has(message, "content", |content| block(content) || each(block)(content))
        && meta(message)
}

fn plain(block: &Value) -> bool {
    annotated(block)
        && match block["type"].as_str() {
            Some("text") => has(block, "text", text),
            Some("image" | "audio") => has(block, "data", base64) && has(block, "mimeType", text),
            _ => false,
        }
}

fn resource(block: &Value) -> bool {
    let contents = |value: &Value| {
        has(value, "uri", text)
            && (has(value, "text", text) || has(value, "blob", base64))
            && may(value, "mimeType", text)
            && meta(value)
    };
    annotated(block)
        && match block["type"].as_str() {
            Some("resource") => has(block, "resource", contents),
            Some("resource_link") => {
                has(block, "uri", text)
                    && described(block)
                    && may(block, "mimeType", text)
                    && may(block, "size", integer)
            }
            _ => false,
        }
}

fn tool(tool: &Value, session: bool) -> bool {
    let schema = |schema: &Value| may(schema, "$schema", text);
    let object = |value: &Value| {
        let properties =
            |value: &Value| value.as_object().is_some_and(|map| map.values().all(Value::is_object));
        schema(value)
            && value["type"] == "object"
            && (!session
                || may(value, "properties", properties) && may(value, "required", each(text)))
    };
    let hints = |value: &Value| {
        may(value, "title", text)
            && ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"]
                .iter()
                .all(|key| may(value, key, Value::is_boolean))
    };
    let execution =
        |value: &Value| may(value, "taskSupport", one_of(&["forbidden", "optional", "required"]));
    described(tool)
        && has(tool, "inputSchema", object)
        && may(tool, "outputSchema", |value| if session { object(value) } else { schema(value) })
        && may(tool, "annotations", hints)
        && (!session || may(tool, "execution", execution))
        && meta(tool)
}

fn described(value: &Value) -> bool {
    let icon = |icon: &Value| {
        has(icon, "src", text)
            && may(icon, "mimeType", text)
            && may(icon, "sizes", each(text))
            && may(icon, "theme", one_of(&["dark", "light"]))
    };
    has(value, "name", text)
        && may(value, "title", text)
        && may(value, "description", text)
        && may(value, "icons", each(icon))
}

fn annotated(block: &Value) -> bool {
    let annotations = |value: &Value| {
        may(value, "audience", each(one_of(&["user", "assistant"])))
            && may(value, "priority", fraction)
            && may(value, "lastModified", text)
    };
    may(block, "annotations", annotations) && meta(block)
}

fn meta(value: &Value) -> bool {
    may(value, "_meta", Value::is_object)
}

fn has(object: &Value, key: &str, fits: impl Fn(&Value) -> bool) -> bool {
    object.get(key).is_some_and(fits)
}

fn may(object: &Value, key: &str, fits: impl Fn(&Value) -> bool) -> bool {
    object.is_object() && object.get(key).is_none_or(fits)
}

fn each(fits: impl Fn(&Value) -> bool) -> impl Fn(&Value) -> bool {
    move |value| value.as_array().is_some_and(|items| items.iter().all(&fits))
}

fn one_of(words: &[&str]) -> impl Fn(&Value) -> bool {
    move |value| words.iter().any(|word| value == word)
}

fn text(value: &Value) -> bool {
    value.is_string()
}

/// As browsers and the SDKs read it: white space and missing padding are forgiven.
fn base64(value: &Value) -> bool {
    let Some(text) = value.as_str() else { return false };
    let text: String = text.split_ascii_whitespace().collect();
    let unpadded =
        text.strip_suffix("==").or(text.strip_suffix('=')).filter(|_| text.len().is_multiple_of(4));
    let digits = unpadded.unwrap_or(&text);
    digits.len() % 4 != 1
        && digits.chars().all(|digit| digit.is_ascii_alphanumeric() || "+/".contains(digit))
}

pub fn integer(value: &Value) -> bool {
    value.as_f64().is_some_and(|number| number.fract() == 0.0)
}

fn fraction(value: &Value) -> bool {
    value.as_f64().is_some_and(|number| (0.0..=1.0).contains(&number))
}
