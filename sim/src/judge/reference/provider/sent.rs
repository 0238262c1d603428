//! What a provider is sent for sampling params that it can take.
//!
//! The eight digits of a stand-in are not promised, and are written as zeros.

use std::collections::BTreeSet;

use super::{
    openai::{HEADING, NOTE},
    *,
};

const FAILED: &str = "[tool error]";
const SUCCEEDED: &str = "[tool result]";

/// The body of the request. A schema is `null` if it grows so much that the adapter may stop short.
pub fn body(api: Api, model: &str, params: Json<'_>) -> Value {
    let mut writer =
        Writer { api, used: BTreeSet::new(), renamed: BTreeSet::new(), items: BTreeSet::new() };
    let mut messages: Vec<_> =
        params.get("messages").items().flat_map(|message| writer.message(message)).collect();
    let mut system = params.get("systemPrompt").as_str().filter(|it| !it.trim().is_empty());
    if matches!(api, Api::OpenAi | Api::Compatible)
        && let Some(system) = system.take()
    {
        messages.insert(0, json!({ "role": "system", "content": system }));
    }
    let choice = params.get("toolChoice");
    let mode = choice.get("mode").as_str().unwrap_or("auto".into());
    let needs_tools =
        ["claude", "anthropic", "bedrock", "amazon"].iter().any(|it| model.contains(it));
    let is_withheld = api == Api::Compatible && mode == "none" && !needs_tools;
    let tools = params.get("tools").items().filter(|_| !is_withheld);
    let tools: Vec<_> = tools.map(|tool| writer.tool(tool)).collect();

    let [limit, turns, instructions, stops] = match api {
        Api::Anthropic => ["max_tokens", "messages", "system", "stop_sequences"],
        Api::OpenAi => ["max_completion_tokens", "messages", "", "stop"],
        Api::Compatible => ["max_tokens", "messages", "", "stop"],
        Api::Responses => ["max_output_tokens", "input", "instructions", ""],
    };
    let mut body = json!({ "model": model, limit: params.get("maxTokens").as_i64() });
    let mut set = |key: &str, value: Value| {
        if !key.is_empty() && !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty()) {
            body[key] = value;
        }
    };
    if choice.exists() && !tools.is_empty() {
        let own = json!({ "type": mode.replace("required", "any") });
        set("tool_choice", if api == Api::Anthropic { own } else { mode.into() });
    }
    if api == Api::Responses {
        let reasons =
            !["gpt-3", "gpt-4", "chatgpt-4", "ft:gpt-4"].iter().any(|it| model.starts_with(it));
        set("include", reasons.then(|| json!(["reasoning.encrypted_content"])).into());
        set("store", false.into());
    }
    set(turns, messages.into());
    set("tools", tools.into());
    set(instructions, system.into());
    set(stops, params.get("stopSequences").to_value());
    set("temperature", params.get("temperature").to_value());
    body
}

struct Writer {
    api: Api,
    /// The ids of calls, those of them that have a stand-in, and the ids of Responses' items.
    used: BTreeSet<String>,
    renamed: BTreeSet<String>,
    items: BTreeSet<String>,
}

impl Writer {
    fn tool(&self, tool: Json<'_>) -> Value {
        let mut sent = json!({ "name": self.name(tool) });
        if let Some(description) = tool.get("description").as_str() {
            sent["description"] = description.into();
        }
        let mut schema = tool.get("inputSchema").to_value();
        if self.api == Api::Anthropic {
            sent["input_schema"] = schema;
            return sent;
        }
        if schema.get("properties").or(schema.get("$ref")).is_none() {
            schema["properties"] = json!({});
        }
        if self.api == Api::Compatible && tool.get("inputSchema").raw().contains("$ref") {
            let inlined = inlined(&schema, &without_definitions(schema.clone()), &[], &mut 24);
            schema = inlined.filter(|it| it.to_string().len() < 60_000).unwrap_or_default();
        }
        sent["parameters"] = schema;
        if self.api != Api::Responses {
            return with(json!({ "type": "function" }), "function", sent);
        }
        with(with(sent, "type", "function"), "strict", false)
    }

    fn name(&self, holder: Json<'_>) -> String {
        let name = string(holder.get("name"));
        let longest = if self.api == Api::Anthropic { 128 } else { 64 };
        if is_word(&name, longest) { name } else { stand_in(&name) }
    }

    fn id(&mut self, id: Json<'_>, is_call: bool) -> String {
        let id = string(id);
        let is_allowed = match self.api {
            Api::Anthropic => is_word(&id, usize::MAX),
            Api::OpenAi => id.chars().count() <= 40,
            Api::Responses => id.chars().count() <= 64,
            Api::Compatible => true,
        };
        if is_call && !(self.used.insert(id.clone()) && is_allowed) {
            self.renamed.insert(id.clone());
        }
        if self.renamed.contains(&id) { stand_in(&id) } else { id }
    }

    fn message(&mut self, message: Json<'_>) -> Vec<Value> {
        let blocks: Vec<_> = message.get("content").one_or_many().collect();
        let first_use = blocks.iter().find(|block| block.get("type").is("tool_use"));
        let meta = first_use.map_or(Json::ABSENT, |first| first.get("_meta"));
        let role = string(message.get("role"));
        let has_results = blocks.iter().any(|block| block.get("type").is("tool_result"));
        match self.api {
            Api::Anthropic => vec![self.anthropic(&role, &blocks, meta.get("samploop/anthropic"))],
            Api::Responses if has_results => blocks.iter().map(|&it| self.output(it)).collect(),
            _ if has_results => self.tool_messages(&blocks),
            Api::Responses if role == "assistant" => {
                self.items(&blocks, meta.get("samploop/responses"))
            }
            _ if role == "assistant" => vec![self.assistant(&blocks, meta.get("samploop/openai"))],
            api => {
                let parts: Vec<_> = blocks.iter().map(|&block| plain(block)).collect();
                let content = if api != Api::Responses && is_text(&parts) {
                    joined(&parts, "\n").into()
                } else {
                    parts.iter().map(|it| part(api, it)).collect::<Value>()
                };
                vec![with(json!({ "role": "user" }), "content", content)]
            }
        }
    }

    fn anthropic(&mut self, role: &str, blocks: &[Json<'_>], carried: Json<'_>) -> Value {
        let is_shown =
            |block: &Value| block["type"] != "text" || !words(&block["text"]).trim().is_empty();
        let block = |&block: &Json<'_>| match &*string(block.get("type")) {
            "tool_use" => json!({
                "type": "tool_use", "id": self.id(block.get("id"), true), "name": self.name(block),
                "input": block.get("input").to_value(),
            }),
            "tool_result" => {
                let parts = returned(block).into_iter().filter(is_shown);
                let mut parts: Vec<_> = parts.map(|it| part(Api::Anthropic, &it)).collect();
                let id = self.id(block.get("toolUseId"), false);
                let mut result = json!({ "type": "tool_result", "tool_use_id": id });
                if block.get("isError").is_true() {
                    parts.extend(parts.iter().all(|it| it["text"] == FAILED).then(|| text(FAILED)));
                    result["is_error"] = true.into();
                }
                with(result, "content", parts)
            }
            _ => part(Api::Anthropic, &plain(block)),
        };
        let (mut content, mut next): (Vec<_>, _) = (blocks.iter().map(block).collect(), 0);
        for (index, block) in entries(carried) {
            if block["type"] == "thinking" && block["signature"].is_string()
                || block["type"] == "redacted_thinking" && block["data"].is_string()
            {
                next = index.clamp(next, content.len()) + 1;
                content.insert(next - 1, block);
            }
        }
        content.retain(is_shown);
        with(json!({ "role": role }), "content", content)
    }

    fn assistant(&mut self, blocks: &[Json<'_>], carried: Json<'_>) -> Value {
        let keep = |mut sent: Value, from: Json<'_>, keys: &[&str]| {
            for &key in keys.iter().filter(|key| !from.get(key).to_value().is_null()) {
                sent[key] = from.get(key).to_value();
            }
            sent
        };
        let (uses, texts): (Vec<Json<'_>>, Vec<Json<'_>>) =
            blocks.iter().partition(|it| it.get("type").is("tool_use"));
        let said = texts.iter().map(|it| string(it.get("text"))).collect::<Vec<_>>().join("\n");
        if uses.is_empty() {
            return json!({ "role": "assistant", "content": said });
        }
        let call = |block: Json<'_>| {
            let call = json!({
                "id": self.id(block.get("id"), true), "type": "function",
                "function": { "name": self.name(block), "arguments": block.get("input").raw() },
            });
            keep(call, block.get("_meta").get("samploop/openai"), &["extra_content"])
        };
        let message = json!({ "role": "assistant", "content": (!said.is_empty()).then_some(said) });
        let message = with(message, "tool_calls", uses.into_iter().map(call).collect::<Value>());
        keep(message, carried, &["reasoning_content", "reasoning", "reasoning_details"])
    }

    fn tool_messages(&mut self, results: &[Json<'_>]) -> Vec<Value> {
        let apart = |words: &str| [words, if words.ends_with(NOTE) { "\n" } else { "" }].concat();
        let (mut messages, mut images) = (Vec::new(), vec![text(HEADING)]);
        for &result in results {
            let parts = marked(result);
            let shown = |block: &Value| {
                images.extend((block["type"] == "image").then(|| part(self.api, block)));
                text(&block["text"].as_str().map_or(NOTE.into(), apart))
            };
            let content = match is_text(&parts) {
                true => apart(&joined(&parts, "\n")).into(),
                false => parts.iter().map(shown).collect::<Value>(),
            };
            let id = self.id(result.get("toolUseId"), false);
            messages.push(with(json!({ "role": "tool", "tool_call_id": id }), "content", content));
        }
        messages
            .extend((images.len() > 1).then(|| with(json!({ "role": "user" }), "content", images)));
        messages
    }

    fn output(&mut self, result: Json<'_>) -> Value {
        let (parts, id) = (marked(result), self.id(result.get("toolUseId"), false));
        let output = match is_text(&parts) {
            true => joined(&parts, "\n").into(),
            false => parts.iter().map(|it| part(Api::Responses, it)).collect::<Value>(),
        };
        with(json!({ "type": "function_call_output", "call_id": id }), "output", output)
    }

    fn items(&mut self, blocks: &[Json<'_>], carried: Json<'_>) -> Vec<Value> {
        let item = |&block: &Json<'_>| match block.get("type").is("tool_use") {
            true => json!({
                "type": "function_call", "call_id": self.id(block.get("id"), true),
                "name": self.name(block), "arguments": block.get("input").raw(),
            }),
            false => json!({ "role": "assistant", "content": string(block.get("text")) }),
        };
        let bare: Vec<_> = blocks.iter().map(item).collect();
        let (mut items, mut next) = (bare.clone(), 0);
        for (index, block) in entries(carried) {
            next = index.clamp(next, items.len());
            let Some(item) = items.get_mut(next) else { continue };
            if block["type"] == "reasoning" {
                items.insert(next, block);
                next += 1;
            } else if block["type"] == item["type"].as_str().unwrap_or("message")
                && let Some(fields) = item.as_object_mut()
            {
                for key in ["id", "phase", "namespace"] {
                    fields.remove(key);
                    fields.extend(block[key].as_str().map(|value| (key.into(), value.into())));
                }
            }
        }
        // An id cannot come twice, and reasoning cannot come without the ids.
        let mut ids = items.iter().map(|item| &item["id"]).filter(|id| !id.is_null());
        if !ids.all(|id| self.items.insert(id.to_string())) {
            return bare;
        }
        for item in items.iter_mut().filter(|it| it["type"].is_null() && it["id"].is_string()) {
            let said = item["content"].take();
            item["content"] = json!([{ "type": "output_text", "annotations": [], "text": said }]);
            (item["type"], item["status"]) = ("message".into(), "completed".into());
        }
        if items.is_empty() { vec![json!({ "role": "assistant", "content": "" })] } else { items }
    }
}

fn string(value: Json<'_>) -> String {
    value.as_str().unwrap_or_default().into()
}

/// Unlike `json!`, it does not copy `value`.
fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

fn stand_in(word: &str) -> String {
    let kept = |it: char| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' };
    word.chars().take(31).map(kept).chain("_00000000".chars()).collect()
}

/// The blocks that a use carries, each with its place.
fn entries(carried: Json<'_>) -> impl Iterator<Item = (usize, Value)> {
    carried.items().map(|entry| {
        let index = whole(&entry.get("index").to_value()).and_then(|it| it.try_into().ok());
        (index.unwrap_or(0), entry.get("block").to_value())
    })
}

fn is_text(blocks: &[Value]) -> bool {
    blocks.iter().all(|block| block["type"] == "text")
}

/// Text or media. Anything else is sent as its JSON.
fn plain(block: Json<'_>) -> Value {
    match &*string(block.get("type")) {
        "text" => text(&string(block.get("text"))),
        kind @ ("image" | "audio") => json!({
            "type": kind, "mimeType": string(block.get("mimeType")), "data": string(block.get("data")),
        }),
        _ => text(block.raw()),
    }
}

fn returned(result: Json<'_>) -> Vec<Value> {
    let mut blocks: Vec<_> = result.get("content").items().map(plain).collect();
    let structured = result.get("structuredContent");
    let repeats = |block: &Value| words(&block["text"]).parse().ok() == Some(structured.to_value());
    if structured.exists() && !blocks.iter().any(repeats) {
        blocks.push(text(structured.raw()));
    }
    blocks
}

/// With a first line that says whether it failed, if it did or could be thought to.
fn marked(result: Json<'_>) -> Vec<Value> {
    let mut blocks = returned(result);
    let first = blocks.first().map_or("", |block| words(&block["text"]));
    if result.get("isError").is_true() {
        blocks.insert(0, text(FAILED));
    } else if first.starts_with(FAILED) || first.starts_with(SUCCEEDED) {
        blocks.insert(0, text(SUCCEEDED));
    }
    blocks
}

fn part(api: Api, block: &Value) -> Value {
    let (kind, data) = (words(&block["mimeType"]), words(&block["data"]));
    let url = format!("data:{kind};base64,{data}");
    match (api, words(&block["type"])) {
        (Api::Responses, "text") => json!({ "type": "input_text", "text": block["text"] }),
        (_, "text") => block.clone(),
        (Api::Anthropic, _) => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": kind, "data": data } })
        }
        (Api::Responses, _) => json!({ "type": "input_image", "detail": "auto", "image_url": url }),
        (_, "image") => json!({ "type": "image_url", "image_url": { "url": url } }),
        _ => {
            let format = if kind.ends_with("wav") { "wav" } else { "mp3" };
            json!({ "type": "input_audio", "input_audio": { "data": data, "format": format } })
        }
    }
}

pub fn without_definitions(mut schema: Value) -> Value {
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|key, _| key != "$defs" && key != "definitions");
    }
    schema
}

/// `schema` with each reference written out, but for those that are `open` already. `None` if that
/// meets more objects and arrays than there is `fuel` for.
fn inlined(root: &Value, schema: &Value, open: &[&str], fuel: &mut usize) -> Option<Value> {
    if !schema.is_object() && !schema.is_array() {
        return Some(schema.clone());
    }
    *fuel = fuel.checked_sub(1)?;
    let Some(fields) = schema.as_object() else {
        return list(schema).iter().map(|item| inlined(root, item, open, fuel)).collect();
    };
    let reference = words(&schema["$ref"]);
    let place = reference.strip_prefix("#/").and_then(|path| path.split_once('/'));
    let place = place.filter(|(place, _)| ["$defs", "definitions"].contains(place));
    if let Some(definition) = place.and_then(|(place, name)| root[place][name].as_object())
        && !open.contains(&reference)
    {
        let mut merged = definition.clone();
        merged.extend(fields.clone().into_iter().filter(|(key, _)| key != "$ref"));
        return inlined(root, &merged.into(), &[open, &[reference]].concat(), fuel);
    }
    let field = |(key, value): (&String, &Value)| {
        let is_data = ["const", "default", "enum", "examples"].contains(&key.as_str());
        Some((key.clone(), if is_data { value.clone() } else { inlined(root, value, open, fuel)? }))
    };
    fields.iter().map(field).collect()
}
