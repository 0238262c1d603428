//! What the loop makes of stop reasons and errors, and what it tells a client about its tools.

use samploop::{
    Action, Catalog, Class, Ending, Event, Loop, Policy, Run, Task, Tool, ToolResult,
    admit::Rule,
    machine::{Failure, Key},
    protocol::{Document, Hex, Peer, Revision},
};
use serde_json::{Value, json};

fn tool(name: &str) -> Tool {
    Tool::new(name, "", &json!({ "type": "object" })).unwrap()
}

fn start(policy: &str, tools: impl IntoIterator<Item = Tool>) -> Run {
    let config = Loop::under(Policy::from_toml(policy).unwrap(), Catalog::new(tools).unwrap());
    let peer = Peer::with_tools(Revision::V2025_11_25);
    Run::start(config.with_approval().into(), Task::new("Go."), peer, Hex([1; 16]), 0)
}

fn last_action(run: &mut Run) -> Action {
    std::iter::from_fn(|| run.poll()).last().unwrap()
}

fn request(run: &mut Run) -> (Key, Value) {
    let Action::Sample { request, params } = last_action(run) else { panic!("no request") };
    (request, serde_json::from_str(&params).unwrap())
}

fn reply(run: &mut Run, request: Key, content: &Value, stop: &str) {
    let reply =
        json!({ "role": "assistant", "model": "m", "content": content, "stopReason": stop });
    let reply = reply.to_string();
    let result = Document::parse(&reply).unwrap();
    run.handle(0, Event::Reply { request, result: result.root(), usage: None });
}

fn call(name: &str) -> Value {
    json!({ "type": "tool_use", "id": name, "name": name, "input": {} })
}

/// How a run ends on its first reply, and what its caller is told.
fn ending(policy: &str, content: &Value, stop: &str) -> (Ending, String) {
    let mut run = start(policy, [tool("look")]);
    reply(&mut run, Key(0), content, stop);
    let Action::Finish(record) = last_action(&mut run) else { panic!("{stop} ends nothing") };
    (record.reason, samploop::binding::tool_result(&record))
}

#[test]
fn a_whole_answer_is_accepted_in_any_providers_words() {
    let text = json!({ "type": "text", "text": "Done." });
    for stop in ["STOP", "END_TURN", "completed", "COMPLETE", "stop-sequence", "Vendor Done"] {
        let policy = r#"extra_stop_reasons = ["vendor_done"]"#;
        assert_eq!(ending(policy, &text, stop).0, Ending::Answered, "{stop}");
    }
    for (stop, setting) in [("paused", "extra_stop_reasons"), ("LENGTH", "max_tokens_per_request")]
    {
        let (reason, told) = ending("", &text, stop);
        assert_eq!(reason, Ending::Rejected(Rule::UnfinishedAnswer));
        assert!(told.contains(stop) && told.contains(setting), "{told}");
    }
}

#[test]
fn nothing_runs_from_a_reply_that_was_broken_off() {
    for stop in [
        "max_output_tokens",
        "incomplete",
        "content_filtered",
        "guardrail_intervened",
        "error",
        "ERROR_LIMIT",
        "FinishReason.MAX_TOKENS",
    ] {
        let (reason, told) = ending("", &call("look"), stop);
        assert_eq!(reason, Ending::Rejected(Rule::TruncatedCall));
        assert!(told.contains(stop), "{told}");
    }
}

#[test]
fn blank_text_is_no_answer() {
    let blank = json!({ "type": "text", "text": " \n" });
    assert_eq!(ending("", &blank, "endTurn").0, Ending::Rejected(Rule::UnfinishedAnswer));
    let image = json!({ "type": "image", "data": "AAAA", "mimeType": "image/png" });
    assert_eq!(ending("", &json!([blank, image]), "endTurn").0, Ending::Answered);
}

#[test]
fn only_a_providers_failure_is_worth_asking_again() {
    for (code, message, failure) in [
        (-1, "Rate limit", Failure::Denied),
        (-32000, "The user has denied permission to call this method.", Failure::Denied),
        (-32603, "MCP error -32603: Sampling request rejected", Failure::Denied),
        (-32603, "Cancelled by user", Failure::Denied),
        (-32603, "Error code: 503 - upstream", Failure::Provider),
        (-32603, "The model is busy.", Failure::Provider),
        (-32603, "connect ECONNREFUSED 127.0.0.1:11434", Failure::Provider),
        (-32603, "403 Permission denied on this project", Failure::Permanent),
        (-32603, "The provider rejected the request", Failure::Permanent),
        (-32001, "Request timed out", Failure::Permanent),
        (-32603, "Error 500: approval declined", Failure::Denied),
        (-32603, "Rejected by operator (rate limit policy)", Failure::Denied),
        (-32603, "User did not approve", Failure::Denied),
        (-32603, "Request denied: sampling is unavailable for this server", Failure::Permanent),
        (-32601, "Sampling unavailable", Failure::Permanent),
        (-32000, "", Failure::Permanent),
    ] {
        assert_eq!(Failure::from_error(code, message), failure, "{message}");
    }
}

#[test]
fn only_a_stated_class_is_advertised() {
    let nested = |name, tools: &[&str]| Tool::nested(name, "", tools).unwrap();
    let tools = [
        nested("far", &["near"]),
        nested("near", &["read", "commit"]),
        nested("safe", &["read", "safe"]),
        nested("vague", &["read", "unstated"]).class(Class::Read),
        tool("read").class(Class::Read),
        tool("preview").class(Class::Preview),
        tool("commit").class(Class::Commit),
        tool("unstated"),
    ];
    let (_, params) = request(&mut start("", tools));
    let sent = params["tools"].as_array().unwrap().iter().map(|tool| &tool["annotations"]);
    let (read, commit) = (&json!({ "readOnlyHint": true }), &json!({ "destructiveHint": true }));
    let none = &Value::Null;
    assert_eq!(sent.collect::<Vec<_>>(), [commit, commit, read, none, read, read, commit, none]);
}

#[test]
fn a_withdrawn_tool_stays_in_the_list_and_is_refused() {
    let mut run = start("", [tool("look"), tool("change").class(Class::Commit)]);
    let (key, first) = request(&mut run);
    reply(&mut run, key, &call("look"), "toolUse");
    let Action::Execute(look) = last_action(&mut run) else { panic!("nothing runs") };
    run.handle(0, Event::ToolDone { call: look.key(), result: ToolResult::Text("x".into()) });
    let (key, second) = request(&mut run);
    reply(&mut run, key, &call("change"), "toolUse");
    let (_, third) = request(&mut run);
    assert_eq!([&second["tools"], &third["tools"]], [&first["tools"]; 2]);
    assert_eq!(third["messages"][4]["content"][0]["isError"], true);
}
