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
            "tools": [{ "type": "function", "function": { "name": "sum", "description": "Add", "parameters": { "type": "object", "properties": {} } } }],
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
fn responses_body() {
    let mut params = everything();
    params["maxTokens"] = 16.into();
    let call = |id| json!({ "type": "function_call", "call_id": id, "name": "sum", "arguments": r#"{"n":1}"# });
    let input_text = |words| json!({ "type": "input_text", "text": words });
    let image = json!({ "type": "input_image", "detail": "auto", "image_url": "data:image/png;base64,AAAA" });
    let expected = json!({
        "model": "m", "max_output_tokens": 16, "instructions": "Be brief.", "temperature": 0.5,
        "store": false, "include": ["reasoning.encrypted_content"], "tool_choice": "required",
        "tools": [{ "type": "function", "strict": false, "name": "sum", "description": "Add", "parameters": { "type": "object", "properties": {} } }],
        "input": [
            user([input_text("Go.")]), assistant("On it."), call("a"), call("b"),
            { "type": "function_call_output", "call_id": "a", "output": [input_text("See"), image] },
            { "type": "function_call_output", "call_id": "b", "output": "[tool error]" },
        ],
    });
    assert_eq!(value(&outgoing(Api::Responses, &params).unwrap().body), expected);
    let error = outgoing(Api::Responses, &everything()).unwrap_err();
    assert!(error.to_string().contains("maxTokens"), "{error}");
}

fn schema_sent(schema: &Value) -> Value {
    let mut params = everything();
    params["tools"][0]["inputSchema"] = schema.clone();
    value(&outgoing(Api::Compatible, &params).unwrap().body)["tools"][0]["function"]["parameters"]
        .take()
}

#[test]
fn a_compatible_server_gets_references_written_out() {
    let to = |name: &str| json!({ "$ref": format!("#/$defs/{name}") });
    let unit = json!({ "type": "string", "enum": ["g", "kg"], "description": "A unit." });
    let mut schema = json!({
        "type": "object", "properties": { "unit": { "$ref": "#/$defs/alias", "description": "Mine." } },
        "$defs": { "alias": to("unit"), "unit": unit },
    });
    let inlined = json!({ "type": "string", "enum": ["g", "kg"], "description": "Mine." });
    assert_eq!(
        schema_sent(&schema),
        json!({ "type": "object", "properties": { "unit": inlined } })
    );

    schema["$defs"] = json!({ "tree": { "type": "array", "items": to("tree") } });
    schema["properties"] = json!({ "tree": to("tree") });
    let sent = schema_sent(&schema);
    assert_eq!(
        (&sent["properties"]["tree"], &sent["$defs"]),
        (&schema["$defs"]["tree"], &schema["$defs"])
    );

    // Each level is ten times the next.
    for level in 0..12 {
        schema["$defs"][level.to_string()] =
            json!({ "anyOf": vec![to(&(level + 1).to_string()); 10] });
    }
    schema["properties"] = json!({ "vast": to("0") });
    assert!(schema_sent(&schema).to_string().len() < 80_000);
}

#[test]
fn a_compatible_server_is_offered_nothing_when_it_must_answer() {
    let mut params = everything();
    params["toolChoice"]["mode"] = "none".into();
    let params = params.to_string();
    for (api, model, offers) in [
        (Api::Compatible, "qwen3", false),
        (Api::Compatible, "anthropic/claude-opus-5", true),
        (Api::OpenAi, "gpt-4.1", true),
    ] {
        let body = value(
            &Outgoing::new(api, model, Document::parse(&params).unwrap().root()).unwrap().body,
        );
        assert_eq!((body["tools"].is_array(), body["tool_choice"] == "none"), (offers, offers));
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
        "samploop/responses": [{ "index": 0, "block": { "type": "function_call", "name": "unseen" } }],
        "samploop/openai": { "content": "unseen" },
    });
    for api in Api::ALL {
        let request = outgoing(api, &round(&json!([call]), &json!([]))).unwrap();
        assert!(!request.body.contains("unseen"));
    }
}

#[test]
fn a_link_reaches_every_provider_as_text() {
    let link = json!({ "type": "resource_link", "name": "a", "uri": "file:///a" });
    let params = round(&json!([tool_use("a", "sum")]), &json!([link]));
    for api in Api::ALL {
        let body = outgoing(api, &params).unwrap().body;
        assert!(body.contains(&json!(link.to_string()).to_string()), "{body}");
    }
}

#[test]
fn an_error_names_what_cannot_be_held_and_where() {
    let blob = json!({ "type": "resource", "resource": { "blob": "AAAA", "uri": "file:///a" } });
    let params = round(&json!([tool_use("a", "sum")]), &json!([blob]));
    let offset = params.to_string().find(&blob.to_string()).unwrap();
    for api in Api::ALL {
        let error = outgoing(api, &params).unwrap_err();
        assert_eq!(error, Error::Unsupported { what: Unsupported::Resource, offset });
        assert_eq!(error.failure(), Failure::Permanent);
    }
}
