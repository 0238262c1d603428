//! A verdict covers what was read, and a file that is not read gets none.

use serde_json::{Value, json};

use crate::{check, json, wire::*};

fn reply_to_sampling() -> Value {
    reply(1, text("5"))
}

#[test]
fn a_file_whose_requests_are_not_read_is_named_and_never_judged() {
    let reply = sampled(text("5"));
    let response = with(reply.clone(), json!({"type": "message", "stop_reason": "end_turn"}));
    let repr = r#"{'messages': [{'role': 'tool', 'content': '{"n": 1}'}], 'model': 'm'}"#;
    let call = json!({"type": "tool-call", "toolCallId": "a", "toolName": "sum", "input": {}});
    let sdk = json!([user(json!([text("Hi")])), assistant(json!([call]))]);
    let hidden = with(assistant(json!([tool_use("a")])), json!({"condenseParent": "c"}));
    let body = json!({"model": "m", "messages": [user(json!("Hi"))]});
    let function = json!({"function": {"name": "sum", "arguments": {}}});
    let ollama = json!({"model": "m", "messages": [
        {"role": "assistant", "tool_calls": [function]}, {"role": "tool", "tool_name": "sum"},
    ]});
    let exchange =
        json!({"request": {"method": "POST", "uri": "/mcp", "body": reply_to_sampling()}});
    for (file, looks_like) in [
        (ollama.to_string(), "Ollama"),
        (json!({"a": 1, "interactions": [exchange]}).to_string(), "MCP traffic in a recording"),
        (format!("POST Request Sent from LiteLLM:\n-d '{repr}'\nRAW:\n{response}"), "LiteLLM"),
        (format!("sending {repr}\n{reply}"), "as Python prints it"),
        (format!("sending {repr}\n{body}"), "as Python prints it"),
        (format!("request: (elided)\n{reply}"), "no request"),
        (sdk.to_string(), "AI SDK"),
        (json!({"messages": sdk, "maxTokens": 9}).to_string(), "AI SDK"),
        (json!([user(json!("Hi")), hidden]).to_string(), "Roo Code"),
        (json!([{"type": "ai", "data": {"additional_kwargs": {}}}]).to_string(), "LangChain"),
        (json!([{"parts": [{"part_kind": "text"}]}]).to_string(), "pydantic-ai"),
        (json!({"span": {"input": body.to_string()}}).to_string(), "inside other data"),
        (json!([{"role": "user", "text": "Hi"}]).to_string(), "own form of messages"),
        (response.to_string(), "a provider's response"),
        ("interactions: []\nversion: 1".into(), "VCR.py cassette without"),
        ("PK\x03\x04 {\"".into(), "zip"),
    ] {
        let (status, report) = json(&["-"], &file);
        assert_eq!((status, &report["verdict"]), (2, &Value::Null), "{file}");
        assert_eq!(report["findings"], json!([]), "{file}");
        let error = report["errors"][0]["message"].as_str().unwrap();
        assert!(error.contains(looks_like), "{file}\n{error}");
    }
}

#[test]
fn the_report_names_the_format_and_the_rules_that_were_not_judged() {
    let run = [call(1), ask(0, &[]), reply(0, text("5")), done(1)];
    let output = json!({"type": "function_call_output", "call_id": "a", "output": "5"});
    let stored = json!({"model": "gpt-5", "previous_response_id": "r", "input": [output]});
    let gemini = json!([{"role": "user", "parts": [{"text": "Hi"}]}]);
    let guarded = json!({"messages": [user(json!([{"guardContent": {"text": {"text": "Hi"}}}]))]});
    for (log, format, unjudged) in [
        (vec![guarded], "Bedrock Converse request", Some("pending-tool-use")),
        (session(&run), "MCP JSON-RPC", None),
        (run.to_vec(), "MCP JSON-RPC", Some("missing-tools-capability")),
        (vec![params(&history(&[]))], "MCP sampling request", Some("pending-tool-use")),
        (vec![stored], "OpenAI Responses request", Some("unexpected-tool-result")),
        (vec![gemini], "Gemini generateContent request", Some("reasoning-dropped")),
    ] {
        let (status, report) = json(&["-"], lines(&log));
        let (file, text) = (&report["files"][0], check(&["-"], lines(&log)).stdout);
        assert_eq!((status, &file["format"]), (0, &json!(format)));
        assert!(text.starts_with(&format!("read as: {format}\n")), "{text}");
        assert_eq!(text.contains("not judged: "), unjudged.is_some(), "{text}");
        match unjudged {
            Some(code) => {
                assert!(file["unjudged"].to_string().contains(code) && text.contains(code))
            }
            None => assert_eq!(file["unjudged"], json!([])),
        }
    }
}
