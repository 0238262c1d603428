//! Builds traffic, and sums up what is found in it.

use samploop::Policy;
use samploop_sim::{
    audit::Audit,
    logs::{self, Judged},
};
use serde_json::{Value, json};

pub fn policy(toml: &str) -> Policy {
    Audit::unlimited_policy().with_toml(toml).unwrap()
}

pub fn judge(log: impl AsRef<[u8]>) -> Judged {
    logs::judge(log.as_ref(), &policy(""))
}

pub fn lines(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

/// `ready`, why it stopped, or each finding as `level party code`.
pub fn outcome_under(toml: &str, messages: &[Value]) -> String {
    let judged = logs::judge(lines(messages).as_bytes(), &policy(toml));
    assert_eq!(judged.problems, []);
    let findings = judged
        .findings
        .iter()
        .map(|found| format!("{} {} {}", found.level, found.party, found.rule));
    match judged.summary.stop {
        _ if !judged.findings.is_empty() => findings.collect::<Vec<_>>().join(", "),
        Some(stop) => stop.to_string(),
        None => "ready".into(),
    }
}

pub fn outcome(messages: &[Value]) -> String {
    outcome_under("", messages)
}

/// `object`, with the fields of `more` too.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub fn rpc(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn response(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

pub fn error(id: impl Into<Value>, code: i32) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": code, "message": "no"}})
}

pub fn cancel(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id.into()}})
}

pub fn session_of(revision: &str, capabilities: Value, rest: &[Value]) -> Vec<Value> {
    let hello =
        rpc(0, "initialize", json!({"protocolVersion": revision, "capabilities": capabilities}));
    [&[hello, response(0, json!({"protocolVersion": revision, "capabilities": {}}))], rest].concat()
}

pub fn session(rest: &[Value]) -> Vec<Value> {
    session_of("2025-11-25", json!({"sampling": {"tools": {}}}), rest)
}

pub fn call(id: impl Into<Value>) -> Value {
    rpc(id, "tools/call", json!({"name": "ask"}))
}

pub fn done(id: impl Into<Value>) -> Value {
    response(id, json!({"content": [text("done")]}))
}

pub fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub fn tool_use(id: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": "sum", "input": {"n": 1}})
}

pub fn tool_result(id: &str) -> Value {
    json!({"type": "tool_result", "toolUseId": id, "content": [text("5")]})
}

pub fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

pub fn assistant(content: Value) -> Value {
    json!({"role": "assistant", "content": content})
}

/// A prompt, and a round for each of `uses`, all of which succeed.
pub fn history(uses: &[Value]) -> Vec<Value> {
    let round = |block: &Value| {
        [assistant(json!([block])), user(json!([tool_result(block["id"].as_str().unwrap())]))]
    };
    [user(text("Hi"))].into_iter().chain(uses.iter().flat_map(round)).collect()
}

pub fn params(messages: &[Value]) -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": "number"}}});
    json!({"messages": messages, "maxTokens": 99, "tools": [{"name": "sum", "inputSchema": schema}]})
}

pub fn sample(id: impl Into<Value>, params: Value) -> Value {
    rpc(id, "sampling/createMessage", params)
}

pub fn ask(id: impl Into<Value>, uses: &[Value]) -> Value {
    sample(id, params(&history(uses)))
}

pub fn sampled(content: Value) -> Value {
    with(assistant(content), json!({"model": "m"}))
}

pub fn reply(id: impl Into<Value>, content: Value) -> Value {
    response(id, sampled(content))
}

/// A call on 2026-07-28.
pub fn modern_call(id: impl Into<Value>, more: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"sampling": {"tools": {}}},
    });
    rpc(id, "tools/call", with(json!({"name": "ask", "_meta": meta}), more))
}

pub fn input_required(id: impl Into<Value>, state: &str, params: Value) -> Value {
    let requests = json!({"s": {"method": "sampling/createMessage", "params": params}});
    response(
        id,
        json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}),
    )
}

pub fn retry(id: impl Into<Value>, state: &str, content: Value) -> Value {
    modern_call(id, json!({"requestState": state, "inputResponses": {"s": sampled(content)}}))
}

pub fn complete(id: impl Into<Value>) -> Value {
    response(id, json!({"resultType": "complete", "content": [text("done")]}))
}
