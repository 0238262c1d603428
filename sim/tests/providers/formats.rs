//! Telling the five formats apart, and judging a request on what it shows.

use samploop_sim::formats::{Format, Route, judge};

use super::*;

fn format_of(value: &Value) -> Option<Format> {
    Format::of(Document::parse(&value.to_string()).unwrap().root())
}

/// Each finding as its level, its code and where it points.
fn judged(url: &str, body: &Value) -> Vec<String> {
    let text = format!("{body:#}");
    let document = Document::parse(&text).unwrap();
    let findings = judge(&Route::at(url).unwrap(), document.root()).findings;
    let place = |offset| document.root().pointer_to(offset);
    findings.iter().map(|it| format!("{} {} {}", it.level, it.rule, place(it.offset))).collect()
}

fn call(id: &str) -> Value {
    json!({ "type": "function_call", "call_id": id, "name": "sum", "arguments": "{}" })
}

fn output(id: &str) -> Value {
    json!({ "type": "function_call_output", "call_id": id, "output": "3" })
}

fn gemini(role: &str, parts: impl Into<Value>) -> Value {
    json!({ "role": role, "parts": parts.into() })
}

fn function_call(name: &str) -> Value {
    json!({ "functionCall": { "name": name, "args": {} } })
}

fn function_response(name: &str) -> Value {
    json!({ "function_response": { "name": name, "response": { "output": name } } })
}

fn bedrock_use(id: &str) -> Value {
    json!({ "toolUse": { "toolUseId": id, "name": "sum", "input": {} } })
}

fn bedrock_result(id: &str) -> Value {
    json!({ "toolResult": { "toolUseId": id, "content": [{ "text": "3" }] } })
}

#[test]
fn a_body_or_its_messages_show_the_format() {
    let result = json!({ "type": "tool_result", "tool_use_id": "a" });
    let tool = json!({ "role": "tool", "tool_call_id": "a", "content": "3" });
    for (format, key, message) in [
        (Format::Chat, "messages", tool),
        (Format::Anthropic, "messages", user([result])),
        (Format::Responses, "input", output("a")),
        (Format::Gemini, "contents", gemini("user", [function_response("sum")])),
        (Format::Bedrock, "messages", user([bedrock_result("a")])),
    ] {
        assert_eq!(format_of(&json!([message])), Some(format));
        assert_eq!(format_of(&json!({ key: [message] })), Some(format));
        assert_eq!(format_of(&json!({ "model": "m", key: [message] })), Some(format));
    }
    for other in [
        json!([user([text("Go.")]), assistant([tool_use("a", "sum")])]),
        json!({ "model": "m", "maxTokens": 9, "messages": [user("Go.")] }),
        json!([user("Go."), assistant([json!({ "type": "tool-call", "toolCallId": "a" })])]),
        json!([{ "kind": "request", "parts": [{ "part_kind": "user-prompt" }] }]),
        json!({ "model": "text-embedding-3-small", "input": "Go." }),
        json!([]),
    ] {
        assert_eq!(format_of(&other), None, "{other}");
    }
}

#[test]
fn a_url_shows_the_format_and_the_model() {
    let at = |url| Route::at(url).map(|it| (it.format, it.model.unwrap_or_default(), it.stream));
    let streamed = "https://example.com/v1beta/models/gemini-3:streamGenerateContent?alt=sse";
    assert_eq!(at(streamed), Some((Format::Gemini, "gemini-3".into(), true)));
    assert_eq!(
        at("/model/nova-v1%3A0/converse"),
        Some((Format::Bedrock, "nova-v1:0".into(), false))
    );
    assert_eq!(at("/messages?beta=true"), Some((Format::Anthropic, String::new(), false)));
    assert_eq!(at("/v1/threads/thread_1/messages"), None);
    for other in ["/v1/messages/count_tokens", "/v1/completions", "https://messages", ""] {
        assert_eq!(at(other), None);
    }
}

#[test]
fn responses_pairs_calls_with_later_outputs() {
    let judged = |input: Value| judged("/responses", &json!({ "model": "gpt-5", "input": input }));
    assert_eq!(
        judged(json!([call("a"), user("Wait."), call("b"), output("b"), output("a")])),
        [""; 0]
    );
    assert_eq!(
        judged(json!([call("a"), call("b"), output("a")])),
        ["must missing-tool-result /input/1"]
    );
    assert_eq!(judged(json!([user("Go."), output("a")])), ["must unexpected-tool-result /input/1"]);
    let reasoning = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    assert_eq!(judged(json!([reasoning, user("Go.")])), ["must reasoning-dropped /input/0"]);
    assert_eq!(
        judged(json!([reasoning, reasoning, assistant("Hi.")])),
        ["must malformed-message /input/1/id"]
    );
}

#[test]
fn stored_state_may_hold_the_calls() {
    let result = json!({ "type": "tool_result", "tool_use_id": "a" });
    let thread = json!({ "type": "continue", "previous_message_id": "msg_1" });
    for (url, body) in [
        ("/responses", json!({ "previous_response_id": "resp_1", "input": [output("a")] })),
        ("/responses", json!({ "conversation": "conv_1", "input": [output("a")] })),
        (
            "/responses",
            json!({ "input": [{ "type": "item_reference", "id": "fc_1" }, output("a")] }),
        ),
        ("/messages", json!({ "max_tokens": 9, "thread": thread, "messages": [user([result])] })),
    ] {
        assert_eq!(judged(url, &body), [""; 0]);
    }
    let body = json!({ "previous_response_id": "resp_1", "input": [output("a"), call("b")] });
    assert_eq!(judged("/responses", &body), ["must missing-tool-result /input/1"]);
}

#[test]
fn gemini_answers_every_call_in_the_next_turn() {
    let judged = |contents: &[Value]| {
        judged("/models/gemini-2.5-flash:generateContent", &json!({ "contents": contents }))
    };
    let go = || gemini("user", [json!({ "text": "Go." })]);
    let calls = |names: &[&str]| {
        gemini("model", names.iter().map(|it| function_call(it)).collect::<Value>())
    };
    let answers = |names: &[&str]| {
        gemini("user", names.iter().map(|it| function_response(it)).collect::<Value>())
    };
    assert_eq!(
        judged(&[go(), calls(&["a", "a"]), calls(&["b"]), answers(&["b", "a", "a"])]),
        [""; 0]
    );
    assert_eq!(
        judged(&[go(), calls(&["a", "b"]), answers(&["b"]), answers(&["a"])]),
        [
            "must missing-tool-result /contents/1/parts/0",
            "must unexpected-tool-result /contents/3/parts/0"
        ]
    );
    assert_eq!(
        judged(&[calls(&["a"]), answers(&["a"])]),
        ["must malformed-message /contents/0/parts/0"]
    );
    assert_eq!(
        judged(&[go(), gemini("model", json!([])), go()]),
        ["must malformed-message /contents/1"]
    );
}

#[test]
fn gemini_3_needs_the_signatures_of_the_current_turn() {
    let go = gemini("user", [json!({ "text": "Go." })]);
    let round = [
        go.clone(),
        gemini("model", [function_call("a")]),
        gemini("user", [function_response("a")]),
    ];
    let url = "/models/gemini-3-pro-preview:generateContent";
    assert_eq!(
        judged(url, &json!({ "contents": round })),
        ["must reasoning-dropped /contents/1/parts/0"]
    );
    let later = [&round[..], &[go]].concat();
    assert_eq!(judged(url, &json!({ "contents": later })), [""; 0]);
}

#[test]
fn bedrock_goes_by_the_model() {
    let judged = |model: &str, messages: &[Value]| {
        let body = json!({ "messages": messages, "toolConfig": { "tools": [] } });
        judged(&format!("/model/{model}/converse"), &body)
    };
    let (nova, claude) = ("us.amazon.nova-pro-v1%3A0", "anthropic.claude-sonnet-4-5");
    let go = || user([json!({ "text": "Go." })]);
    let greeting = [assistant([json!({ "text": "Hi." })]), go()];
    assert_eq!(judged(nova, &greeting), ["must malformed-message /messages/0/role"]);
    assert_eq!(judged(claude, &greeting), [""; 0]);
    let calls = assistant([bedrock_use("a"), bedrock_use("b")]);
    let split = [go(), calls, user([bedrock_result("a")]), user([bedrock_result("b")])];
    assert_eq!(judged(nova, &split), ["must missing-tool-result /messages/1/content/1"]);
    let unsigned =
        assistant([json!({ "reasoningContent": { "reasoningText": { "text": "Hm." } } })]);
    assert_eq!(
        judged(claude, &[go(), unsigned, go()]),
        ["must reasoning-dropped /messages/1/content/0/reasoningContent"]
    );
}

#[test]
fn bedrock_needs_tools_for_tool_blocks_and_content_for_errors() {
    let silent = json!({ "toolResult": { "toolUseId": "a", "content": [], "status": "error" } });
    let messages = json!([assistant([bedrock_use("a")]), user([silent])]);
    assert_eq!(
        judged("/model/m/converse", &json!({ "messages": messages })),
        [
            "must malformed-message /messages/0/content/0",
            "must malformed-message /messages/1/content/0/toolResult"
        ]
    );
    assert_eq!(
        judged("/model/m/converse", &messages),
        ["must malformed-message /1/content/0/toolResult"]
    );
}

#[test]
fn a_rule_of_one_host_is_a_must_only_there() {
    let call =
        json!({ "id": "a", "type": "function", "function": { "name": "sum", "arguments": "{}" } });
    let body = json!({ "model": "deepseek-v4-pro", "messages": [
        { "role": "assistant", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "a", "content": "3" },
    ] });
    let at = |host: &str| judged(&format!("{host}/chat/completions"), &body);
    assert_eq!(at("https://api.deepseek.com"), ["must reasoning-dropped /messages/0/tool_calls/0"]);
    assert_eq!(at(""), ["should reasoning-dropped /messages/0/tool_calls/0"]);
    assert_eq!(at("https://example.com"), [""; 0]);
}

#[test]
fn what_live_providers_took_is_accepted() {
    let image = json!({ "type": "image_url", "image_url": "https://example.com/a.png" });
    let mistral = json!({
        "model": "mistral-large-latest", "messages": [user([image])],
        "tools": [{ "function": { "name": "sum" } }], "tool_choice": "any",
    });
    assert_eq!(judged("/chat/completions", &mistral), [""; 0]);
    let mut named = mistral;
    named["tool_choice"] = json!({ "function": { "name": "sum" } });
    assert_eq!(judged("/chat/completions", &named), [""; 0]);
    let search = json!({ "type": "tool_search_call", "call_id": "a", "execution": "client" });
    assert_eq!(judged("/responses", &json!({ "input": [search, output("a")] })), [""; 0]);
    let spaced = [user("Go."), assistant([text("One."), text(" "), text("Two.")]), user("Go.")];
    assert_eq!(judged("/messages", &json!({ "max_tokens": 9, "messages": spaced })), [""; 0]);
}
