//! Reads requests by Bedrock's rules. Unlike Anthropic, it does not join neighbouring messages.

use samploop::{
    Mode,
    admit::{Level, Rule},
    protocol::{Json, Kind},
    provider::format::{Content, Conversation, Judge, Part, Reasoning, Source, Use, given, text},
};

use crate::formats::model::{Family, Model};

pub fn request<'a>(model: &Model, source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    let mut conversation = Conversation::default();
    for block in source.body.get("system").items() {
        if let Some(line) = block.get("text").as_str() {
            conversation.instruct(&[Content::Text(line).at(block)]);
        }
    }
    let config = judge.optional(source.body, "toolConfig", Kind::Object);
    if let Some(config) = config {
        tools(config, &mut conversation, judge);
    }

    for &message in &source.messages {
        let role = message.get("role");
        let (assistant, role_at) = (role.is("assistant"), role.offset().max(message.offset()));
        if !(assistant || role.is("user") || role.is("system")) {
            judge.refuse(Rule::WrongRole, role_at, "the role must be user or assistant");
        }
        if assistant && conversation.turns.is_empty() && model.needs_user_first() {
            let words = "a conversation must start with a user message";
            judge.refuse(Rule::MalformedMessage, role_at, words);
        }
        let Some(content) = judge.field(message, "content", Kind::Array) else { continue };
        judge.require(content.items().next().is_some(), content, "a message must have content");
        let parts: Vec<_> = content.items().filter_map(|it| block(model, it, judge)).collect();
        if model.family == Family::Claude {
            judge.no_blank_text(&parts);
            judge.results_first(&parts);
        } else {
            for empty in parts.iter().filter(|part| part.text() == Some("")) {
                judge.no_blank_text(std::slice::from_ref(empty));
            }
        }
        conversation.push(message.offset(), assistant, parts);
    }

    let mut parts = conversation.turns.iter().flat_map(|turn| &turn.parts);
    let tool_block = parts.find(|part| part.is_result() || part.as_use().is_some());
    if let Some(block) = tool_block.filter(|_| source.body.exists() && config.is_none()) {
        let message = "a history with tool blocks needs a toolConfig";
        judge.refuse(Rule::MalformedMessage, block.at, message);
    }
    conversation
}

fn tools<'a>(config: Json<'a>, conversation: &mut Conversation<'a>, judge: &mut Judge) {
    let specs = judge.list(config, "tools").items().filter_map(|tool| given(tool.get("toolSpec")));
    for spec in specs {
        conversation.tools.extend(judge.tool(spec, spec.get("inputSchema").get("json")));
    }
    let [any, tool] = config.get("toolChoice").fields(["any", "tool"]);
    if tool.exists() {
        conversation.narrow(&[text(tool.get("name"))], Mode::Required);
    } else if any.exists() {
        conversation.mode = Some(Mode::Required);
    }
}

fn block<'a>(model: &Model, block: Json<'a>, judge: &mut Judge) -> Option<Part<'a>> {
    let first = block.members().find(|&(_, value)| given(value).is_some());
    judge.require(first.is_some(), block, "a block must hold text or other data");
    let (key, value) = first?;
    let content = match &*text(key) {
        "text" => Content::Text(judge.string(block, "text")?),
        "cachePoint" => return None,
        // Those of the provider's own tools have a type, and are answered within the message.
        kind @ ("toolUse" | "toolResult") if is_server_side(value) => Content::placeholder(kind),
        "toolUse" => Content::Use(Use {
            id: judge.string(value, "toolUseId")?,
            name: judge.called(value),
            input: judge.field(value, "input", Kind::Object).map_or("{}", Json::raw).into(),
        }),
        "toolResult" => result(model, value, judge)?,
        "reasoningContent" => reasoning(model, value, judge),
        other => Content::placeholder(other),
    };
    Some(content.at(block))
}

fn is_server_side(value: Json<'_>) -> bool {
    let kind = text(value.get("type"));
    kind == "server_tool_use" || kind.ends_with("_result") && kind != "tool_result"
}

fn result<'a>(model: &Model, result: Json<'a>, judge: &mut Judge) -> Option<Content<'a>> {
    let id = judge.string(result, "toolUseId")?;
    let content = judge.field(result, "content", Kind::Array);
    let part = |block: Json<'a>| {
        let (key, value) = block.members().next()?;
        let content = match &*text(key) {
            "text" => Content::Text(text(value)),
            "json" => Content::Text(value.raw().into()),
            other => Content::placeholder(other),
        };
        Some(content.at(block))
    };
    let parts: Vec<_> = content.into_iter().flat_map(Json::items).filter_map(part).collect();
    for value in content.into_iter().flat_map(Json::items).filter_map(|it| given(it.get("json"))) {
        judge.require(value.kind() == Kind::Object, value, "a result's json must be an object");
    }
    let failed = result.get("status").is("error");
    if failed {
        judge.error_has_content(result, &parts);
    } else if let Some(content) = content.filter(|_| parts.is_empty() && is_other_vendor(model)) {
        let message = "some models on Bedrock refuse a result with no content";
        judge.report(Rule::MalformedMessage, Level::Should, content.offset(), message);
    }
    Some(Content::Result { id, parts, failed })
}

fn is_other_vendor(model: &Model) -> bool {
    model.family != Family::Claude && !model.name.is_empty()
}

fn reasoning<'a>(model: &Model, value: Json<'a>, judge: &mut Judge) -> Content<'a> {
    let [shown, redacted] = value.fields(["reasoningText", "redactedContent"]);
    let signature = text(given(redacted).unwrap_or(shown.get("signature")));
    if model.family == Family::Claude && signature.is_empty() {
        let message = "this reasoning came back without its signature";
        judge.refuse(Rule::ReasoningDropped, value.offset(), message);
    }
    let words = shown.get("text").as_str();
    Content::Reasoning(Reasoning { text: words, signature, block: value.raw().into() })
}
