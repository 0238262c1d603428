//! What is sent to a provider, spelt out in the provider's own shape.

use samploop::{machine::Failure, provider::Unsupported};

use super::*;

fn image() -> Value {
    json!({ "type": "image", "mimeType": "image/png", "data": "AAAA" })
}

fn everything() -> Value {
    json!({
        "maxTokens": 9, "systemPrompt": "Be brief.", "temperature": 0.5, "stopSequences": ["END"],
        "toolChoice": { "mode": "required" },
        "tools": [{ "name": "sum", "description": "Add", "inputSchema": { "type": "object" } }],
        "messages": [
            user(text("Go.")),
            assistant([text("On it."), tool_use("a", "sum"), tool_use("b", "sum")]),
            user([
                json!({ "type": "tool_result", "toolUseId": "a", "content": [text("See"), image()] }),
                json!({ "type": "tool_result", "toolUseId": "b", "content": [], "isError": true }),
            ]),
        ],
    })
}

#[test]
fn anthropic_body() {
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "AAAA" });
    let expected = json!({
        "model": "m", "max_tokens": 9, "system": "Be brief.", "temperature": 0.5,
        "stop_sequences": ["END"], "tool_choice": { "type": "any" },
        "tools": [{ "name": "sum", "description": "Add", "input_schema": { "type": "object" } }],
        "messages": [
            user([text("Go.")]),
            assistant([text("On it."), tool_use("a", "sum"), tool_use("b", "sum")]),
            user([
                json!({ "type": "tool_result", "tool_use_id": "a", "content": [text("See"), { "type": "image", "source": source }] }),
                json!({ "type": "tool_result", "tool_use_id": "b", "content": [text("[tool error]")], "is_error": true }),
            ]),
        ],
    });
    assert_eq!(value(&outgoing(Api::Anthropic, &everything()).unwrap().body), expected);
}

#[test]
fn chat_completions_body() {
    let call = |id| json!({ "id": id, "type": "function", "function": { "name": "sum", "arguments": r#"{"n":1}"# } });
    for (api, limit) in [(Api::OpenAi, "max_completion_tokens"), (Api::Compatible, "max_tokens")] {
        let expected = json!({
            "model": "m", limit: 9, "temperature": 0.5, "stop": ["END"], "tool_choice": "required",
            "tools": [{ "type": "function", "function": { "name": "sum", "description": "Add", "parameters": { "type": "object" } } }],
            "messages": [
                { "role": "system", "content": "Be brief." },
                user("Go."),
                { "role": "assistant", "content": "On it.", "tool_calls": [call("a"), call("b")] },
                { "role": "tool", "tool_call_id": "a", "content": [text("See"), text("[An image, which follows the tool results.]")] },
                { "role": "tool", "tool_call_id": "b", "content": "[tool error]" },
                user([
                    text("[The images from the tool results above, in order.]"),
                    json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } }),
                ]),
            ],
        });
        assert_eq!(value(&outgoing(api, &everything()).unwrap().body), expected);
    }
}

#[test]
fn a_stand_in_is_stable_and_never_takes_a_real_name() {
    let sent = |names: &[&str]| {
        let mut params = everything();
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        params["tools"] = names.iter().map(tool).collect();
        let body = value(&outgoing(Api::Anthropic, &params).unwrap().body);
        let tools = body["tools"].as_array().unwrap().iter();
        tools.map(|tool| tool["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let stand_in = sent(&["a.b"]).remove(0);
    assert_eq!(sent(&["a/b", "a.b"])[1], stand_in);
    let both = sent(&["a.b", &stand_in]);
    assert_eq!(both[1], stand_in);
    assert_ne!(both[0], stand_in);
}

#[test]
fn meta_cannot_add_anything_but_thinking() {
    let mut call = tool_use("a", "sum");
    call["_meta"] = json!({
        "samploop/anthropic": [{ "index": 0, "block": text("unseen") }],
        "samploop/openai": { "content": "unseen" },
    });
    for api in Api::ALL {
        let request = outgoing(api, &round(&json!([call]), &json!([]))).unwrap();
        assert!(!request.body.contains("unseen"));
    }
}

#[test]
fn an_error_names_what_cannot_be_held_and_where() {
    let link = json!({ "type": "resource_link", "name": "a", "uri": "file:///a" });
    let params = round(&json!([tool_use("a", "sum")]), &json!([link]));
    let offset = params.to_string().find(&link.to_string()).unwrap();
    for api in Api::ALL {
        let error = outgoing(api, &params).unwrap_err();
        assert_eq!(error, Error::Unsupported { what: Unsupported::Resource, offset });
        assert_eq!(error.failure(), Failure::Permanent);
    }
}
