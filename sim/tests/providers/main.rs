//! Provider translation, and the conformance suite that holds it.

#![allow(clippy::unwrap_used, clippy::panic)]

mod agents;
mod conformance;
mod driving;
mod formats;
mod playing;
mod requests;
mod responses;
mod serving;

use samploop::{
    protocol::Document,
    provider::{Api, Error, Incoming, Outgoing},
};
use serde_json::{Value, json};

fn outgoing(api: Api, params: &Value) -> Result<Outgoing, Error> {
    Outgoing::new(api, "m", Document::parse(&params.to_string()).unwrap().root())
}

fn incoming(api: Api, body: &Value) -> Incoming {
    Incoming::read(api, Document::parse(&body.to_string()).unwrap().root())
}

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

fn tool_use(id: &str, name: &str) -> Value {
    json!({ "type": "tool_use", "id": id, "name": name, "input": { "n": 1 } })
}

fn user(content: impl Into<Value>) -> Value {
    json!({ "role": "user", "content": content.into() })
}

fn assistant(content: impl Into<Value>) -> Value {
    json!({ "role": "assistant", "content": content.into() })
}

/// Params for one round, in which every use in `content` gets `answer`.
fn round(content: &Value, answer: &Value) -> Value {
    let ids = content.as_array().unwrap().iter().filter_map(|block| block.get("id"));
    let results: Vec<_> = ids
        .map(|id| json!({ "type": "tool_result", "toolUseId": id, "content": answer }))
        .collect();
    json!({ "maxTokens": 16, "messages": [user(text("Go.")), assistant(content.clone()), user(results)] })
}
