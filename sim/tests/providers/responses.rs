//! What endpoints really send.

use samploop::{
    machine::{Failure, Usage},
    provider::{Reply, Response},
};

use super::*;

const SPEND_CAP: &str = r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#;

fn outcome(api: Api, response: &Response<'_>) -> Result<Reply, Error> {
    let history = round(&json!([tool_use("call_0", "sum")]), &json!([]));
    outgoing(api, &history).unwrap().outcome(response)
}

fn chat(message: &Value, finish: &str) -> Result<Value, Error> {
    let body = json!({ "choices": [{ "message": message, "finish_reason": finish }] }).to_string();
    outcome(Api::Compatible, &Response::new(200, &body)).map(|reply| value(&reply.result))
}

fn calls(calls: &[(Value, Value)]) -> Value {
    let call = |(id, arguments): &(_, _)| json!({ "id": id, "function": { "name": "sum", "arguments": arguments } });
    json!({ "role": "assistant", "content": "", "tool_calls": calls.iter().map(call).collect::<Value>() })
}

#[test]
fn arguments() {
    let input = |arguments, finish| {
        chat(&calls(&[(json!("a"), arguments)]), finish).map(|it| it["content"][0]["input"].clone())
    };
    for nothing in [json!(""), json!(" "), json!("null"), Value::Null] {
        assert_eq!(input(nothing.clone(), "tool_calls"), Ok(json!({})));
        assert_eq!(input(nothing, "length"), Err(Error::InterruptedCall));
    }
    for readable in [json!("{\n\"n\": 1}"), json!({ "n": 1 })] {
        assert_eq!(input(readable.clone(), "tool_calls"), Ok(json!({ "n": 1 })));
        assert_eq!(input(readable, "content_filter"), Err(Error::InterruptedCall));
    }
    let deep = format!(r#"{{"n":{}{}}}"#, "[".repeat(125), "]".repeat(125));
    for unreadable in [r#"{"n": "#, "{}{}", "[1]", r#""{}""#, r#"{},"name":"other""#, &deep] {
        assert_eq!(input(json!(unreadable), "tool_calls"), Err(Error::UnreadableArguments));
        assert_eq!(input(json!(unreadable), "length"), Err(Error::InterruptedCall));
    }
}

#[test]
fn missing_and_reused_ids_are_replaced_but_twins_stay_twins() {
    let ids = |sent: &[Value]| {
        let sent: Vec<_> = sent.iter().map(|id| (id.clone(), json!("{}"))).collect();
        let result = chat(&calls(&sent), "stop").unwrap();
        assert_eq!(result["stopReason"], "toolUse");
        let blocks = result["content"].as_array().unwrap().iter();
        blocks.map(|block| block["id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let mut fresh = ids(&[json!("call_1"), json!("call_0"), json!(""), Value::Null]);
    assert_eq!(fresh[0], "call_1");
    fresh.extend(["call_0".into(), String::new()]);
    assert_eq!(std::collections::BTreeSet::from_iter(fresh).len(), 6);
    let twins = ids(&[json!("call_0"), json!("call_0")]);
    assert_eq!(twins[0], twins[1]);
}

#[test]
fn thinking_goes_back_in_its_place_and_cached_tokens_count() {
    let content = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "c2ln" },
        text("First."),
        tool_use("a", "sum"),
        { "type": "redacted_thinking", "data": "c2Vj" },
        tool_use("b", "sum"),
    ]);
    let usage = json!({ "input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 4 });
    let body = json!({ "role": "assistant", "content": content, "stop_reason": "tool_use", "usage": usage });
    let reply = outcome(Api::Anthropic, &Response::new(200, &body.to_string())).unwrap();
    assert_eq!(reply.usage, Some(Usage { input_tokens: 321, output_tokens: 4 }));

    let next = round(&value(&reply.result)["content"], &json!([]));
    let sent = value(&outgoing(Api::Anthropic, &next).unwrap().body);
    assert_eq!(sent["messages"][1]["content"], content);
    assert!(!outgoing(Api::OpenAi, &next).unwrap().body.contains("c2ln"));
}

fn said(words: &str) -> Value {
    let content = json!([{ "type": "output_text", "text": words, "annotations": [] }]);
    json!({ "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary", "content": content })
}

fn function_call(id: &str) -> Value {
    json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "sum", "arguments": "{}" })
}

#[test]
fn reasoning_items_go_back_in_their_place_with_the_ids_of_what_follows() {
    let reasoning =
        |id| json!({ "type": "reasoning", "id": id, "summary": [], "encrypted_content": "c2Vj" });
    let output = [
        reasoning("rs_1"),
        said("First."),
        function_call("a"),
        reasoning("rs_2"),
        function_call("b"),
    ];
    let body = json!({ "status": "completed", "output": output, "error": null }).to_string();
    let reply = outcome(Api::Responses, &Response::new(200, &body)).unwrap();
    let next = round(&value(&reply.result)["content"], &json!([]));
    let sent = value(&outgoing(Api::Responses, &next).unwrap().body);
    assert_eq!(sent["input"].as_array().unwrap()[1..6], output);
    assert!(!outgoing(Api::Anthropic, &next).unwrap().body.contains("c2Vj"));
}

#[test]
fn stop_sequences_are_applied_to_a_reply_of_responses() {
    let params = json!({ "maxTokens": 16, "stopSequences": ["", "Q:", "END"], "messages": [user(text("Go."))] });
    let body = json!({ "output": [said("Five. END Q: more"), function_call("a")] }).to_string();
    let reply = outgoing(Api::Responses, &params).unwrap().outcome(&Response::new(200, &body));
    let result = value(&reply.unwrap().result);
    assert_eq!(
        (&result["content"], &result["stopReason"]),
        (&text("Five. "), &json!("stopSequence"))
    );
}

#[test]
fn geminis_compatible_endpoint_is_charged_for_thinking_and_heard_in_errors() {
    let usage = json!({ "prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 3030 });
    let body = json!({ "choices": [{ "message": assistant("5") }], "usage": usage }).to_string();
    let reply = outcome(Api::Compatible, &Response::new(200, &body)).unwrap();
    assert_eq!(reply.usage, Some(Usage { input_tokens: 20, output_tokens: 3010 }));
    let error = Response::new(400, r#"[{"error":{"code":400,"message":"No such model."}}]"#);
    assert_eq!(error.message().unwrap(), "No such model.");
}

#[test]
fn reasoning_goes_back_to_a_compatible_server() {
    let mut message = calls(&[(json!("a"), json!("{}")), (json!("b"), json!("{}"))]);
    message["reasoning_content"] = json!("Hm.");
    message["tool_calls"][1]["extra_content"] =
        json!({ "google": { "thought_signature": "c2ln" } });
    let next = round(&chat(&message, "tool_calls").unwrap()["content"], &json!([]));
    let sent = &value(&outgoing(Api::Compatible, &next).unwrap().body)["messages"][1];
    for place in ["/reasoning_content", "/tool_calls/1/extra_content"] {
        assert_eq!(sent.pointer(place), message.pointer(place));
    }
}

#[test]
fn an_unfinished_answer_says_so() {
    let refusal = chat(&json!({ "content": null, "refusal": "No." }), "stop").unwrap();
    assert_eq!((&refusal["content"], &refusal["stopReason"]), (&text("No."), &json!("refusal")));
    assert_eq!(chat(&assistant("Hal"), "length").unwrap()["stopReason"], "maxTokens");
    assert_eq!(chat(&assistant("Hal"), "abort").unwrap()["stopReason"], "abort");
    let full = r#"{"role":"assistant","content":[],"stop_reason":"model_context_window_exceeded"}"#;
    let reply = outcome(Api::Anthropic, &Response::new(200, full)).unwrap();
    assert_eq!((&value(&reply.result)["stopReason"], reply.usage), (&json!("maxTokens"), None));
}

#[test]
fn failures() {
    let busy = |retry_after_ms| Failure::Busy { retry_after_ms };
    let cases = [
        (429, None, None, "", busy(2000)),
        (429, Some("1.5"), None, "", busy(1500)),
        (429, Some("3"), Some("20"), "", busy(20)),
        (429, Some("-1"), Some("NaN"), "", busy(2000)),
        (429, Some("1e99"), None, "", busy(u64::MAX)),
        (429, Some("1"), None, r#"{"error":{"code":"insufficient_quota"}}"#, Failure::Permanent),
        (
            429,
            None,
            None,
            r#"{"error":{"code":"project_spend_limit_exceeded"}}"#,
            Failure::Permanent,
        ),
        (429, None, None, SPEND_CAP, Failure::Permanent),
        (529, None, None, "", busy(2000)),
        (503, None, None, "<html>", busy(2000)),
        (500, None, None, "", Failure::Provider),
        (502, Some("4"), None, "", busy(4000)),
        (408, None, None, "", Failure::Provider),
        (400, None, None, "", Failure::Permanent),
        (401, Some("1"), None, "", Failure::Permanent),
        (302, None, None, "", Failure::Permanent),
        (200, None, None, r#"{"error":{"code":429}}"#, busy(2000)),
        (200, None, None, r#"{"error":"out of memory"}"#, Failure::Provider),
        (200, None, None, "<html>", Failure::Provider),
        (200, None, None, r#"{"choices":[]}"#, Failure::Provider),
    ];
    for (status, retry_after, retry_after_ms, body, expected) in cases {
        for api in Api::ALL {
            let response = Response { status, retry_after, retry_after_ms, body };
            assert_eq!(outcome(api, &response).unwrap_err().failure(), expected, "{status} {body}");
        }
    }
}

#[test]
fn a_key_that_the_provider_echoes_stays_out_of_errors() {
    for api in Api::ALL {
        let body = api.error_body(401, "Wrong key sk-secret");
        let response = Response::new(401, &body);
        let error = outcome(api, &response).unwrap_err();
        assert!(!format!("{error} {error:?} {response:?}").contains("sk-secret"));
        assert_eq!(response.message().unwrap(), "Wrong key sk-secret");
    }
}
