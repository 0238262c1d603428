//! A stream, put together as a client would, says what the plain response does.

use samploop::machine::Usage;

use super::*;

fn respond(api: Api, stream: bool) -> String {
    let mut call = tool_use("a", "sum");
    call["_meta"] = json!({
        "samploop/anthropic": [{ "index": 0, "block": { "type": "thinking", "thinking": "Hm.", "signature": "c2ln" } }],
    });
    let content = [text("🦀\n\ndata: x"), call, tool_use("b", "sum")];
    let result = json!({ "role": "assistant", "model": "m", "content": content }).to_string();
    let body = json!({
        "model": "m", "max_tokens": 9, "messages": [user("Go.")],
        "stream": stream, "stream_options": { "include_usage": true },
    });
    let usage = Usage { input_tokens: 3, output_tokens: 4 };
    incoming(api, &body).respond(Document::parse(&result).unwrap().root(), usage).unwrap()
}

fn append(whole: &mut Value, piece: &Value) {
    *whole = json!([whole.as_str(), piece.as_str()].map(Option::unwrap_or_default).concat());
}

#[test]
fn anthropic_stream() {
    let (mut message, mut input) = (Value::Null, Value::Null);
    let stream = respond(Api::Anthropic, true);
    assert!(stream.ends_with("data: {\"type\":\"message_stop\"}\n\n"));
    for event in stream.split_terminator("\n\n") {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let data = value(data);
        assert_eq!(data["type"], name);
        let (index, delta) = (data["index"].as_u64().unwrap_or(0) as usize, &data["delta"]);
        match name {
            "message_start" => message = data["message"].clone(),
            "content_block_start" => {
                message["content"].as_array_mut().unwrap().push(data["content_block"].clone());
            }
            "content_block_delta" => {
                match delta["type"].as_str().unwrap().strip_suffix("_delta").unwrap() {
                    "input_json" => append(&mut input, &delta["partial_json"]),
                    key => append(&mut message["content"][index][key], &delta[key]),
                }
            }
            "content_block_stop" if input.is_string() => {
                message["content"][index]["input"] = value(input.take().as_str().unwrap());
            }
            "message_delta" => {
                message["stop_reason"] = delta["stop_reason"].clone();
                message["usage"]["output_tokens"] = data["usage"]["output_tokens"].clone();
            }
            _ => {}
        }
    }
    assert_eq!(message, value(&respond(Api::Anthropic, false)));
    assert_eq!(message["content"].as_array().unwrap().len(), 4);
}

#[test]
fn chat_completions_stream() {
    let (mut content, mut calls, mut finish, mut usage) =
        (json!(null), vec![], json!(null), json!(null));
    let stream = respond(Api::OpenAi, true);
    for event in stream.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n") {
        let chunk = value(event.strip_prefix("data: ").unwrap());
        assert_eq!(chunk["object"], "chat.completion.chunk");
        let Some(choice) = chunk["choices"].get(0) else {
            usage = chunk["usage"].clone();
            continue;
        };
        finish = choice["finish_reason"].clone();
        append(&mut content, &choice["delta"]["content"]);
        if let Some(mut call) = choice["delta"]["tool_calls"].get(0).cloned() {
            let index = call.as_object_mut().unwrap().remove("index").unwrap().as_u64().unwrap();
            match calls.get_mut(index as usize) {
                Some::<&mut Value>(known) => {
                    append(&mut known["function"]["arguments"], &call["function"]["arguments"])
                }
                None => calls.push(call),
            }
        }
    }
    let plain = value(&respond(Api::OpenAi, false));
    let message =
        json!({ "role": "assistant", "content": content, "refusal": null, "tool_calls": calls });
    assert_eq!(message, plain["choices"][0]["message"]);
    assert_eq!(
        (finish, &usage, &usage["total_tokens"]),
        (json!("tool_calls"), &plain["usage"], &json!(7))
    );
}
