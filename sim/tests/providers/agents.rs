//! An agent's request, judged by its provider's rules.

use samploop::admit::Level;

use super::*;

/// Each finding as its code and where it points in the body.
fn judged(api: Api, messages: &[Value], more: &Value) -> Vec<String> {
    let mut body = json!({ "model": "m", "max_tokens": 9, "messages": messages });
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    let text = format!("{body:#}");
    let document = Document::parse(&text).unwrap();
    let findings = Incoming::read(api, document.root()).findings;
    assert!(findings.iter().all(|finding| finding.level == Level::Must));
    findings
        .iter()
        .map(|it| format!("{} {}", it.rule, document.root().pointer_to(it.offset)))
        .collect()
}

#[track_caller]
fn expect(api: Api, after_question: &[Value], expected: &[&str]) {
    assert_eq!(judged(api, &[&[user("Go.")], after_question].concat(), &Value::Null), expected);
}

fn uses(ids: &[&str]) -> Value {
    assistant(ids.iter().map(|id| tool_use(id, "sum")).collect::<Value>())
}

fn result(id: &str) -> Value {
    json!({ "type": "tool_result", "tool_use_id": id, "content": "3" })
}

fn calls(ids: &[&str]) -> Value {
    let call = |id| json!({ "id": id, "type": "function", "function": { "name": "sum", "arguments": "{\"n\":" } });
    json!({ "role": "assistant", "content": null, "tool_calls": ids.iter().map(call).collect::<Value>() })
}

fn tool(id: &str) -> Value {
    json!({ "role": "tool", "tool_call_id": id, "content": "" })
}

#[test]
fn anthropic_accepts() {
    let accepts = |messages: &[Value]| expect(Api::Anthropic, messages, &[]);
    accepts(&[uses(&["a"]), user([result("a"), text("Go on.")])]);
    accepts(&[uses(&["a", "b"]), user([result("b")]), user([result("a")]), user("Go on.")]);
    accepts(&[uses(&["a"]), assistant("Wait."), user([result("a")])]);
    accepts(&[uses(&["a"]), user([json!({ "type": "tool_result", "tool_use_id": "a" })])]);
    accepts(&[json!({ "role": "system", "content": "Be brief." }), assistant("")]);
    accepts(&[
        assistant([
            json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} }),
            json!({ "type": "web_search_tool_result", "tool_use_id": "s", "content": [] }),
        ]),
        user([json!({ "type": "document", "source": { "type": "file", "file_id": "f" } })]),
    ]);
    accepts(&[user(json!([])), assistant(json!([])), user("Well?")]);
    let directive =
        json!({ "role": "system", "content": [], "output_config": { "effort": "low" } });
    assert!(judged(Api::Anthropic, &[directive, user("Go.")], &Value::Null).is_empty());
    let mut running = result("a");
    running["status"] = json!("running");
    accepts(&[uses(&["a"]), user([running]), assistant("Waiting."), user([result("a")])]);
}

#[test]
fn anthropic_refuses() {
    let refuses = |messages: &[Value], finding| expect(Api::Anthropic, messages, &[finding]);
    let (a, answer) = (uses(&["a"]), user([result("a")]));
    refuses(&[uses(&["a", "b"]), answer.clone()], "missing-tool-result /messages/1/content/1");
    refuses(
        &[a.clone(), user([text("Here:"), result("a")])],
        "mixed-tool-result /messages/2/content/1",
    );
    refuses(&[a.clone(), user("Here:"), answer.clone()], "mixed-tool-result /messages/3/content/0");
    refuses(&[assistant("Hm."), answer.clone()], "unexpected-tool-result /messages/2/content/0");
    refuses(
        &[a.clone(), answer.clone(), answer.clone()],
        "duplicate-tool-result /messages/3/content/0",
    );
    refuses(
        &[uses(&["a", "a"]), user([result("a"), result("a")])],
        "duplicate-tool-use-id /messages/1/content/1",
    );
    refuses(&[uses(&["a.b"]), user([result("a.b")])], "malformed-message /messages/1/content/0/id");
    refuses(&[assistant([text("")]), user("Well?")], "malformed-message /messages/1/content/0");
    refuses(&[assistant("Hm."), user(json!([]))], "malformed-message /messages/2/content");
    refuses(&[assistant("It is ")], "malformed-message /messages/1");
    refuses(&[json!({ "role": "tool", "content": "3" })], "wrong-role /messages/1/role");
    let silent = json!({ "type": "tool_result", "tool_use_id": "a", "is_error": true });
    refuses(&[a, user([silent])], "malformed-message /messages/2/content/0");
}

#[test]
fn openai_accepts() {
    let accepts = |messages: &[Value]| expect(Api::OpenAi, messages, &[]);
    accepts(&[calls(&["a", "b.c"]), tool("b.c"), tool("a"), user(""), user(json!([]))]);
    accepts(&[calls(&["call_0"]), tool("call_0"), calls(&["call_0"]), tool("call_0")]);
    accepts(&[json!({ "role": "developer", "content": [text("Be brief.")] }), assistant("")]);
    accepts(&[user([
        json!({ "type": "file", "file": { "file_id": "f" } }),
        json!({ "type": "image_url", "image_url": { "url": "https://example.com/a.png" } }),
    ])]);
}

#[test]
fn openai_refuses() {
    let refuses = |messages: &[Value], finding| expect(Api::OpenAi, messages, &[finding]);
    refuses(&[calls(&["a", "b"]), tool("a")], "missing-tool-result /messages/1/tool_calls/1");
    refuses(
        &[calls(&["a"]), user("Here:"), tool("a")],
        "missing-tool-result /messages/1/tool_calls/0",
    );
    refuses(&[tool("a")], "unexpected-tool-result /messages/1");
    refuses(&[calls(&["a"]), tool("a"), tool("a")], "duplicate-tool-result /messages/3");
    refuses(&[assistant(Value::Null)], "malformed-message /messages/1/content");
    refuses(&[json!({ "role": "model", "content": "Hi" })], "wrong-role /messages/1/role");

    let long = "a".repeat(41);
    let mut picture = tool("a");
    picture["content"] = json!([{ "type": "image_url", "image_url": { "url": "data:," } }]);
    for (messages, finding) in [
        (vec![calls(&[])], "malformed-message /messages/1/tool_calls"),
        (vec![calls(&[&long]), tool(&long)], "malformed-message /messages/1/tool_calls/0/id"),
        (vec![calls(&["a"]), picture], "malformed-message /messages/2/content/0"),
    ] {
        refuses(&messages, finding);
        expect(Api::Compatible, &messages, &[]);
    }
}

#[test]
fn a_system_message_cannot_come_first_for_anthropic() {
    let messages = [json!({ "role": "system", "content": "Be brief." }), user("Go.")];
    assert_eq!(judged(Api::Anthropic, &messages, &Value::Null), ["wrong-role /messages/0/role"]);
}

#[test]
fn openai_refuses_a_repeated_id_only_if_it_is_answered_twice() {
    for (results, level) in [(1, Level::Policy), (2, Level::Must)] {
        let messages = [vec![user("Go."), calls(&["a", "a"])], vec![tool("a"); results]].concat();
        let findings =
            incoming(Api::OpenAi, &json!({ "model": "m", "messages": messages })).findings;
        assert!(!findings.is_empty() && findings.iter().all(|finding| finding.level == level));
    }
}

#[test]
fn anthropic_has_accepted_an_id_from_an_earlier_round() {
    let round = [uses(&["a"]), user([result("a")])];
    let messages = [&[user("Go.")][..], &round, &round].concat();
    let body = json!({ "model": "m", "max_tokens": 9, "messages": messages });
    let findings = incoming(Api::Anthropic, &body).findings;
    let found: Vec<_> = findings.iter().map(|it| (it.rule.code(), it.level)).collect();
    assert_eq!(found, [("reused-tool-use-id", Level::Should)]);
}

#[test]
fn the_inside_of_a_schema_is_not_judged() {
    let schema = json!({ "type": "object", "properties": { "anything": true } });
    for (api, tool) in [
        (Api::Anthropic, json!({ "name": "a", "input_schema": schema })),
        (
            Api::OpenAi,
            json!({ "type": "function", "function": { "name": "a", "parameters": schema } }),
        ),
    ] {
        assert!(judged(api, &[user("Go.")], &json!({ "tools": [tool] })).is_empty());
    }
}

#[test]
fn settings_are_judged() {
    let dotted = json!([{ "type": "function", "function": { "name": "a.b" } }]);
    for (api, more, place) in [
        (Api::OpenAi, json!({ "tool_choice": "auto" }), "/tool_choice"),
        (Api::OpenAi, json!({ "max_completion_tokens": 9 }), "/max_tokens"),
        (Api::OpenAi, json!({ "tools": dotted }), "/tools/0/function/name"),
        (Api::Anthropic, json!({ "tools": dotted }), "/tools/0"),
        (Api::Anthropic, json!({ "max_tokens": null }), "/max_tokens"),
        (Api::Anthropic, json!({ "temperature": 1.5 }), "/temperature"),
        (Api::Anthropic, json!({ "tool_choice": { "type": "tool", "name": "a" } }), "/tool_choice"),
    ] {
        assert_eq!(judged(api, &[user("Go.")], &more), [format!("malformed-message {place}")]);
    }
}

#[test]
fn params_offer_only_what_the_model_may_call() {
    let schema = json!({ "type": "object" });
    let anthropic = json!({
        "model": "m", "max_tokens": 4096, "system": [text("Be brief.")], "messages": [user("Go.")],
        "tools": [{ "type": "web_search_20250305", "name": "web_search" }, { "name": "a", "input_schema": schema }, { "name": "b", "input_schema": schema }],
        "tool_choice": { "type": "tool", "name": "b", "disable_parallel_tool_use": true },
    });
    let function = |name| json!({ "type": "function", "function": { "name": name } });
    let openai = json!({
        "model": "m", "messages": [{ "role": "system", "content": "Be brief." }, user("Go.")],
        "tools": [{ "type": "custom", "custom": { "name": "c" } }, function("a"), function("b")],
        "tool_choice": function("b"), "parallel_tool_calls": false,
    });
    let expected = json!({
        "maxTokens": 4096, "systemPrompt": "Be brief.", "messages": [user([text("Go.")])],
        "tools": [{ "name": "b", "inputSchema": schema }], "toolChoice": { "mode": "required" },
    });
    for (api, body) in [(Api::Anthropic, anthropic), (Api::OpenAi, openai)] {
        let read = incoming(api, &body);
        assert_eq!(
            (value(&read.params), read.parallel, read.findings),
            (expected.clone(), false, vec![])
        );
    }
}

#[test]
fn a_body_shows_its_api() {
    let of = |body: Value| Api::of(Document::parse(&body.to_string()).unwrap().root());
    let body = |model, message| json!({ "model": model, "max_tokens": 9, "messages": [message] });
    assert_eq!(of(body("gpt", uses(&["a"]))), Some(Api::Anthropic));
    assert_eq!(of(body("claude", tool("a"))), Some(Api::OpenAi));
    assert_eq!(of(body("claude", user("Go."))), Some(Api::Anthropic));
    assert_eq!(of(body("llama", user("Go."))), Some(Api::OpenAi));
    assert_eq!(of(json!({ "maxTokens": 9, "messages": [] })), None);
    assert_eq!(Api::at("/v1/chat/completions"), Some(Api::OpenAi));
    assert_eq!(Api::at("/v1/messages/count_tokens"), None);
}
