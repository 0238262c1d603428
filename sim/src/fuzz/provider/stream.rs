//! Puts a stream of server-sent events together, as a client would.

use serde_json::{Value, json};

fn append(whole: &mut Value, piece: &Value) -> Option<()> {
    *whole = [whole.as_str().unwrap_or_default(), piece.as_str()?].concat().into();
    Some(())
}

pub(super) fn anthropic(stream: &str) -> Option<Value> {
    let (mut message, mut input) = (Value::Null, Value::Null);
    let events =
        stream.strip_suffix("event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n")?;
    for event in events.split_terminator("\n\n") {
        let (name, data) = event.strip_prefix("event: ")?.split_once("\ndata: ")?;
        let data = data.parse().ok().filter(|data: &Value| data["type"] == name)?;
        let (block, delta) = (format!("/content/{}", data["index"]), &data["delta"]);
        match name {
            "message_start" => message = data["message"].clone(),
            "content_block_start" => {
                let start = &data["content_block"];
                // Clients take a block's content from the deltas alone.
                let parts = ["text", "thinking", "input"].map(|key| &start[key]);
                let is_empty =
                    |part: &&Value| part.is_null() || **part == "" || **part == json!({});
                parts.iter().all(is_empty).then_some(())?;
                message["content"].as_array_mut()?.push(start.clone());
            }
            "content_block_delta" => match delta["type"].as_str()?.strip_suffix("_delta")? {
                "input_json" => append(&mut input, &delta["partial_json"])?,
                key => append(message.pointer_mut(&block)?.get_mut(key)?, &delta[key])?,
            },
            "content_block_stop" if input.is_string() => {
                message.pointer_mut(&block)?["input"] = input.take().as_str()?.parse().ok()?;
            }
            "message_delta" => {
                message["stop_reason"] = delta["stop_reason"].clone();
                message["usage"]["output_tokens"] = data["usage"]["output_tokens"].clone();
            }
            _ => {}
        }
    }
    Some(message)
}

pub(super) fn openai(stream: &str) -> Option<Value> {
    let (mut message, mut finish, mut last) = (json!({ "refusal": null }), json!(null), None);
    for event in stream.strip_suffix("data: [DONE]\n\n")?.split_terminator("\n\n") {
        let chunk: &Value = last.insert(event.strip_prefix("data: ")?.parse().ok()?);
        let Some(choice) = chunk["choices"].get(0) else { continue };
        finish = choice["finish_reason"].clone();
        for (key, piece) in choice["delta"].as_object()? {
            match (key.as_str(), &mut message[key]) {
                ("content", content) if piece.is_string() => append(content, piece)?,
                ("tool_calls", calls) => add_call(calls, piece[0].clone())?,
                (_, field) => *field = piece.clone(),
            }
        }
    }
    let mut whole = last.filter(|chunk| chunk["object"] == "chat.completion.chunk")?;
    whole["object"] = "chat.completion".into();
    whole["choices"] =
        json!([{ "index": 0, "message": message, "logprobs": null, "finish_reason": finish }]);
    Some(whole)
}

fn add_call(calls: &mut Value, mut piece: Value) -> Option<()> {
    let index = piece.as_object_mut()?.remove("index")?.as_u64()?;
    if calls.is_null() {
        *calls = json!([]);
    }
    match calls.get_mut(index as usize) {
        Some(call) => append(&mut call["function"]["arguments"], &piece["function"]["arguments"])?,
        None => calls.as_array_mut()?.push(piece),
    }
    Some(())
}

/// The last event holds the whole response, which the events before it have to add up to.
pub(super) fn responses(stream: &str) -> Option<Value> {
    let (mut items, mut written, mut last) = (Vec::new(), json!(""), None);
    let mut open = Value::Null;
    for (number, event) in stream.split_terminator("\n\n").enumerate() {
        let (name, data) = event.strip_prefix("event: ")?.split_once("\ndata: ")?;
        let data = data.parse().ok().filter(|data: &Value| data["type"] == name)?;
        let is_in_place = data["output_index"].is_null() || data["output_index"] == items.len();
        (data["sequence_number"] == number && is_in_place).then_some(())?;
        (data["item_id"].is_null() || data["item_id"] == open).then_some(())?;
        match name.strip_prefix("response.")? {
            "output_item.added" => (written, open) = (json!(""), data["item"]["id"].clone()),
            "output_item.done" => {
                let item = &data["item"];
                let whole = match item["type"].as_str()? {
                    "function_call" => &item["arguments"],
                    "message" => &item["content"][0]["text"],
                    _ => &item["summary"][0]["text"],
                };
                (written == whole.as_str().unwrap_or_default()).then_some(())?;
                items.push(item.clone());
            }
            end @ ("completed" | "incomplete") => {
                last = Some(data["response"].clone()).filter(|response| response["status"] == end);
            }
            name if name.ends_with(".done") => {
                [&data["text"], &data["arguments"], &data["part"]["text"]]
                    .contains(&&written)
                    .then_some(())?;
            }
            name if name.ends_with(".delta") => append(&mut written, &data["delta"])?,
            _ => {}
        }
    }
    last.filter(|response| response["output"] == Value::from(items))
}
