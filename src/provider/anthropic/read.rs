//! Reads responses, and requests by Anthropic's rules.

use std::collections::BTreeSet;

use super::{only_marks, reasoning};
use crate::{
    admit::Rule,
    machine::Usage,
    protocol::{Json, Kind, Mode},
    provider::{
        Error,
        api::{IMAGE_TYPES, is_blank},
        conversation::*,
        from_sampling::ends_in_space,
        judge::Judge,
        source::Source,
    },
};

/// New block types keep coming, so only those known to belong to another format are refused.
const FOREIGN: [&str; 7] =
    ["image_url", "input_audio", "input_text", "output_text", "audio", "resource", "resource_link"];

pub fn response(body: Json<'_>) -> Result<Answer<'_>, Error> {
    let [role, content, model, stop, usage] =
        body.fields(["role", "content", "model", "stop_reason", "usage"]);
    if content.kind() != Kind::Array || !role.is("assistant") {
        return Err(Error::UnreadableResponse("it is not a message from the assistant"));
    }
    let parts = content.items().map(|block| {
        let [kind, words, id, name, input] = block.fields(["type", "text", "id", "name", "input"]);
        let content = match (&*text(kind), words.as_str(), name.as_str()) {
            ("text", Some(words), _) => Content::Text(words),
            ("tool_use", _, Some(_)) if input.kind() != Kind::Object => {
                return Err(Error::UnreadableArguments);
            }
            ("tool_use", _, Some(name)) => {
                Content::Use(Use { id: text(id), name, input: input.raw().into() })
            }
            _ => {
                let unknown = Error::UnreadableResponse("a block is not text, thinking or a call");
                return reasoning(block).ok_or(unknown);
            }
        };
        Ok(content.at(block))
    });
    let [input, written, read, output] = usage
        .fields([
            "input_tokens",
            "cache_creation_input_tokens",
            "cache_read_input_tokens",
            "output_tokens",
        ])
        .map(count);
    let usage = input.zip(output).map(|(input, output_tokens)| Usage {
        input_tokens: [written, read].into_iter().flatten().fold(input, u64::saturating_add),
        output_tokens,
    });
    Ok(Answer {
        id: "".into(),
        model: text(model),
        parts: parts.collect::<Result<_, _>>()?,
        stop: stop.as_str(),
        usage,
    })
}

pub fn request<'a>(source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    let Source { body, setup, .. } = *source;
    let stops = judge.list(body, "stop_sequences");
    let mut conversation = judge.settings(body, stops);
    if body.exists() {
        let limit = judge.field(body, "max_tokens", Kind::Number);
        conversation.max_tokens = limit.map(|limit| judge.max_tokens(limit, 0));
    }
    if body.get("thread").get("type").is("continue") {
        for repeated in body.fields(["system", "tools"]).into_iter().filter_map(given) {
            judge.require(
                false,
                repeated,
                "a thread keeps the system and tools that it began with",
            );
        }
    }
    if given(setup.get("system")).is_some() {
        let system = joined(&content(setup, "system", judge), "\n").into_owned();
        conversation.system = Some(system.into());
    }
    tools(source, &mut conversation, judge);

    let mut messages = source.messages.clone();
    messages.retain(|&message| !is_directive(message));
    let mut running = BTreeSet::new();
    // Neighbours with one role are one turn.
    for group in messages.chunk_by(|one, next| text(one.get("role")) == text(next.get("role"))) {
        let (at, role) = (group[0].offset(), group[0].get("role"));
        let assistant = role.is("assistant");
        let is_first = conversation.turns.is_empty() && body.exists() && !judge.stored;
        if !(assistant || role.is("user") || role.is("system") && !is_first) {
            let message = "the role must be user or assistant; a system prompt goes in system";
            judge.refuse(Rule::WrongRole, role.offset().max(at), message);
        }
        let has_content = assistant || !group.iter().copied().all(is_empty);
        judge.require(has_content, group[0].get("content"), "this turn must have content");
        let mut parts = Vec::new();
        for &message in group {
            parts.extend(blocks(message, &mut running, judge));
        }
        if !assistant {
            judge.results_first(&parts);
        }
        conversation.push(at, assistant, parts);
    }
    if let Some(&last) = messages.last().filter(|_| body.exists()) {
        let message = "the assistant's last message must not end in white space";
        judge.require(!ends_in_space(&conversation.turns), last, message);
    }
    conversation
}

/// The content of `message`, less further reports on the calls that are still `running`.
fn blocks<'a>(
    message: Json<'a>,
    running: &mut BTreeSet<Text<'a>>,
    judge: &mut Judge,
) -> Vec<Part<'a>> {
    let parts = judge.content(message, "content", |source, judge| {
        let part = block(source, judge)?;
        let Content::Result { id, .. } = &part.content else { return Some(part) };
        let is_update = running.remove(id);
        if source.get("status").is("running") {
            running.insert(id.clone());
        }
        (!is_update).then_some(part)
    });
    if message.get("content").kind() == Kind::Array {
        judge.no_blank_text(&parts);
    }
    parts
}

/// A system message that only changes settings, which may stand anywhere.
fn is_directive(message: Json<'_>) -> bool {
    message.get("role").is("system") && is_empty(message) && message.get("output_config").exists()
}

fn is_empty(message: Json<'_>) -> bool {
    let content = message.get("content");
    match content.kind() {
        Kind::Array => content.items().next().is_none(),
        _ => content.as_str().is_some_and(|text| is_blank(&text)),
    }
}

fn tools<'a>(source: &Source<'a>, conversation: &mut Conversation<'a>, judge: &mut Judge) {
    let (tools, mut names) = (judge.list(source.setup, "tools"), BTreeSet::new());
    for tool in tools.items() {
        let [kind, name] = tool.fields(["type", "name"]);
        let is_new = name.as_str().is_none_or(|name| names.insert(name));
        judge.require(is_new, name, "two tools have this name");
        // Any other type is one of Anthropic's own tools.
        if (given(kind).is_none() || kind.is("custom") || kind.is("function"))
            && let Some(schema) = judge.field(tool, "input_schema", Kind::Object)
        {
            conversation.tools.extend(judge.tool(tool, schema));
        }
    }
    let Some(choice) = judge.optional(source.body, "tool_choice", Kind::Object) else { return };
    match &*text(choice.get("type")) {
        "auto" => conversation.mode = Some(Mode::Auto),
        "none" => conversation.mode = Some(Mode::None),
        "any" => {
            let has_tools = tools.items().next().is_some() || judge.stored;
            judge.require(has_tools, choice, "this tool_choice needs tools");
            conversation.mode = Some(Mode::Required);
        }
        "tool" => {
            let name = text(choice.get("name"));
            let is_offered = names.contains(&name) || judge.stored;
            judge.require(is_offered, choice, "tool_choice names no tool on offer");
            conversation.narrow(&[name], Mode::Required);
        }
        _ => {
            judge.require(false, choice, "the type must be auto, any, tool or none");
        }
    }
}

/// A field that holds a string or blocks, outside a message's own blocks.
fn content<'a>(parent: Json<'a>, key: &str, judge: &mut Judge) -> Vec<Part<'a>> {
    judge.content(parent, key, |source, judge| {
        let part = block(source, judge)?;
        let is_allowed = key != "system" || part.text() != Some("");
        judge.require(is_allowed, source, "a text block must not be empty");
        let fits = !part.is_result() && part.as_use().is_none();
        judge.require(fits, source, "a tool block belongs directly in a message").then_some(part)
    })
}

fn block<'a>(block: Json<'a>, judge: &mut Judge) -> Option<Part<'a>> {
    let content = match &*judge.string(block, "type")? {
        "text" => Content::Text(judge.string(block, "text")?),
        "image" => {
            let source = judge.field(block, "source", Kind::Object)?;
            if !source.get("type").is("base64") {
                return Some(Content::placeholder("image").at(block));
            }
            let mime_type = judge.string(source, "media_type")?;
            let known = IMAGE_TYPES.contains(&&*mime_type);
            judge.require(known, source, "an image must be JPEG, PNG, GIF or WebP");
            Content::Image { mime_type, data: judge.string(source, "data")? }
        }
        "thinking" => {
            judge.string(block, "signature");
            return reasoning(block);
        }
        "redacted_thinking" => return reasoning(block),
        "tool_use" => Content::Use(Use {
            id: judge.id(block, "id")?,
            name: judge.string(block, "name").unwrap_or_default(),
            input: judge.field(block, "input", Kind::Object).map_or("{}", Json::raw).into(),
        }),
        "tool_result" => result(block, judge)?,
        other => {
            judge.require(!FOREIGN.contains(&other), block, "this type belongs to another format");
            Content::placeholder(other)
        }
    };
    Some(content.at(block))
}

fn result<'a>(block: Json<'a>, judge: &mut Judge) -> Option<Content<'a>> {
    let id = judge.string(block, "tool_use_id")?;
    let is_error = judge.optional(block, "is_error", Kind::Bool);
    let [value, status] = block.fields(["content", "status"]);
    let both = is_error.is_some() && given(status).is_some();
    judge.require(!both, status, "status and is_error cannot be sent together");
    let failed = is_error.is_some_and(Json::is_true) || status.is("failed");
    let mut parts = given(value).map_or_else(Vec::new, |_| content(block, "content", judge));
    if failed {
        judge.error_has_content(block, &parts);
        let is_text = value.items().all(|block| block.get("type").is("text"));
        judge.require(is_text, value, "an error result must hold only text");
        if only_marks(&parts) {
            parts.pop();
        }
    }
    Some(Content::Result { id, parts, failed })
}
