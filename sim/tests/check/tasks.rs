//! Runs that go through tasks get the verdict that they would get without.

use serde_json::{Value, json};

use crate::{traps::expect, wire::*};

fn status(status: &str) -> Value {
    json!({"taskId": "t", "status": status})
}

fn created(id: i32) -> Value {
    response(id, json!({"task": status("working")}))
}

fn about(id: i32, action: &str) -> Value {
    rpc(id, &format!("tasks/{action}"), json!({"taskId": "t"}))
}

/// A call whose first sampling request has become the task `t`.
fn sampling_task(rest: &[Value]) -> Vec<Value> {
    let request = sample(0, with(params(&history(&[])), json!({"task": {}})));
    session(&[&[call(2), request, created(0)], rest].concat())
}

#[test]
fn a_sampling_request_is_answered_through_its_task() {
    let poll = [about(1, "get"), response(1, status("working"))];
    let fetched = |content: Value, rest: &[Value]| {
        sampling_task(&[&poll[..], &[about(2, "result"), reply(2, content)], rest].concat())
    };
    let goes_on = |tool_use: Value| {
        fetched(tool_use.clone(), &[ask(3, &[tool_use]), reply(3, text("5")), done(2)])
    };
    expect("ready", &[fetched(text("5"), &[done(2)]), goes_on(tool_use("a"))]);
    expect("policy server pending-tool-use", &[fetched(tool_use("a"), &[done(2)])]);
    expect("policy server unknown-tool", &[goes_on(with(tool_use("a"), json!({"name": "x"})))]);
    expect(
        "policy client duplicate-tool-use-id",
        &[fetched(json!([tool_use("a"), tool_use("a")]), &[])],
    );
    expect("abandoned", &[sampling_task(&poll)]);
    expect(
        "must client malformed-message",
        &[session(&[
            ask(0, &[]),
            with(
                created(0),
                json!({"result": {"task": status("working"), "role": "assistant", "model": "m"}}),
            ),
        ])],
    );
}

#[test]
fn a_sampling_task_stops_as_its_request_would() {
    let failed = [about(1, "get"), response(1, status("failed"))];
    expect("provider-error", &[sampling_task(&failed)]);
    expect(
        "denied",
        &[sampling_task(&[&failed[..], &[about(3, "result"), error(3, -1)]].concat())],
    );
    expect("cancelled", &[sampling_task(&[about(1, "cancel"), response(1, status("cancelled"))])]);
    let too_late = [about(1, "cancel"), error(1, -32602), about(3, "result"), reply(3, text("5"))];
    expect("ready", &[sampling_task(&too_late)]);
}

#[test]
fn a_task_outlives_its_connection() {
    let again = |rest: &[Value]| [sampling_task(&[]), session(rest)].concat();
    expect("ready", &[again(&[about(0, "result"), reply(0, text("5"))])]);
    let uses = [with(tool_use("a"), json!({"name": "x"}))];
    let rest = [about(0, "result"), reply(0, json!(uses)), ask(1, &uses)];
    expect("policy server unknown-tool", &[again(&rest)]);
    expect("abandoned", &[again(&[])]);
}

#[test]
fn a_cancel_on_the_next_connection_is_not_of_an_earlier_request_with_its_id() {
    let uses = [tool_use("a")];
    let form = rpc(0, "elicitation/create", json!({"message": "Allow it?"}));
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 0}});
    let rest = [
        about(1, "result"),
        reply(1, json!(uses)),
        form,
        ask(2, &uses),
        cancel,
        reply(2, text("5")),
    ];
    expect("ready", &[[sampling_task(&[]), session(&rest)].concat()]);
}

#[test]
fn a_call_that_is_a_task_ends_with_the_tasks_result() {
    let uses = [tool_use("a")];
    let related = |id, uses| {
        let meta = json!({"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "t"}}});
        sample(id, with(params(&history(uses)), meta))
    };
    let start = [call(1), created(1), call(3), related(2, &[]), reply(2, json!(uses)), done(3)];
    let then = |rest: &[Value]| session(&[&start, rest].concat());
    expect(
        "ready",
        &[then(&[about(2, "result"), related(3, &uses), reply(3, text("5")), done(2)])],
    );
    expect("policy server pending-tool-use", &[then(&[about(2, "result"), done(2)])]);
    expect("abandoned", &[then(&[about(2, "result"), error(2, -32603)])]);
    expect("cancelled", &[then(&[about(2, "cancel"), response(2, status("cancelled"))])]);
}

#[test]
fn a_stateless_task_asks_when_polled_and_hears_in_updates() {
    let request = |id: i32, action: &str, more| {
        let request = modern_call(id, with(json!({"taskId": "t"}), more));
        with(request, json!({"method": format!("tasks/{action}")}))
    };
    let poll = |id, state: &str, more| {
        let result = with(with(status(state), json!({"resultType": "complete"})), more);
        vec![request(id, "get", json!({})), response(id, result)]
    };
    let asks = |id, key: &str, messages: &[Value]| {
        let request = json!({"method": "sampling/createMessage", "params": params(messages)});
        poll(id, "input_required", json!({"inputRequests": {key: request}}))
    };
    let update = |id, key: &str, content| {
        let update = request(id, "update", json!({"inputResponses": {key: sampled(content)}}));
        vec![update, response(id, json!({"resultType": "complete"}))]
    };
    let task = response(1, with(status("working"), json!({"resultType": "task"})));
    let first = [
        vec![modern_call(1, json!({})), task],
        asks(2, "a", &history(&[])),
        asks(3, "a", &history(&[])),
        update(4, "a", tool_use("a")),
    ];
    let then = |rest: &[Vec<Value>]| [&first, rest].concat().concat();
    let completed = poll(9, "completed", json!({"result": {"content": [text("done")]}}));
    let whole = history(&[tool_use("a")]);
    expect("ready", &[then(&[asks(5, "b", &whole), update(6, "b", text("5")), completed.clone()])]);
    expect("policy server pending-tool-use", &[then(&[completed])]);
    let broken = [asks(5, "b", &whole[..2]), asks(6, "b", &whole[..2])];
    expect("must server missing-tool-result", &[then(&broken)]);
    expect("cancelled", &[then(&[poll(5, "cancelled", json!({}))])]);
    expect("abandoned", &[then(&[poll(5, "failed", json!({}))])]);
}
