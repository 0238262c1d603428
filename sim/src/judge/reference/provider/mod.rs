//! A naive model of the providers' formats. It stops at the first fault, and so only says whether
//! a body has one, and otherwise what the body means.

mod anthropic;
mod openai;
mod response;
mod responses;
pub(crate) mod sent;

pub(crate) use response::{error_body, error_in, outcome};
use samploop::{
    protocol::{Document, Json},
    provider::Api,
};
use serde_json::{Value, json};

use super::list;

/// The sampling params that a request `body` stands for, unless its format refuses it. Whether its
/// calls and results balance is left to admission.
pub fn params(api: Api, body: &Value) -> Option<Value> {
    let may_be_empty = is_stored(api, body) && body["messages"].is_array();
    need(!list(&body["messages"]).is_empty() || may_be_empty || api == Api::Responses)?;
    let model = body["model"].as_str()?;
    optional(&body["stream"], Value::is_boolean)?;
    optional(&body["tools"], Value::is_array)?;
    let (mut params, hottest) = match api {
        Api::Anthropic => (anthropic::params(body)?, 1.0),
        Api::Responses => (responses::params(body, is_by_openai(model))?, 2.0),
        _ => (openai::params(body, api == Api::OpenAi)?, 2.0),
    };
    if !body["temperature"].is_null() {
        need((0.0..=hottest).contains(&body["temperature"].as_f64()?))?;
        params["temperature"] = body["temperature"].clone();
    }
    need(list(&params["stopSequences"]).iter().all(Value::is_string))?;
    if list(&params["tools"]).is_empty() {
        params["toolChoice"] = Value::Null;
    }
    params.as_object_mut()?.retain(|_, value| !value.is_null() && *value != json!([]));
    params.as_object_mut()?.entry("messages").or_insert(json!([]));
    Some(params)
}

/// Whether `body` goes on from state that the provider keeps.
pub fn is_stored(api: Api, body: &Value) -> bool {
    let names_state = !body["previous_response_id"].is_null()
        || !body["conversation"].is_null()
        || list(&body["input"]).iter().any(responses::is_reference);
    api == Api::Responses && names_state
        || api == Api::Anthropic && body["thread"]["type"] == "continue"
}

pub fn is_by_openai(model: &str) -> bool {
    ["gpt-", "chatgpt-", "ft:", "o1", "o3", "o4"].iter().any(|it| model.starts_with(it))
        && !model.contains("oss")
}

/// Embeddings, moderation and speech have an `input` too.
pub fn is_for_chat(model: &str) -> bool {
    !["embed", "moderation", "tts"].iter().any(|word| model.contains(word))
}

/// The format of a request with `messages`, if it has fields of only one.
pub fn plainly_of(body: &Value) -> Option<Api> {
    let has = |value: &Value, keys: &str| keys.split(' ').any(|key| value.get(key).is_some());
    let any = |values: &Value, keys| list(values).iter().any(|value| has(value, keys));
    let in_blocks = |keys| list(&body["messages"]).iter().any(|it| any(&it["content"], keys));
    let anthropic = has(body, "system stop_sequences thread anthropic_version")
        || any(&body["tools"], "name")
        || in_blocks("tool_use_id input source signature");
    let openai = has(body, "max_completion_tokens stop stream_options response_format")
        || body["tool_choice"].is_string()
        || any(&body["tools"], "function custom")
        || any(&body["messages"], "tool_calls tool_call_id")
        || in_blocks("image_url");
    (anthropic != openai).then_some(if anthropic { Api::Anthropic } else { Api::OpenAi })
}

/// Whether `text` is JSON of at most `levels` levels.
pub fn nests_within(text: &str, levels: usize) -> bool {
    Document::parse(text).is_ok_and(|document| depth(document.root()) <= levels)
}

fn depth(value: Json<'_>) -> usize {
    let inner = value.items().chain(value.members().map(|(_, member)| member));
    usize::from(value.raw().starts_with(['[', '{'])) + inner.map(depth).max().unwrap_or(0)
}

fn need(holds: bool) -> Option<()> {
    holds.then_some(())
}

fn optional(value: &Value, is: fn(&Value) -> bool) -> Option<()> {
    need(value.is_null() || is(value))
}

fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn whole(value: &Value) -> Option<i64> {
    let float = || value.as_f64().filter(|number| number.fract() == 0.0).map(|it| it as i64);
    value.as_i64().or_else(float)
}

fn is_word(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

fn joined(blocks: &[Value], separator: &str) -> String {
    let texts = blocks.iter().filter(|block| block["type"] == "text");
    texts.map(|block| words(&block["text"])).collect::<Vec<_>>().join(separator)
}

fn message(assistant: bool, blocks: Vec<Value>) -> Value {
    json!({ "role": if assistant { "assistant" } else { "user" }, "content": content(blocks) })
}

/// Thinking moves into the `_meta` of the first use.
fn content(blocks: Vec<Value>) -> Value {
    let (mut shown, mut thinking) = (Vec::new(), Vec::new());
    for (index, block) in blocks.into_iter().enumerate() {
        match words(&block["type"]) {
            "thinking" | "redacted_thinking" => {
                thinking.push(json!({ "index": index, "block": block }));
            }
            _ => shown.push(block),
        }
    }
    let first = shown.iter_mut().find(|block| block["type"] == "tool_use");
    if let Some(first) = first.filter(|_| !thinking.is_empty()) {
        first["_meta"] = json!({ "samploop/anthropic": thinking });
    }
    shown.into()
}

fn tool_result(id: &str, blocks: Vec<Value>, failed: bool) -> Value {
    let mut result = json!({ "type": "tool_result", "toolUseId": id, "content": content(blocks) });
    if failed {
        result["isError"] = true.into();
    }
    result
}

fn tool(definition: &Value, schema: &Value) -> Option<Value> {
    optional(schema, Value::is_object)?;
    need(schema.get("type").is_none_or(|kind| kind == "object"))?;
    let mut tool = json!({ "name": definition["name"].as_str()?, "inputSchema": schema });
    tool["inputSchema"]["type"] = "object".into();
    if !definition["description"].is_null() {
        tool["description"] = definition["description"].as_str()?.into();
    }
    Some(tool)
}
