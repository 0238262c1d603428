//! A request to Chat Completions: OpenAI's own if `strict`, and else a compatible server's.

use super::*;

pub(super) const NOTE: &str = "[An image, which follows the tool results.]";
pub(super) const HEADING: &str = "[The images from the tool results above, in order.]";

pub(super) fn params(body: &Value, strict: bool) -> Option<Value> {
    let stops = match &body["stop"] {
        stop @ (Value::Null | Value::Array(_)) => list(stop),
        stop => std::slice::from_ref(stop),
    };
    need(stops.len() <= 4 || !strict)?;
    let tokens = match [&body["max_completion_tokens"], &body["max_tokens"]] {
        [Value::Null, Value::Null] => 4096,
        [Value::Null, limit] | [limit, Value::Null] => whole(limit)?,
        [limit, _] => whole(limit).filter(|_| !strict)?,
    };
    need(tokens > 0)?;

    let (mut system, mut messages, mut previous) = (None::<String>, Vec::<Value>::new(), "");
    for sent in list(&body["messages"]) {
        let role = sent["role"].as_str()?;
        let blocks = match role {
            "assistant" => assistant(sent, strict)?,
            "tool" => vec![result(sent, strict)?],
            "function" => vec![text("[function]")],
            "user" | "system" | "developer" => parts(sent, strict)?,
            _ => return None,
        };
        match (std::mem::replace(&mut previous, role), role, messages.last_mut()) {
            (_, "system" | "developer", None) => {
                let system = system.get_or_insert_default();
                *system += if system.is_empty() { "" } else { "\n" };
                *system += &joined(&blocks, "\n");
            }
            ("tool", "tool", Some(results)) => results["content"].as_array_mut()?.extend(blocks),
            ("tool", "user", Some(results)) => match with_images(results, &blocks) {
                Some(whole) => *results = whole,
                None => messages.push(message(false, blocks)),
            },
            _ => messages.push(message(role == "assistant", blocks)),
        }
    }
    let (tools, mode) = tools(body, strict)?;
    Some(json!({
        "messages": messages,
        "maxTokens": tokens,
        "systemPrompt": system,
        "stopSequences": stops,
        "tools": tools,
        "toolChoice": mode.map(|mode| json!({ "mode": mode })),
    }))
}

fn tools(body: &Value, strict: bool) -> Option<(Vec<Value>, Option<&str>)> {
    fn name(tool: &Value) -> &str {
        words(&tool[tool["type"].as_str().unwrap_or("function")]["name"])
    }
    let (all, choice, mut tools) = (list(&body["tools"]), &body["tool_choice"], Vec::new());
    for definition in all {
        let untyped =
            !strict && definition["type"].is_null() && definition.get("function").is_some();
        if untyped || definition["type"].as_str()? == "function" {
            need(is_word(name(definition), 64) || !strict)?;
            tools.push(tool(&definition["function"], &definition["function"]["parameters"])?);
        }
    }
    need(choice.is_null() || body["tools"].is_array() || !strict)?;
    let untyped = !strict && choice["type"].is_null() && choice.get("function").is_some();
    let (allowed, mode) = match if untyped { "function" } else { words(&choice["type"]) } {
        _ if choice.is_null() => (all, None),
        "function" | "custom" => {
            need(all.iter().any(|tool| name(tool) == name(choice)))?;
            (std::slice::from_ref(choice), Some("required"))
        }
        "allowed_tools" => {
            let allowed = &choice["allowed_tools"];
            (list(&allowed["tools"]), mode(&allowed["mode"]).or(Some("auto")))
        }
        _ if choice == "any" && !strict => (all, Some("required")),
        _ => (all, Some(mode(choice)?)),
    };
    tools.retain(|tool| allowed.iter().any(|allowed| tool["name"] == name(allowed)));
    Some((tools, mode))
}

pub(super) fn mode(word: &Value) -> Option<&str> {
    word.as_str().filter(|word| ["auto", "required", "none"].contains(word))
}

fn assistant(sent: &Value, strict: bool) -> Option<Vec<Value>> {
    optional(&sent["tool_calls"], Value::is_array)?;
    need(sent["tool_calls"] != json!([]) || !strict)?;
    let stand_ins = ["tool_calls", "function_call", "audio", "refusal"];
    let silent = sent["content"].is_null() && stand_ins.iter().any(|key| !sent[key].is_null());
    let mut blocks = if silent { Vec::new() } else { parts(sent, strict)? };
    blocks.retain(|block| *block != text(""));
    for (index, call) in list(&sent["tool_calls"]).iter().enumerate() {
        let untyped = !strict && call["type"].is_null();
        let (id, kind) =
            (call["id"].as_str()?, if untyped { "function" } else { call["type"].as_str()? });
        let key = match kind {
            "function" => "arguments",
            "custom" => "input",
            _ => return None,
        };
        let (name, written) = (call[kind]["name"].as_str()?, &call[kind][key]);
        need(written.is_string())?;
        need(id.chars().count() <= 40 && is_word(name, usize::MAX) || !strict)?;
        let input = arguments(written).unwrap_or_else(|| json!({ key: written }));
        blocks.push(tool_use(sent, index, name, input));
    }
    Some(blocks)
}

pub(super) fn is_nothing(written: &Value) -> bool {
    written.is_null()
        || written == "null"
        || written.as_str().is_some_and(|it| it.trim().is_empty())
}

pub(super) fn arguments(written: &Value) -> Option<Value> {
    let input = match written.as_str() {
        _ if is_nothing(written) => json!({}),
        Some(text) if nests_within(text, 120) => text.parse().ok()?,
        _ => written.clone(),
    };
    input.is_object().then_some(input)
}

/// The `index`th call of `message`. The first carries the message's reasoning.
pub(super) fn tool_use(message: &Value, index: usize, name: &str, input: Value) -> Value {
    let call = &message["tool_calls"][index];
    let mut block =
        json!({ "type": "tool_use", "id": words(&call["id"]), "name": name, "input": input });
    let reasoning = ["reasoning_content", "reasoning", "reasoning_details"];
    let reasoning = reasoning.iter().filter(|_| index == 0).map(|&key| (key, &message[key]));
    for (key, value) in reasoning.chain([("extra_content", &call["extra_content"])]) {
        if !value.is_null() {
            block["_meta"]["samploop/openai"][key] = value.clone();
        }
    }
    block
}

fn result(sent: &Value, strict: bool) -> Option<Value> {
    Some(marked(sent["tool_call_id"].as_str()?, parts(sent, strict)?))
}

/// A result whose first line may say whether it failed.
pub(super) fn marked(id: &str, mut blocks: Vec<Value>) -> Value {
    let first = blocks.first().map_or("", |block| words(&block["text"])).to_owned();
    let (line, rest) = first.split_once('\n').unwrap_or((&first, ""));
    if ["[tool error]", "[tool result]"].contains(&line) {
        blocks[0] = text(rest);
    }
    blocks.retain(|block| *block != text(""));
    tool_result(id, blocks, line == "[tool error]")
}

pub(super) fn inline_image(url: &str) -> Option<Value> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(json!({ "type": "image", "mimeType": kind, "data": data }))
}

/// `results` with an image of `blocks` in place of each note, if that is all that `blocks` are.
fn with_images(results: &Value, blocks: &[Value]) -> Option<Value> {
    need(blocks.len() > 1 && blocks[0] == text(HEADING))?;
    let (mut results, mut images) = (results.clone(), blocks[1..].iter());
    for result in results["content"].as_array_mut()? {
        for note in result["content"].as_array_mut()?.iter_mut().filter(|it| **it == text(NOTE)) {
            *note = images.next().filter(|block| block["type"] == "image")?.clone();
        }
    }
    images.next().is_none().then_some(results)
}

fn parts(sent: &Value, strict: bool) -> Option<Vec<Value>> {
    if let Some(words) = sent["content"].as_str() {
        return Some(vec![text(words)]);
    }
    let part = |part: &Value| {
        let kind = part["type"].as_str()?;
        let (inner, from_user) = (&part[kind], sent["role"] == "user");
        let block = match kind {
            "text" | "refusal" => Some(text(inner.as_str()?)),
            "image_url" if from_user => {
                inline_image(inner.as_str().filter(|_| !strict).or(inner["url"].as_str())?)
            }
            "input_audio" if from_user => {
                let (data, format) = (inner["data"].as_str()?, inner["format"].as_str()?);
                let known = [("wav", "audio/wav"), ("mp3", "audio/mpeg")];
                let known = known.into_iter().find(|row| row.0 == format);
                known.map(|row| json!({ "type": "audio", "mimeType": row.1, "data": data }))
            }
            _ if kind == "file" && from_user || !strict => None,
            _ => return None,
        };
        Some(block.unwrap_or_else(|| text(&format!("[{kind}]"))))
    };
    sent["content"].as_array()?.iter().map(part).collect()
}
