//! Reads admitted sampling messages, and refuses what an API has no place for.

use std::{cell::LazyCell, collections::BTreeSet};

use serde_json::Value;

use super::{
    Api, Error, Unsupported,
    api::{IMAGE_TYPES, is_blank},
    carried,
    conversation::*,
    openai::audio_format,
};
use crate::protocol::{Block, Json, Mode};

pub(super) fn params(api: Api, params: Json<'_>) -> Result<Conversation<'_>, Error> {
    let [messages, system, tools, choice, max_tokens, temperature, stops] = params.fields([
        "messages",
        "systemPrompt",
        "tools",
        "toolChoice",
        "maxTokens",
        "temperature",
        "stopSequences",
    ]);
    let mut conversation = Conversation {
        system: system.as_str().filter(|system| !is_blank(system)),
        max_tokens: max_tokens.as_i64(),
        temperature: given(temperature),
        stops: stops.items().map(text).collect(),
        ..Conversation::default()
    };
    for message in messages.items() {
        let turn = turn(api, message)?;
        if api == Api::Anthropic && turn.parts.iter().all(Part::is_blank) {
            return Err(Unsupported::EmptyMessage.at(turn.at));
        }
        conversation.turns.push(turn);
    }
    let mut names = BTreeSet::new();
    for tool in tools.items() {
        let [name, description, schema] = tool.fields(["name", "description", "inputSchema"]);
        if !names.insert(text(name)) {
            return Err(Unsupported::DuplicateTool.at(name.offset()));
        }
        let description = description.as_str();
        conversation.tools.push(Tool { name: text(name), description, schema, strict: false });
    }
    // Providers refuse a choice without tools, and without tools `auto` and `none` say nothing.
    let mode = Mode::of(params);
    conversation.mode = (choice.exists() && !conversation.tools.is_empty()).then_some(mode);

    let refusals = [
        (conversation.turns.is_empty(), Unsupported::NoMessages, messages),
        (
            api == Api::Anthropic && ends_in_space(&conversation.turns),
            Unsupported::TrailingSpace,
            messages,
        ),
        (mode == Mode::Required && conversation.tools.is_empty(), Unsupported::NoTools, choice),
        (
            conversation.max_tokens < Some(api.least_max_tokens()),
            Unsupported::MaxTokens,
            max_tokens,
        ),
        (
            temperature.exists() && !api.allows_temperature(temperature),
            Unsupported::Temperature,
            temperature,
        ),
        (!api.allows_stops(&conversation.stops), Unsupported::StopSequences, stops),
        (params.deeper_than(MAX_NESTING), Unsupported::Nesting, params),
    ];
    match refusals.into_iter().find(|&(refused, ..)| refused) {
        Some((_, what, value)) => Err(what.at(value.offset())),
        None => Ok(conversation),
    }
}

/// Whether the model would have to go on from white space.
pub(super) fn ends_in_space(turns: &[Turn<'_>]) -> bool {
    let last = turns.last().filter(|turn| turn.assistant);
    let last = last.and_then(|turn| turn.parts.iter().rfind(|part| !part.is_blank()));
    last.and_then(Part::text).is_some_and(|text| text.ends_with(char::is_whitespace))
}

/// A message, or a result.
pub(super) fn turn(api: Api, message: Json<'_>) -> Result<Turn<'_>, Error> {
    let [role, content] = message.fields(["role", "content"]);
    let assistant = role.is("assistant");
    let (mut parts, mut first_use) = (Vec::new(), None);
    for block in content.one_or_many() {
        let part = part(api, block)?;
        match &part.content {
            Content::Image { .. } | Content::Audio { .. } if assistant => {
                return Err(Unsupported::AssistantMedia.at(part.at));
            }
            Content::Text(_) if is_chat(api) && first_use.is_some() && !part.is_blank() => {
                return Err(Unsupported::TextAfterUse.at(part.at));
            }
            Content::Use(_) => first_use = first_use.or(Some(block)),
            _ => {}
        }
        parts.push(part);
    }
    if let Some(first_use) = first_use {
        parts = carried::restore(api, parts, first_use.get("_meta"));
    }
    Ok(Turn { at: message.offset(), assistant, parts })
}

fn is_chat(api: Api) -> bool {
    matches!(api, Api::OpenAi | Api::Compatible)
}

fn part(api: Api, block: Json<'_>) -> Result<Part<'_>, Error> {
    let refuse = |what: Unsupported| Err(what.at(block.offset()));
    let (read, meta, _) = Block::with_extras(block);
    let content = match read {
        Block::Text { text: words } => Content::Text(text(words)),
        Block::Media { data, mime_type } => {
            let (data, mime_type) = (text(data), text(mime_type));
            if block.get("type").is("audio") {
                if !is_chat(api) || audio_format(&mime_type).is_none() {
                    return refuse(Unsupported::Audio);
                }
                Content::Audio { mime_type, data }
            } else if IMAGE_TYPES.contains(&&*mime_type) {
                Content::Image { mime_type, data }
            } else {
                return refuse(Unsupported::ImageType);
            }
        }
        Block::ToolUse { id, name, input } => {
            let input = input.as_str().unwrap_or(input.raw().into());
            let call = Content::Use(Use { id: text(id), name: text(name), input });
            return Ok(Part { extras: carried::own(api, meta), ..call.at(block) });
        }
        Block::ToolResult { id, content, structured, is_error } => {
            let failed = is_error.is_true();
            Content::Result {
                id: text(id),
                parts: result(api, content, structured, failed)?,
                failed,
            }
        }
        Block::Other { kind }
            if kind.is("resource") && block.get("resource").get("blob").exists() =>
        {
            return refuse(Unsupported::Resource);
        }
        // No API has a block for a link or a resource, and a model can read its JSON.
        Block::Other { .. } => Content::Text(block.raw().into()),
    };
    Ok(content.at(block))
}

fn result<'a>(
    api: Api,
    content: Json<'a>,
    structured: Json<'a>,
    failed: bool,
) -> Result<Vec<Part<'a>>, Error> {
    let mut parts = Vec::new();
    for block in content.items() {
        let part = part(api, block)?;
        match part.content {
            Content::Audio { .. } => return Err(Unsupported::Audio.at(part.at)),
            Content::Image { .. } if failed && api == Api::Anthropic => {
                return Err(Unsupported::ImageInError.at(part.at));
            }
            _ => parts.push(part),
        }
    }
    if structured.exists() {
        let texts = || parts.iter().filter_map(Part::text);
        let value = LazyCell::new(|| structured.to_value());
        let respells = |text| serde_json::from_str(text).is_ok_and(|own: Value| own == *value);
        if !texts().any(|text| text == structured.raw()) && !texts().any(respells) {
            parts.push(Content::Text(structured.raw().into()).at(structured));
        }
    }
    Ok(parts)
}
