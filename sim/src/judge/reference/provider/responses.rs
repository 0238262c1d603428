//! A request to OpenAI Responses: for one of OpenAI's own models if `strict`.

use super::*;

const CALLS: &str = "function_call custom_tool_call local_shell_call shell_call apply_patch_call \
    computer_call";

/// One item: who it is from, its block, and for the assistant's what has to come back of it.
enum Read {
    User(Vec<Value>),
    Assistant(Option<Value>, Value),
    Result(Value),
}

pub(super) fn params(body: &Value, strict: bool) -> Option<Value> {
    optional(&body["instructions"], Value::is_string)?;
    let tokens = match &body["max_output_tokens"] {
        Value::Null => 4096,
        limit => whole(limit).filter(|&limit| limit >= if strict { 16 } else { 1 })?,
    };
    let input = match &body["input"] {
        Value::Null => &[],
        Value::Array(items) => &items[..],
        text => std::slice::from_ref(text.as_str().map(|_| text)?),
    };
    let named = |id: &Value| input.iter().filter(|item| item["id"] == *id).count();
    need(!strict || input.iter().all(|it| words(&it["id"]).is_empty() || named(&it["id"]) == 1))?;

    let (mut system, mut items) = (body["instructions"].as_str().map(String::from), Vec::new());
    for sent in input.iter().filter(|item| !is_reference(item)) {
        match item(sent, strict)? {
            Read::User(blocks) if items.is_empty() && is_instruction(sent) => {
                let system = system.get_or_insert_default();
                *system += if system.is_empty() { "" } else { "\n" };
                *system += &joined(&blocks, "\n");
            }
            read => items.push(read),
        }
    }
    let (tools, mode) = tools(body, strict)?;
    Some(json!({
        "messages": messages(&items),
        "maxTokens": tokens,
        "systemPrompt": system,
        "tools": tools,
        "toolChoice": mode.map(|mode| json!({ "mode": mode })),
    }))
}

fn is_instruction(item: &Value) -> bool {
    ["system", "developer"].contains(&words(&item["role"]))
        && item["type"] != "function_call_output"
}

pub(super) fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference"
        || item["type"].is_null() && item.get("role").is_none() && item.get("id").is_some()
}

/// Each result goes straight after the assistant's turn that last made its call.
fn messages(items: &[Read]) -> Vec<Value> {
    let caller = |place: usize| {
        let Read::Result(result) = &items[place] else { return None };
        items[..place].iter().rposition(
            |item| matches!(item, Read::Assistant(Some(it), _) if it["id"] == result["toolUseId"]),
        )
    };
    let is_assistant = |item: &Read| matches!(item, Read::Assistant(..));
    let (mut messages, mut start) = (Vec::new(), 0);
    for group in items.chunk_by(|one, next| is_assistant(one) && is_assistant(next)) {
        let places = start..start + group.len();
        start = places.end;
        match &group[0] {
            Read::User(blocks) => messages.push(message(false, blocks.clone())),
            Read::Result(_) if caller(places.start).is_some() => {}
            Read::Result(result) => messages.push(message(false, vec![result.clone()])),
            Read::Assistant(..) => {
                let said = group.iter().filter_map(|item| match item {
                    Read::Assistant(block, kept) => Some((block.clone(), kept.clone())),
                    _ => None,
                });
                messages.push(message(true, carrying(said.collect())));
                let results = items.iter().enumerate().filter_map(|(place, item)| match item {
                    Read::Result(it) if places.contains(&caller(place)?) => Some(it.clone()),
                    _ => None,
                });
                let results: Vec<_> = results.collect();
                messages.extend((!results.is_empty()).then(|| message(false, results)));
            }
        }
    }
    messages
}

/// The blocks of a turn. What is kept of its items moves into the `_meta` of the first use.
pub(super) fn carrying(said: Vec<(Option<Value>, Value)>) -> Vec<Value> {
    let kept = said.iter().enumerate().filter(|(_, (_, kept))| !kept.is_null());
    let kept: Vec<_> =
        kept.map(|(index, (_, it))| json!({ "index": index, "block": it })).collect();
    let mut blocks: Vec<_> = said.into_iter().filter_map(|(block, _)| block).collect();
    let first = blocks.iter_mut().find(|block| block["type"] == "tool_use");
    if let Some(first) = first.filter(|_| !kept.is_empty()) {
        first["_meta"] = json!({ "samploop/responses": kept });
    }
    blocks
}

/// What is kept of a message or a call, if anything.
pub(super) fn kept(item: &Value, kind: &str) -> Value {
    let mut kept = Value::Null;
    for key in ["id", "phase", "namespace"].into_iter().filter(|&key| !item[key].is_null()) {
        kept[key] = item[key].clone();
        kept["type"] = kind.into();
    }
    kept
}

fn item(sent: &Value, strict: bool) -> Option<Read> {
    let kind = sent["type"].as_str().unwrap_or("message");
    let is_call = |kind: &str| CALLS.split_whitespace().any(|call| call == kind);
    let is_own_search = sent["execution"] != "server" && sent["call_id"].is_string();
    Some(match (kind, words(&sent["role"])) {
        _ if sent.is_string() => Read::User(vec![text(words(sent))]),
        ("message", "assistant") => {
            let said = joined(&parts(sent, "content", strict)?, "");
            Read::Assistant(Some(text(&said)), kept(sent, kind))
        }
        ("message", "user" | "system" | "developer") => Read::User(parts(sent, "content", strict)?),
        ("message", _) => return None,
        ("reasoning", _) => Read::Assistant(None, sent.clone()),
        _ if is_call(kind) || kind == "tool_search_call" && is_own_search => {
            Read::Assistant(Some(call(sent, kind, strict)?), kept(sent, "function_call"))
        }
        ("function_call_output", _) if sent["call_id"].is_null() && sent["name"].is_string() => {
            Read::User(parts(sent, "output", strict)?)
        }
        ("function_call_output" | "custom_tool_call_output", _) => {
            Read::Result(openai::marked(sent["call_id"].as_str()?, parts(sent, "output", strict)?))
        }
        _ if kind.strip_suffix("_output").is_some_and(is_call)
            || kind == "tool_search_output" && is_own_search =>
        {
            let by_id = kind == "local_shell_call_output" && sent.get("call_id").is_none();
            let id = sent[if by_id { "id" } else { "call_id" }].as_str()?;
            let shown = sent["output"].as_str().map_or(format!("[{kind}]"), String::from);
            Read::Result(openai::marked(id, vec![text(&shown)]))
        }
        _ => Read::Assistant(Some(text(&format!("[{kind}]"))), Value::Null),
    })
}

fn call(sent: &Value, kind: &str, strict: bool) -> Option<Value> {
    let id = sent["call_id"].as_str().filter(|id| id.chars().count() <= 64 || !strict)?;
    let key = match kind {
        "function_call" => "arguments",
        "custom_tool_call" => "input",
        _ => return Some(json!({ "type": "tool_use", "id": id, "name": kind, "input": {} })),
    };
    let name = sent["name"].as_str().filter(|name| is_word(name, usize::MAX) || !strict)?;
    need(sent[key].is_string())?;
    let input = openai::arguments(&sent[key]).unwrap_or_else(|| json!({ key: sent[key] }));
    Some(json!({ "type": "tool_use", "id": id, "name": name, "input": input }))
}

fn parts(sent: &Value, key: &str, strict: bool) -> Option<Vec<Value>> {
    if let Some(words) = sent[key].as_str() {
        return Some(vec![text(words)]);
    }
    let refused = match sent["role"] == "assistant" {
        true => "input_text input_image input_file text image_url image tool_use tool_result",
        false => "output_text refusal text image_url image tool_use tool_result",
    };
    let part = |part: &Value| {
        let kind = part["type"].as_str()?;
        need(!strict || refused.split(' ').all(|refused| refused != kind))?;
        let block = match kind {
            "input_text" | "output_text" | "text" => Some(text(part["text"].as_str()?)),
            "refusal" => Some(text(part["refusal"].as_str()?)),
            "input_image" => openai::inline_image(words(&part["image_url"])),
            _ => None,
        };
        Some(block.unwrap_or_else(|| text(&format!("[{kind}]"))))
    };
    sent[key].as_array()?.iter().map(part).collect()
}

fn tools(body: &Value, strict: bool) -> Option<(Vec<Value>, Option<&str>)> {
    let (choice, mut tools) = (&body["tool_choice"], Vec::new());
    for definition in list(&body["tools"]) {
        if definition["type"].as_str()? == "function" {
            need(is_word(words(&definition["name"]), 64) || !strict)?;
            tools.push(tool(definition, &definition["parameters"])?);
        }
    }
    let (allowed, mode) = match choice {
        Value::Null => return Some((tools, None)),
        _ if choice["type"] == "allowed_tools" => {
            (list(&choice["tools"]), openai::mode(&choice["mode"]).or(Some("auto")))
        }
        Value::Object(_) => (std::slice::from_ref(choice), Some("required")),
        _ if choice == "any" && !strict => return Some((tools, Some("required"))),
        _ => return Some((tools, Some(openai::mode(choice)?))),
    };
    tools.retain(|tool| allowed.iter().any(|allowed| tool["name"] == words(&allowed["name"])));
    Some((tools, mode))
}
