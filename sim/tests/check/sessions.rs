//! The session files of Claude Code, Codex and pi.

use serde_json::{Value, json};

use crate::{traps::expect, wire::*};

/// An entry of Claude Code's. An empty `parent` is none.
fn entry(uuid: &str, parent: &str, message: Value) -> Value {
    let parent = Some(parent).filter(|parent| !parent.is_empty());
    json!({"type": message["role"], "uuid": uuid, "parentUuid": parent, "isSidechain": false, "message": message})
}

fn says(uuid: &str, parent: &str) -> Value {
    entry(uuid, parent, user(json!("Hi")))
}

fn replies(uuid: &str, parent: &str, reply: &str, block: Value) -> Value {
    entry(uuid, parent, with(assistant(json!([block])), json!({"id": reply, "model": "claude-x"})))
}

fn answers(uuid: &str, parent: &str, id: &str) -> Value {
    entry(uuid, parent, user(json!([{"type": "tool_result", "tool_use_id": id, "content": "5"}])))
}

fn calls_a_and_b() -> Vec<Value> {
    vec![
        says("1", ""),
        replies("a", "1", "m", tool_use("a")),
        replies("b", "a", "m", tool_use("b")),
    ]
}

#[test]
fn claude_codes_parallel_calls_are_gathered_from_beside_the_branch() {
    let then = |rest: &[Value]| [&calls_a_and_b(), rest].concat();
    let (to_a, to_b) = (answers("ra", "a", "a"), answers("rb", "b", "b"));
    let mid_reply = [answers("ra", "b", "a"), replies("c", "ra", "m", tool_use("c"))];
    expect(
        "ready",
        &[
            then(&[answers("ra", "b", "a"), answers("rb", "ra", "b"), says("2", "rb")]),
            then(&[to_a.clone(), to_b.clone(), says("2", "rb")]),
            then(&[to_b.clone(), to_a.clone(), says("2", "ra")]),
            then(&[&mid_reply[..], &[answers("rb", "c", "b"), answers("rc", "rb", "c")]].concat()),
        ],
    );
    expect("must server missing-tool-result", &[then(&[to_b.clone(), says("2", "rb")])]);
    // The tool may still be running.
    expect("abandoned", &[then(&[]), then(&[to_b])]);
}

#[test]
fn only_claude_codes_live_branch_counts() {
    let broken = [calls_a_and_b(), vec![says("2", "b")]].concat();
    let then = |rest: &[Value]| [&broken, rest].concat();
    let boundary = |metadata: Value| json!({"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": null, "compactMetadata": metadata});
    let compacted = |metadata| then(&[boundary(metadata), says("s", "c"), says("3", "s")]);
    expect("ready", &[then(&[says("3", "1")]), compacted(json!({}))]);
    expect(
        "must server missing-tool-result",
        &[
            compacted(
                json!({"preservedSegment": {"anchorUuid": "s", "headUuid": "b", "tailUuid": "2"}}),
            ),
            compacted(json!({"preservedMessages": {"anchorUuid": "s", "uuids": ["a", "2"]}})),
        ],
    );
    let aside = with(says("3", ""), json!({"isSidechain": true}));
    assert!(outcome(&then(&[aside])).contains("missing-tool-result"));
    let failed =
        with(replies("e", "1", "e", text("API Error")), json!({"isApiErrorMessage": true}));
    expect("provider-error", &[then(&[failed])]);
    let body =
        json!({"model": "m", "messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]});
    expect("must server unexpected-tool-result", &[vec![says("1", ""), body]]);
    expect("ready", &[vec![says("1", "2"), says("2", "1")]]);
}

#[test]
fn an_excerpt_is_not_blamed_for_what_it_lacks() {
    let tail = [answers("r", "gone", "a"), says("2", "r")];
    expect("ready", &[tail.to_vec()]);
    expect("must server unexpected-tool-result", &[[&[says("1", "")], &tail[..]].concat()]);
}

#[test]
fn a_session_longer_than_its_memory_is_judged_whole() {
    let mut log = vec![says("r0", "")];
    for round in 1..=60 {
        let id = format!("u{}", if round == 55 { 2 } else { round });
        let (call, result) = (format!("c{round}"), format!("r{round}"));
        let block = with(tool_use(&id), json!({"input": {"text": "long ".repeat(20_000)}}));
        log.push(replies(&call, &format!("r{}", round - 1), &call, block));
        log.push(answers(&result, &call, if round == 40 { "other" } else { &id }));
    }
    let found = judge(lines(&log)).findings;
    let found: Vec<_> = found.iter().map(|it| (it.rule.code(), it.line)).collect();
    assert_eq!(
        found,
        [("missing-tool-result", 80), ("unexpected-tool-result", 81), ("reused-tool-use-id", 110)]
    );
}

#[test]
fn codex_is_followed_through_rollbacks_and_compactions() {
    let item = |payload: Value| json!({"type": "response_item", "payload": payload});
    let says = |text| json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]});
    let call =
        |kind| json!({"type": kind, "name": "sum", "arguments": "{}", "input": "", "call_id": "a"});
    let output = |kind| json!({"type": kind, "call_id": "a", "output": "5"});
    let log = |rest: &[Value]| {
        [&[json!({"type": "session_meta", "payload": {"id": "s"}}), item(says("Hi"))], rest]
            .concat()
    };
    let round = |asks, answers| log(&[item(call(asks)), item(output(answers)), item(says("Go"))]);
    let broken = |more: &[Value]| {
        let aborted = item(says("<turn_aborted>Stopped</turn_aborted>"));
        log(&[&[item(call("function_call")), aborted, item(says("Go"))], more].concat())
    };
    let back = |turns| json!({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": turns}});
    let compacted = |items| json!({"type": "compacted", "payload": {"replacement_history": items}});
    expect(
        "ready",
        &[
            round("function_call", "function_call_output"),
            round("custom_tool_call", "custom_tool_call_output"),
            round("local_shell_call", "function_call_output"),
            broken(&[back(2), item(says("Again"))]),
            broken(&[compacted(json!([says("Hi")]))]),
        ],
    );
    let early = vec![json!({"record_type": "state"}), call("function_call"), says("Go")];
    expect(
        "must server missing-tool-result",
        &[broken(&[]), broken(&[back(1), item(says("Again"))]), early],
    );
    let reply = item(json!({"type": "message", "role": "assistant", "content": "5"}));
    expect("policy server missing-tool-result", &[broken(&[reply])]);
    let orphan = compacted(json!([output("function_call_output")]));
    expect("must server unexpected-tool-result", &[log(&[orphan])]);
    expect("abandoned", &[log(&[item(call("function_call"))])]);
}

#[test]
fn pi_is_followed_through_branches_and_compactions() {
    let entry = |id, parent: &str, more| {
        with(json!({"id": id, "parentId": Some(parent).filter(|it| !it.is_empty())}), more)
    };
    let message = |id, parent, message: Value| {
        entry(id, parent, json!({"type": "message", "message": message}))
    };
    let call = |stop| {
        let call = json!({"type": "toolCall", "id": "call|fc_1", "name": "sum", "arguments": {}});
        with(assistant(json!([call])), json!({"stopReason": stop}))
    };
    let result = json!({"role": "toolResult", "toolCallId": "call|fc_1", "content": [text("5")]});
    let log = |stop, rest: &[Value]| {
        let header = json!({"type": "session", "version": 3, "id": "s", "cwd": "/"});
        [&[header, message("1", "", user(json!("Hi"))), message("2", "1", call(stop))], rest]
            .concat()
    };
    let (answer, says) =
        (message("3", "2", result), |parent| message("9", parent, user(json!("Go"))));
    let compaction =
        |kept| entry("4", "3", json!({"type": "compaction", "firstKeptEntryId": kept}));
    let edit =
        entry("3", "2", json!({"type": "context_edit", "targetId": "2", "replacement": null}));
    expect(
        "ready",
        &[
            log("toolUse", &[answer.clone(), says("3")]),
            log("toolUse", &[says("1")]),
            log("aborted", &[says("2")]),
            log("toolUse", &[answer.clone(), compaction("2"), says("4")]),
            log("toolUse", &[edit, says("3")]),
        ],
    );
    expect("must server missing-tool-result", &[log("toolUse", &[answer.clone(), says("2")])]);
    let mut first_version = log("toolUse", std::slice::from_ref(&answer));
    for entry in &mut first_version[1..] {
        entry.as_object_mut().unwrap().retain(|key, _| key != "id" && key != "parentId");
    }
    first_version.push(json!({"type": "compaction", "firstKeptEntryIndex": 3}));
    expect(
        "must server unexpected-tool-result",
        &[
            log("error", &[answer.clone(), says("3")]),
            log("toolUse", &[answer, compaction("3"), says("4")]),
            first_version,
        ],
    );
    expect("provider-error", &[log("error", &[])]);
    let went_on = log("toolUse", &[says("2"), message("10", "9", assistant(json!([text("5")])))]);
    let judged = judge(lines(&went_on));
    assert_eq!((judged.findings, judged.summary.overruled), (vec![], 1));
}

#[test]
fn a_session_is_read_however_it_was_saved() {
    let log = [calls_a_and_b(), vec![answers("r", "b", "b"), says("2", "r")]].concat();
    let pretty: String = log.iter().map(|entry| format!("{entry:#}\n")).collect();
    let windows = format!("\u{feff}{}", lines(&log).replace('\n', "\r\n"));
    for saved in [pretty, windows, format!("{:#}", json!(log))] {
        let judged = judge(&saved);
        assert_eq!(judged.summary.format.as_deref(), Some("Claude Code session"));
        let pointers: Vec<_> = judged.findings.iter().map(|found| &found.pointer).collect();
        assert_eq!(pointers, ["/content/0"], "{saved}");
    }
}
