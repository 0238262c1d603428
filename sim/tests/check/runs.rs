//! Rules about a whole run, where it is not plain which run a request belongs to.

use serde_json::{Value, json};

use crate::{traps::expect, wire::*};

fn named(id: &str, name: &str) -> Value {
    with(tool_use(id), json!({"name": name}))
}

#[test]
fn a_server_may_edit_its_history_or_start_over() {
    let start = |rest: &[Value]| {
        session(&[&[call(1), ask(0, &[]), reply(0, tool_use("a"))], rest, &[done(1)]].concat())
    };
    let then = |messages: &[Value]| start(&[sample(1, params(messages)), reply(1, text("5"))]);
    expect(
        "ready",
        &[
            then(&history(&[tool_use("a")])[1..]),
            then(&[user(text("The sum is 5. Go on."))]),
            then(&history(&[])),
        ],
    );
    expect("policy server pending-tool-use", &[start(&[])]);
}

#[test]
fn a_server_may_start_over_while_another_call_is_open() {
    let start = [call(1), ask(0, &[]), call(2), ask(1, &[]), reply(0, tool_use("a"))];
    let end = [reply(1, text("5")), done(1), done(2)];
    let again = [ask(2, &[]), reply(2, text("5"))];
    assert_eq!(judge(lines(&session(&[&start[..], &again, &end].concat()))).findings, []);
    expect("policy server pending-tool-use", &[session(&[&start[..], &end].concat())]);
    // The new request looks like another try at a third call's, which has failed.
    let third = [call(3), ask(3, &[]), error(3, -32603), error(3, -32603)];
    let log = session(&[&start[..4], &third, &start[4..], &again, &end].concat());
    assert_eq!(judge(lines(&log)).findings, []);
}

#[test]
fn a_nested_loop_may_fail_alone() {
    let nested = sample(1, with(params(&history(&[])), json!({"_meta": {"samploop/depth": 2}})));
    let start = [call(9), ask(0, &[]), reply(0, tool_use("a")), nested, reply(1, tool_use("b"))];
    expect(
        "ready",
        &[session(
            &[&start[..], &[ask(2, &[tool_use("a")]), reply(2, text("5")), done(9)]].concat(),
        )],
    );
    expect("policy server pending-tool-use", &[session(&[&start[..], &[done(9)]].concat())]);
}

#[test]
fn a_renamed_use_is_still_followed() {
    let run = |name| {
        session(&[
            ask(0, &[]),
            reply(0, named("call_0", name)),
            ask(1, &[named("r1", name)]),
            reply(1, text("5")),
        ])
    };
    expect("ready", &[run("sum")]);
    expect("policy server unknown-tool", &[run("erase")]);
}

#[test]
fn twins_are_told_apart_by_their_calls_or_judged_alike() {
    let twins = |first: &str, second: &str| {
        let (first, second) = ([named("call_0", first)], [named("call_0", second)]);
        session(&[
            call(1),
            call(2),
            ask(0, &[]),
            ask(1, &[]),
            reply(0, json!(first)),
            reply(1, json!(second)),
            ask(2, &second),
            ask(3, &first),
            reply(2, text("5")),
            reply(3, text("5")),
            done(1),
            done(2),
        ])
    };
    expect("ready", &[twins("sum", "sum")]);
    expect("policy server unknown-tool", &[twins("sum", "erase"), twins("erase", "sum")]);
    expect("policy server unknown-tool, policy server unknown-tool", &[twins("erase", "erase")]);
}

#[test]
fn a_twin_with_more_uses_is_left_for_its_own_request() {
    let (a, b) = (tool_use("a"), tool_use("b"));
    let with_meta = with(named("a", "other"), json!({"_meta": {"k": 1}}));
    let results = user(json!([tool_result("a"), tool_result("b")]));
    let both = params(&[user(text("Hi")), assistant(json!([a, b])), results]);
    let log = session(&[
        call(1),
        ask(0, &[]),
        reply(0, json!([a, b])),
        call(2),
        ask(1, &[]),
        reply(1, json!([with_meta, b])),
        error(2, -32603),
        call(3),
        ask(2, &[]),
        reply(2, json!([a])),
        ask(3, &[a]),
        reply(3, text("5")),
        done(3),
        sample(4, both),
        reply(4, text("5")),
        done(1),
    ]);
    assert_eq!(judge(lines(&log)).findings, []);
}

#[test]
fn calls_in_a_first_history_count_only_if_the_runs_start_is_unseen() {
    let request = [ask(1, &[tool_use("a"), tool_use("b")])];
    let policy = "[budget]\nmax_tool_calls = 1";
    assert_eq!(outcome_under(policy, &request), "policy server call-budget");
    assert_eq!(outcome_under(policy, &session(&request)), "ready");
}

#[test]
fn a_call_does_not_answer_for_a_run_from_before_the_log() {
    let uses = [tool_use("a"), tool_use("b")];
    expect(
        "ready",
        &[vec![
            call(5),
            ask(7, &uses[..1]),
            reply(7, tool_use("b")),
            done(5),
            ask(8, &uses),
            reply(8, text("5")),
            done(4),
        ]],
    );
}

#[test]
fn each_session_in_a_file_has_its_own_ids_and_capabilities() {
    let run = [call(1), ask(0, &[]), reply(0, text("5")), done(1)];
    let modern = [
        modern_call(1, json!({})),
        input_required(1, "x", params(&[])),
        retry(2, "x", text("5")),
        complete(2),
    ];
    expect(
        "ready",
        &[[session(&run), session(&run), modern.to_vec(), modern.to_vec(), session(&run)].concat()],
    );
    let basic = session_of("2025-11-25", json!({"sampling": {}}), &run[..2]);
    expect("must server missing-tools-capability", &[[session(&run), basic].concat()]);
}

/// A first round on 2026-07-28, which gives the state `x`.
fn modern(rest: &[Value]) -> Vec<Value> {
    [&[modern_call(1, json!({})), input_required(1, "x", params(&history(&[])))], rest].concat()
}

#[test]
fn a_run_whose_call_fails_has_no_answer() {
    let ending = |end| session(&[call(1), ask(0, &[]), reply(0, text("5")), end]);
    expect(
        "abandoned",
        &[
            ending(error(1, -32603)),
            ending(response(1, json!({"content": [], "isError": true}))),
            modern(&[retry(2, "x", text("5")), error(2, -32602)]),
        ],
    );
    expect("denied", &[session(&[call(1), ask(0, &[]), error(0, -1), error(1, -32603)])]);
    let cut = response(0, with(sampled(text("5")), json!({"stopReason": "maxTokens"})));
    expect("ready", &[session(&[call(1), ask(0, &[]), cut, done(1)])]);
}

#[test]
fn a_resent_retry_goes_on_with_its_run() {
    for (name, expected) in [("sum", "ready"), ("erase", "policy server unknown-tool")] {
        let uses = [named("a", name)];
        let send = |id: i32| retry(id, "x", json!(uses));
        let next = |id: i32, state| input_required(id, state, params(&history(&uses)));
        let middles = [
            vec![send(9), next(9, "y")],
            vec![send(9), next(2, "y")],
            vec![error(2, -32603), send(9), next(9, "y")],
            vec![send(9), error(9, -32603), next(2, "y")],
            vec![cancel(2), send(9), next(9, "y")],
            vec![send(9), cancel(2), next(9, "y")],
            vec![send(9), next(9, "y"), cancel(2)],
            vec![send(9), next(9, "y"), next(2, "y")],
            vec![next(2, "y"), send(9), next(9, "z")],
            vec![next(2, "z"), send(9), next(9, "y")],
        ];
        let end = [retry(3, "y", text("5")), complete(3)];
        expect(expected, &middles.map(|middle| modern(&[&[send(2)], &middle[..], &end].concat())));
    }
    let send = |id: i32| retry(id, "x", text("5"));
    expect("ready", &[modern(&[send(2), error(2, -32603), send(3), complete(3)])]);
    expect("cancelled", &[modern(&[send(2), send(3), cancel(2), cancel(3), error(3, -32603)])]);
    let next = |id: i32, state| input_required(id, state, params(&history(&[])));
    expect("abandoned", &[modern(&[send(2), next(2, "y"), send(3), next(3, "z")])]);
}

#[test]
fn a_run_goes_on_while_one_attempt_is_not_cancelled() {
    let (first, second) = ([tool_use("a")], [tool_use("b")]);
    let send = |id: i32| retry(id, "x", json!(first));
    let rest = [
        input_required(2, "y", params(&history(&first))),
        retry(3, "y", json!(second)),
        input_required(3, "z", params(&history(&[tool_use("a"), tool_use("b")]))),
        retry(4, "z", text("5")),
        complete(4),
    ];
    let others = [
        vec![send(9), cancel(9), cancel(9)],
        vec![send(8), send(9), cancel(8), error(8, -32603), cancel(9)],
    ];
    expect("ready", &others.map(|others| modern(&[&[send(2)], &others[..], &rest].concat())));
}

#[test]
fn a_retry_without_meta_is_malformed_and_the_next_is_not_blamed() {
    let uses = [tool_use("a")];
    let mut bare = retry(2, "x", json!(uses));
    bare["params"].as_object_mut().unwrap().remove("_meta");
    let next = input_required(2, "y", params(&history(&uses)));
    expect(
        "must client malformed-message",
        &[modern(&[bare, next, retry(3, "y", text("5")), complete(3)])],
    );
}

#[test]
fn a_late_reply_is_followed_into_an_edited_history() {
    let uses = [tool_use("a")];
    let stamped = |id: i32, messages: &[Value]| {
        sample(id, with(params(messages), json!({"_meta": {"samploop/run": "r"}})))
    };
    let start = [call(9), stamped(1, &history(&[])), cancel(9), reply(1, json!(uses))];
    let resumed = stamped(2, &history(&uses)[1..]);
    expect("should server resumed-after-cancel", &[session(&[&start[..], &[resumed]].concat())]);
}
