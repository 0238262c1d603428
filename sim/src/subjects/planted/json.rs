//! Where things are in a message, on either revision.

use samploop::{
    Mode, admit,
    protocol::{self, Document, RUN_KEY, SAMPLING_METHOD},
};
use serde_json::{Value, json};

/// The params of the sampling request in a server's message.
pub fn request_in(message: &mut Value) -> Option<&mut Value> {
    if message["method"] == SAMPLING_METHOD {
        return message.get_mut("params");
    }
    let requests = message.pointer_mut("/result/inputRequests")?.as_object_mut()?;
    requests.values_mut().find(|request| request["method"] == SAMPLING_METHOD)?.get_mut("params")
}

/// Which run a request belongs to.
pub fn run_of(params: &Value) -> &Value {
    &params["_meta"][RUN_KEY]
}

pub fn is_under_none(params: &Value) -> bool {
    params["toolChoice"]["mode"] == "none"
}

pub fn is_cut_off(reply: &Value) -> bool {
    Document::parse(&reply["stopReason"].to_string())
        .is_ok_and(|stop| protocol::is_cut_off(stop.root()))
}

/// Whether the real loop takes `reply` to a request with these `params`.
pub fn is_admissible(reply: &Value, params: &Value) -> bool {
    let mode = serde_json::from_value(params["toolChoice"]["mode"].clone()).unwrap_or(Mode::None);
    let breaks_no_rule = Document::parse(&reply.to_string())
        .is_ok_and(|reply| admit::reply(reply.root(), mode, None).is_empty());
    let is_blank =
        |block: &Value| block["text"].as_str().is_some_and(|text| text.trim().is_empty());
    breaks_no_rule
        && !blocks(reply).iter().all(is_blank)
        && !is_cut_off(reply)
        && depth(reply) <= 100
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn is_cancel(message: &Value) -> bool {
    message["method"] == "notifications/cancelled"
}

/// The blocks of a message or a reply.
pub fn blocks(message: &Value) -> &[Value] {
    match &message["content"] {
        Value::Array(blocks) => blocks,
        Value::Null => &[],
        block => std::slice::from_ref(block),
    }
}

pub fn blocks_mut(message: &mut Value) -> &mut [Value] {
    match message.get_mut("content") {
        Some(Value::Array(blocks)) => blocks,
        Some(block) => std::slice::from_mut(block),
        None => &mut [],
    }
}

pub fn is_use(block: &Value) -> bool {
    block["type"] == "tool_use"
}

pub fn uses(message: &Value) -> impl Iterator<Item = &Value> {
    blocks(message).iter().filter(|block| is_use(block))
}

pub fn has_uses(message: &Value) -> bool {
    uses(message).next().is_some()
}

pub fn messages(params: &mut Value) -> impl Iterator<Item = &mut Value> {
    params.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten()
}

/// Every block of a request.
pub fn all_blocks(params: &mut Value) -> impl Iterator<Item = &mut Value> {
    messages(params).flat_map(blocks_mut)
}

/// The results of each round of a request.
pub fn rounds(params: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    let contents = messages(params).filter_map(|message| message["content"].as_array_mut());
    contents.filter(|blocks| blocks.first().is_some_and(|block| block["type"] == "tool_result"))
}

pub fn is_error(result: &Value) -> bool {
    result["isError"] == true
}

/// Whether a result's text holds `words`.
pub fn says(result: &Value, words: &str) -> bool {
    blocks(result).iter().any(|block| text_of(&block["text"]).contains(words))
}

pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

pub fn result_block(id: &Value, text: &str, failed: bool) -> Value {
    json!({ "type": "tool_result", "toolUseId": id, "content": [text_block(text)], "isError": failed })
}

/// The id with the same digits and the other type.
pub fn retyped(id: &Value) -> Option<Value> {
    serde_json::from_str(&crate::actors::client::retyped(&id.to_string())?).ok()
}

pub fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().and_then(|fields| fields.remove(key));
}
