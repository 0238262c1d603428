//! Legal traffic that a naive checker rejects, and illegal traffic that it accepts.

use serde_json::{Value, json};

use crate::wire::*;

/// Checks every case before it fails.
#[track_caller]
pub fn expect(expected: &str, logs: &[Vec<Value>]) {
    let wrong = logs.iter().filter(|log| outcome(log) != expected);
    let wrong: Vec<_> = wrong.map(|log| format!("{}gives {}", lines(log), outcome(log))).collect();
    assert!(wrong.is_empty(), "expected {expected}:\n{}", wrong.join("\n\n"));
}

fn lone(messages: &[Value]) -> Vec<Value> {
    vec![sample(1, params(messages))]
}

fn asking(more: Value) -> Vec<Value> {
    session(&[sample(1, with(params(&history(&[])), more))])
}

fn answering(more: Value, result: Value) -> Vec<Value> {
    [asking(more), vec![response(1, result)]].concat()
}

fn result_with(more: Value) -> Vec<Value> {
    vec![assistant(tool_use("a")), user(with(tool_result("a"), more))]
}

#[test]
fn odd_but_legal_requests_and_replies_are_ready() {
    let image = json!({"type": "image", "data": "aGk=", "mimeType": "image/png"});
    let schema = |schema| json!({"tools": [{"name": "any name!", "inputSchema": with(json!({"type": "object"}), schema)}]});
    expect(
        "ready",
        &[
            lone(&[
                assistant(json!([image, tool_use("a"), text(""), tool_use("b")])),
                user(json!([tool_result("b"), tool_result("a")])),
            ]),
            lone(&[assistant(text("a")), user(text("b")), user(json!([])), assistant(text("c"))]),
            lone(&[]),
            lone(&history(&[with(tool_use("a"), json!({"name": "no longer offered"}))])),
            asking(json!({"maxTokens": 0, "tools": [], "toolChoice": {}, "unknown": null})),
            asking(
                json!({"maxTokens": -1.0, "toolChoice": {"mode": "none"}, "metadata": {"a": 0.5, "b": null}}),
            ),
            asking(schema(json!({"$schema": "http://json-schema.org/draft-07/schema#"}))),
            asking(schema(json!({"$ref": "#/$defs/a", "$defs": {"a": {}}}))),
            session(&[sample(
                "",
                json!({"messages": [], "maxTokens": 1, "toolChoice": {"mode": "auto"}}),
            )]),
            answering(json!({}), with(sampled(text("5")), json!({"stopReason": "anything"}))),
            answering(
                json!({"toolChoice": {"mode": "required"}}),
                with(sampled(text("5")), json!({"stopReason": "maxTokens"})),
            ),
        ],
    );
}

#[test]
fn unbalanced_histories_break_a_must() {
    let (a, b) = (tool_use("a"), tool_use("b"));
    expect(
        "must server missing-tool-result",
        &[
            lone(&[assistant(json!([a, b])), user(tool_result("a")), user(tool_result("b"))]),
            lone(&[assistant(a.clone()), user(text("wait")), user(tool_result("a"))]),
            lone(&[assistant(a.clone())]),
        ],
    );
    expect(
        "must server missing-tool-result, must server unexpected-tool-result",
        &[
            lone(&[assistant(a.clone()), user(tool_result("b"))]),
            lone(&[user(tool_result("a")), assistant(a.clone())]),
        ],
    );
    expect(
        "must server mixed-tool-result",
        &[lone(&[assistant(a.clone()), user(json!([tool_result("a"), text("")]))])],
    );
    expect(
        "must server wrong-role",
        &[
            lone(&[user(a.clone()), user(tool_result("a"))]),
            lone(&[assistant(a.clone()), assistant(tool_result("a"))]),
            lone(&[json!({"role": "tool", "content": text("5")})]),
        ],
    );
    expect("must client wrong-role", &[answering(json!({}), with(user(a), json!({"model": "m"})))]);
}

#[test]
fn wrong_shapes_break_a_must() {
    let no_method = json!({"jsonrpc": "2.0", "id": 1, "params": params(&[])});
    expect(
        "must server malformed-message",
        &[
            lone(&result_with(json!({"content": "5"}))),
            lone(&result_with(json!({"content": text("5")}))),
            lone(&result_with(json!({"content": [tool_use("b")]}))),
            lone(&result_with(json!({"structuredContent": [5]}))),
            lone(&history(&[with(tool_use("a"), json!({"input": "{}"}))])),
            lone(&[user(json!({"type": "resource_link", "uri": "file:///a", "name": "a"}))]),
            vec![sample(1, json!({"messages": []}))],
            vec![json!({"messages": history(&[])})],
            vec![json!({"messages": "Hi", "maxTokens": 1})],
            vec![sample(Value::Null, params(&[]))],
            vec![sample(1.5, params(&[]))],
            vec![with(ask(1, &[]), json!({"jsonrpc": "1.0"}))],
            vec![no_method],
        ],
    );
    expect(
        "must client malformed-message",
        &[
            answering(json!({}), with(sampled(text("5")), json!({"stopReason": null}))),
            answering(json!({}), assistant(text("5"))),
            session(&[ask(1, &[]), with(reply(1, text("5")), error(1, -32603))]),
        ],
    );
}

#[test]
fn presence_alone_needs_the_capability_and_the_revision() {
    let plain = |more| [sample(1, with(json!({"messages": [], "maxTokens": 1}), more))];
    let to = |sampling, more| session_of("2025-11-25", json!({"sampling": sampling}), &plain(more));
    expect(
        "must server missing-tools-capability",
        &[
            to(json!({}), json!({"toolChoice": {"mode": "none"}})),
            to(json!({}), json!({"tools": []})),
            to(json!({"tools": true}), json!({"tools": []})),
            to(json!({"tools": null}), json!({"tools": []})),
        ],
    );
    expect(
        "should server context-without-capability",
        &[to(json!({}), json!({"includeContext": "allServers"}))],
    );
    let old = |more| session_of("2025-06-18", json!({"sampling": {}}), &plain(more));
    expect("ready", &[old(json!({"includeContext": "allServers"}))]);
    expect(
        "must server protocol-version",
        &[old(json!({"messages": [user(json!([text("Hi")]))]}))],
    );
}

#[test]
fn ids_are_told_apart_by_type_and_direction() {
    let uses = [tool_use("a")];
    // The server's request has the id of the call that is waiting for it.
    let midway = |method, result| {
        session(&[
            call(1),
            ask(0, &[]),
            reply(0, json!(uses)),
            rpc(1, method, json!({})),
            response(1, result),
            ask(2, &uses),
            reply(2, text("5")),
            done(1),
        ])
    };
    expect(
        "ready",
        &[
            midway("elicitation/create", json!({"action": "accept", "content": {"ok": true}})),
            midway("roots/list", json!({"roots": []})),
            midway("ping", json!({})),
            session(&[
                call(1),
                ask(1, &[]),
                ask("1", &[]),
                reply("1", text("5")),
                reply(1, text("5")),
                done(1),
            ]),
            session(&[call(1), ask(0, &[]), reply(0, text("5")), done(1), cancel(1)]),
        ],
    );
    expect(
        "cancelled",
        &[session(&[call(1), ask(0, &[]), cancel(1), reply(0, json!(uses)), done(1)])],
    );
    expect(
        "must client unmatched-response",
        &[session(&[ask(1, &[]), reply(1, text("5")), reply(1, text("5"))])],
    );
    expect("must client duplicate-request-id", &[session(&[call(1), done(1), call(1)])]);
}

#[test]
fn the_stateless_revision_has_traps_of_its_own() {
    let start = |rest: &[Value]| {
        [&[modern_call(1, json!({})), input_required(1, "x", params(&history(&[])))], rest].concat()
    };
    let mut extra = retry(2, "x", text("5"));
    extra["params"]["inputResponses"]["other"] = json!({"role": 5});
    let mut basic = retry(2, "x", tool_use("a"));
    basic["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({"sampling": {}});
    let state_only = response(2, json!({"resultType": "input_required", "requestState": "y"}));
    let null = params(&result_with(json!({"structuredContent": null})));
    expect(
        "ready",
        &[
            start(&[extra, complete(2)]),
            start(&[
                retry(2, "x", text("5")),
                state_only,
                modern_call(1, json!({"requestState": "y"})),
                complete(1),
            ]),
            start(&[
                retry(2, "x", tool_use("a")),
                input_required(2, "y", null.clone()),
                retry(1, "y", text("5")),
                complete(1),
            ]),
        ],
    );
    expect("abandoned", &[start(&[])]);
    expect("must client duplicate-request-id", &[start(&[retry(1, "x", text("5"))])]);
    expect(
        "must client altered-state",
        &[
            start(&[retry(2, "y", text("5"))]),
            start(&[modern_call(2, json!({"inputResponses": {}}))]),
        ],
    );
    expect(
        "must server missing-tools-capability",
        &[start(&[basic, input_required(2, "y", null)])],
    );
    expect(
        "policy server pending-tool-use",
        &[start(&[retry(2, "x", tool_use("a")), complete(2)])],
    );

    let answer = |message| vec![modern_call(1, json!({})), message];
    let mut listed = error(1, -32021);
    listed["error"]["data"] = json!({"requiredCapabilities": ["sampling"]});
    expect(
        "must server protocol-version",
        &[ask(7, &[]), rpc(7, "roots/list", json!({})), error(1, -32002)].map(answer),
    );
    expect(
        "must server malformed-message",
        &[done(1), listed, response(1, json!({"resultType": "input_required"}))].map(answer),
    );
    expect(
        "must client protocol-version",
        &[vec![with(modern_call(1, json!({})), json!({"method": "ping"}))]],
    );
}

#[test]
fn a_cancel_may_cross_an_answer_but_not_follow_its_use() {
    let uses = [tool_use("a")];
    let run = |id: i32, rest: &[Value]| {
        session(&[&[call(1), ask(id, &[]), reply(id, json!(uses))], rest, &[done(1)]].concat())
    };
    let (next, end) = (ask(9, &uses), reply(9, text("5")));
    expect("ready", &[run(7, &[cancel(7), next.clone(), end.clone()])]);
    let late = |id| run(id, &[next.clone(), end.clone(), cancel(id)]);
    expect("must server late-cancel", &[late(7), late(0)]);
    // With no sender in the log, this may be the client's cancel of its call.
    expect("ready", &[[run(1, &[next.clone(), end.clone()]), vec![cancel(1)]].concat()]);

    let asked = [modern_call(1, json!({})), input_required(1, "x", params(&history(&[])))];
    let then = |rest: &[Value]| [&asked, rest, &[complete(2)]].concat();
    expect("ready", &[then(&[cancel(1), retry(2, "x", text("5"))])]);
    expect("policy client late-cancel", &[then(&[retry(2, "x", text("5")), cancel(1)])]);
}

#[test]
fn asking_again_is_a_fault_only_if_nothing_moves_on() {
    let rounds = |count: i32, state: fn(i32) -> String, answer: &str| {
        let mut log = vec![modern_call(0, json!({}))];
        for id in 0..count {
            log.push(input_required(id, &state(id), params(&history(&[]))));
            log.push(retry(id + 1, &state(id), text(answer)));
        }
        [log, vec![complete(count)]].concat()
    };
    let fixed = |_| "x".into();
    expect(
        "ready",
        &[rounds(4, fixed, "5"), rounds(9, |id| id.to_string(), "5"), rounds(9, fixed, " ")],
    );
    expect("policy server answer-ignored", &[rounds(5, fixed, "5"), rounds(9, fixed, "5")]);
}

#[test]
fn a_denial_counts_in_each_hosts_words() {
    let message = "The user has denied permission to call this method.";
    let denial = json!({"jsonrpc": "2.0", "id": 7, "error": {"code": -32000, "message": message}});
    let start = session(&[call(1), ask(7, &[]), denial]);
    expect("denied", std::slice::from_ref(&start));
    expect("policy server resubmitted-after-denial", &[[start, vec![ask(8, &[])]].concat()]);
}
