//! Requests and logs of any size.

use serde_json::{Value, json};

pub const PROSE: &str =
    "Order 1042 left the depot on Monday and should arrive within three working days. ";
pub const ESCAPED: &str = "line \"one\"\n\tprix\u{a0}: 5 €, 数据 🦀 C:\\temp\n";

pub fn tools() -> Value {
    let one = |key: &str, schema| json!({ "type": "object", "properties": { key: schema }, "required": [key], "additionalProperties": false });
    json!([
        { "name": "sum_values", "description": "Add numbers", "inputSchema": one("values", json!({ "type": "array", "items": { "type": "number" } })) },
        { "name": "lookup_fact", "description": "Read one stored fact", "inputSchema": one("key", json!({ "type": "string" })) },
    ])
}

/// `calls` tool uses, of each tool in turn.
pub fn uses(round: usize, calls: usize) -> Value {
    let tool_use = |call: usize| {
        let (name, input) = if call.is_multiple_of(2) {
            ("sum_values", json!({ "values": [2, 3] }))
        } else {
            ("lookup_fact", json!({ "key": "rate" }))
        };
        json!({ "type": "tool_use", "id": format!("call_{round}_{call}"), "name": name, "input": input })
    };
    (0..calls).map(tool_use).collect()
}

pub fn reply(content: Value) -> Value {
    let stop = if content.is_array() { "toolUse" } else { "endTurn" };
    json!({ "role": "assistant", "content": content, "model": "scripted", "stopReason": stop })
}

pub fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// Params after `rounds` rounds of `calls` calls, each of which returned `block`.
pub fn params(rounds: usize, calls: usize, block: &Value) -> Value {
    let mut messages =
        vec![json!({ "role": "user", "content": text("Add 2 and 3, then look up the rate.") })];
    for round in 0..rounds {
        let result = |call| json!({ "type": "tool_result", "toolUseId": format!("call_{round}_{call}"), "content": [block] });
        messages.push(json!({ "role": "assistant", "content": uses(round, calls) }));
        messages
            .push(json!({ "role": "user", "content": (0..calls).map(result).collect::<Value>() }));
    }
    json!({ "messages": messages, "maxTokens": 256, "tools": tools(), "toolChoice": { "mode": "auto" } })
}

/// A log of `runs` runs of `rounds` rounds, and the params of one run's requests.
pub fn log(runs: usize, rounds: usize) -> (String, Vec<String>) {
    let block = text(&PROSE.repeat(10));
    let requests: Vec<_> = (0..=rounds).map(|round| params(round, 2, &block).to_string()).collect();
    let mut log = String::new();
    for run in 0..runs {
        log += &format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": format!("call-{run}"), "method": "tools/call", "params": { "name": "run_loop" } })
        );
        for (round, params) in requests.iter().enumerate() {
            let (id, content) = (
                run * requests.len() + round,
                if round < rounds { uses(round, 2) } else { text("Done.") },
            );
            log += &format!(
                "{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"sampling/createMessage\",\"params\":{params}}}\n"
            );
            log +=
                &format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "result": reply(content) }));
        }
        log += &format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": format!("call-{run}"), "result": { "content": [text("Done.")] } })
        );
    }
    (log, requests)
}
