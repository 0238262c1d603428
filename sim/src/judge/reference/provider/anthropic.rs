//! A request to Anthropic Messages.

use super::*;

const MARK: &str = "[tool error]";

pub(super) fn params(body: &Value) -> Option<Value> {
    let stops = &body["stop_sequences"];
    optional(stops, Value::is_array)?;
    need(list(stops).iter().all(|stop| !words(stop).trim().is_empty()))?;
    let system = match &body["system"] {
        Value::Null => None,
        system => {
            let blocks =
                inner(system).filter(|it| system.is_string() || !it.contains(&text("")))?;
            Some(joined(&blocks, "\n"))
        }
    };
    let stored = is_stored(Api::Anthropic, body);
    need(!stored || body["system"].is_null() && body["tools"].is_null())?;
    let (tools, mode) = tools(body, stored)?;
    Some(json!({
        "messages": messages(list(&body["messages"]), stored)?,
        "maxTokens": whole(&body["max_tokens"]).filter(|&tokens| tokens >= 0)?,
        "systemPrompt": system,
        "stopSequences": stops,
        "tools": tools,
        "toolChoice": mode.map(|mode| json!({ "mode": mode })),
    }))
}

fn tools(body: &Value, stored: bool) -> Option<(Vec<Value>, Option<&'static str>)> {
    let (all, choice, mut tools) = (list(&body["tools"]), &body["tool_choice"], Vec::new());
    let named = |name: &str| all.iter().filter(|tool| tool["name"] == name).count();
    for definition in all {
        need(definition["name"].as_str().is_none_or(|name| named(name) == 1))?;
        let (kind, schema) = (&definition["type"], &definition["input_schema"]);
        if kind.is_null() || kind == "custom" || kind == "function" {
            need(is_word(words(&definition["name"]), 128) && schema["type"] == "object")?;
            tools.push(tool(definition, schema)?);
        }
    }
    let mode = match words(&choice["type"]) {
        _ if choice.is_null() => None,
        "auto" => Some("auto"),
        "none" => Some("none"),
        "any" if stored || !all.is_empty() => Some("required"),
        "tool" if stored || named(words(&choice["name"])) == 1 => {
            tools.retain(|tool| tool["name"] == choice["name"]);
            Some("required")
        }
        _ => return None,
    };
    Some((tools, mode))
}

fn messages(sent: &[Value], stored: bool) -> Option<Vec<Value>> {
    let is_empty = |message: &&Value| {
        message["content"] == json!([])
            || message["content"].as_str().is_some_and(|text| text.trim().is_empty())
    };
    let is_directive =
        |it: &&Value| it["role"] == "system" && is_empty(it) && it.get("output_config").is_some();
    let sent: Vec<_> = sent.iter().filter(|message| !is_directive(message)).collect();
    let (mut messages, mut running, mut left) = (Vec::new(), Vec::new(), sent.len());
    for turn in sent.chunk_by(|one, next| one["role"] == next["role"]) {
        let role = words(&turn[0]["role"]);
        need(
            role == "user"
                || role == "assistant"
                || role == "system" && (stored || !messages.is_empty()),
        )?;
        let (assistant, mut results, mut rest) = (role == "assistant", Vec::new(), Vec::new());
        need(assistant || !turn.iter().all(is_empty))?;
        left -= turn.len();
        for value in turn.iter().map(|message| &message["content"]) {
            if !value.is_array() {
                rest.push(text(value.as_str()?));
            }
            let speaks =
                |source| block(source).is_some_and(|it| it["type"] == "text" && !is_blank(&it));
            for source in list(value) {
                let block = block(source)?;
                need(block != text("") && (!is_blank(&block) || list(value).iter().any(speaks)))?;
                if block["type"] != "tool_result" {
                    rest.push(block);
                    continue;
                }
                let id = &source["tool_use_id"];
                if !running.contains(&id) {
                    need(rest.is_empty() || assistant)?;
                    results.push(block);
                }
                running.retain(|&other| other != id);
                running.extend((source["status"] == "running").then_some(id));
            }
        }
        if let Some(last) = rest.iter().rfind(|block| !is_blank(block)) {
            let open =
                last["type"] == "text" && words(&last["text"]).ends_with(char::is_whitespace);
            need(!(open && assistant && left == 0))?;
        }
        let only_results = rest.is_empty() && !results.is_empty();
        messages.extend((!results.is_empty()).then(|| message(assistant, results)));
        messages.extend((!only_results).then(|| message(assistant, rest)));
    }
    Some(messages)
}

fn is_blank(block: &Value) -> bool {
    block["type"] == "text" && words(&block["text"]).trim().is_empty()
}

/// A system prompt, or a result's content.
fn inner(value: &Value) -> Option<Vec<Value>> {
    if let Some(words) = value.as_str() {
        return Some(vec![text(words)]);
    }
    let fits = |it: &Value| it["type"] != "tool_use" && it["type"] != "tool_result";
    value.as_array()?.iter().map(|source| block(source).filter(fits)).collect()
}

fn block(block: &Value) -> Option<Value> {
    Some(match block["type"].as_str()? {
        "text" => text(block["text"].as_str()?),
        "image" if block["source"]["type"] == "base64" => {
            let kind = block["source"]["media_type"].as_str()?;
            need(matches!(kind.strip_prefix("image/")?, "jpeg" | "png" | "gif" | "webp"))?;
            json!({ "type": "image", "mimeType": kind, "data": block["source"]["data"].as_str()? })
        }
        "image" => block["source"].as_object().map(|_| text("[image]"))?,
        "thinking" => block["signature"].as_str().map(|_| block.clone())?,
        "redacted_thinking" => block.clone(),
        "tool_use" => {
            let id = block["id"].as_str().filter(|id| id.is_empty() || is_word(id, usize::MAX))?;
            let (name, input) = (block["name"].as_str()?, block["input"].as_object()?);
            json!({ "type": "tool_use", "id": id, "name": name, "input": input })
        }
        "tool_result" => result(block)?,
        "image_url" | "input_audio" | "input_text" | "output_text" => return None,
        "audio" | "resource" | "resource_link" => return None,
        other => text(&format!("[{other}]")),
    })
}

fn result(block: &Value) -> Option<Value> {
    let [content, is_error, status] = ["content", "is_error", "status"].map(|key| &block[key]);
    need(is_error.is_null() || is_error.is_boolean() && status.is_null())?;
    let mut blocks = if content.is_null() { Vec::new() } else { inner(content)? };
    let failed = is_error == true || status == "failed";
    if failed {
        need(
            !joined(&blocks, "").is_empty() && list(content).iter().all(|it| it["type"] == "text"),
        )?;
        if blocks.iter().all(|block| is_blank(block) || block["text"] == MARK) {
            blocks.pop();
        }
    }
    Some(tool_result(block["tool_use_id"].as_str()?, blocks, failed))
}
