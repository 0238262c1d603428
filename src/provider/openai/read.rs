//! Reads responses, and requests by OpenAI's rules.

use super::{AUDIO, IMAGE_NOTE, IMAGES_HEADING, SUCCESS_MARK};
use crate::{
    admit::Rule,
    machine::Usage,
    protocol::{Document, Json, Kind, Mode, WriteJson, is_cut_off},
    provider::{
        Api, Error,
        api::{is_blank, is_word},
        chat::*,
        judge::{Judge, narrow},
    },
};

/// Sampling needs a ceiling, and this API does not.
const ASSUMED_MAX_TOKENS: i64 = 4096;

pub fn response(body: Json<'_>) -> Result<Answer<'_>, Error> {
    let [choices, model, usage] = body.fields(["choices", "model", "usage"]);
    let choice = choices.items().next().unwrap_or(Json::ABSENT);
    let [message, finish, matched] = choice.fields(["message", "finish_reason", "stop_reason"]);
    let [role, content, refusal, calls, legacy, audio] =
        message.fields(["role", "content", "refusal", "tool_calls", "function_call", "audio"]);
    if message.kind() != Kind::Object || given(role).is_some_and(|role| !role.is("assistant")) {
        return Err(Error::UnreadableResponse("it holds no message from the assistant"));
    }
    let odd_calls = given(calls).is_some_and(|calls| calls.kind() != Kind::Array);
    if odd_calls || given(legacy).or(given(audio)).is_some() {
        return Err(Error::UnreadableResponse("it holds something other than text and tool calls"));
    }

    let refusal = given(refusal).filter(|&refusal| !text(refusal).is_empty());
    let mut parts = Vec::new();
    for piece in given(content).into_iter().flat_map(Json::one_or_many).chain(refusal) {
        let words = piece.as_str().or_else(|| piece.get("text").as_str());
        let words = words.ok_or(Error::UnreadableResponse("its content is not text"))?;
        parts.extend((!words.is_empty()).then(|| Content::Text(words).at(piece)));
    }
    for (index, call) in calls.items().enumerate() {
        let [name, written] = call.get("function").fields(["name", "arguments"]);
        let name = name.as_str().ok_or(Error::UnreadableResponse("a call names no function"))?;
        let input = match arguments(written) {
            // Nothing may be all that was written before the cut.
            _ if is_cut_off(finish) && is_nothing(written) => return Err(Error::InterruptedCall),
            None if is_cut_off(finish) => return Err(Error::InterruptedCall),
            input => input.ok_or(Error::UnreadableArguments)?,
        };
        let (id, extras) = (text(call.get("id")), carried(message, call, index));
        parts.push(Content::Use(Use { id, name, input, extras }).at(call));
    }

    let stop = match finish.as_str() {
        _ if refusal.is_some() => Some("refusal".into()),
        // Only vLLM says which it was.
        _ if finish.is("stop") && matched.kind() == Kind::String => Some("stop_sequence".into()),
        stop => stop.filter(|stop| !stop.is_empty()),
    };
    let [input, output] = usage.fields(["prompt_tokens", "completion_tokens"]).map(count);
    let usage = input
        .zip(output)
        .map(|(input_tokens, output_tokens)| Usage { input_tokens, output_tokens });
    Ok(Answer { model: text(model), parts, stop, usage })
}

/// The ways in which servers say that a call has no arguments.
fn is_nothing(written: Json<'_>) -> bool {
    given(written).is_none()
        || written.as_str().is_some_and(|text| is_blank(&text) || text == "null")
}

/// The text of the JSON object that `written` is or holds.
fn arguments(written: Json<'_>) -> Option<Text<'_>> {
    if is_nothing(written) {
        return Some("{}".into());
    }
    let input = written.as_str().unwrap_or(written.raw().into());
    let document = Document::parse(&input).ok()?;
    let fits = document.root().kind() == Kind::Object && !document.root().deeper_than(MAX_NESTING);
    fits.then_some(input)
}

fn carried<'a>(message: Json<'a>, call: Json<'a>, index: usize) -> Vec<(&'static str, Json<'a>)> {
    let of_message = if index == 0 { &MESSAGE_EXTRAS[..] } else { &[] };
    extras(message, of_message).chain(extras(call, &CALL_EXTRAS)).collect()
}

pub fn request<'a>(body: Json<'a>, judge: &mut Judge) -> Chat<'a> {
    let mut chat = judge.settings(body, body.get("stop"));
    let [new, old] = body.fields(["max_completion_tokens", "max_tokens"]).map(given);
    if let (Some(_), Some(old), Api::OpenAi) = (new, old, judge.api) {
        judge.require(false, old, "max_tokens cannot be sent with max_completion_tokens");
    }
    chat.max_tokens = new.or(old).map_or(ASSUMED_MAX_TOKENS, |limit| judge.max_tokens(limit, 1));
    tools(body, &mut chat, judge);

    let mut after_tool = false;
    for message in judge.messages(body) {
        let (at, role) = (message.offset(), text(message.get("role")));
        let follows_tool = std::mem::replace(&mut after_tool, role == "tool");
        let results = chat.turns.last_mut().filter(|_| follows_tool);
        let parts = match (&*role, results) {
            ("assistant", _) => assistant(message, judge),
            ("tool", Some(results)) => {
                results.parts.extend(result(message, judge));
                continue;
            }
            ("tool", None) => result(message, judge).into_iter().collect(),
            ("user", results) => {
                let mut parts = content(message, true, judge);
                if results.is_some_and(|results| return_images(results, &mut parts)) {
                    continue;
                }
                parts
            }
            ("system" | "developer", _) => content(message, false, judge),
            ("function", _) => vec![Content::placeholder("function").at(message)],
            _ => {
                let words = "the role must be system, developer, user, assistant or tool";
                judge.refuse(Rule::WrongRole, message.get("role").offset().max(at), words);
                continue;
            }
        };
        if chat.turns.is_empty() && matches!(&*role, "system" | "developer") {
            let system = chat.system.get_or_insert_default().to_mut();
            system.raw(if system.is_empty() { "" } else { "\n" }).raw(&joined(&parts, "\n"));
        } else {
            chat.turns.push(Turn { at, assistant: role == "assistant", parts });
        }
    }
    chat
}

fn tools<'a>(body: Json<'a>, chat: &mut Chat<'a>, judge: &mut Judge) {
    let tools = judge.list(body, "tools");
    for tool in tools.items() {
        if judge.string(tool, "type").is_some_and(|kind| kind == "function")
            && let Some(function) = judge.field(tool, "function", Kind::Object)
        {
            let schema = judge.optional(function, "parameters", Kind::Object);
            chat.tools.extend(judge.tool(function, schema.unwrap_or(Json::ABSENT)));
        }
    }
    let Some(choice) = given(body.get("tool_choice")) else { return };
    let has_tools = tools.exists() || judge.api == Api::Compatible;
    judge.require(has_tools, choice, "tool_choice needs tools");
    let mode = |word: Json<'_>| {
        [Mode::Auto, Mode::Required, Mode::None].into_iter().find(|mode| word.is(mode.name()))
    };
    let name = |tool: Json<'a>| text(tool.get(&text(tool.get("type"))).get("name"));
    match &*text(choice.get("type")) {
        "function" | "custom" => {
            let chosen = name(choice);
            let offered = tools.items().any(|tool| name(tool) == chosen);
            judge.require(offered, choice, "tool_choice names no tool on offer");
            narrow(chat, &[chosen], Mode::Required);
        }
        "allowed_tools" => {
            let [word, allowed] = choice.get("allowed_tools").fields(["mode", "tools"]);
            let names: Vec<_> = allowed.items().map(name).collect();
            narrow(chat, &names, mode(word).unwrap_or_default());
        }
        _ => {
            chat.mode = mode(choice);
            let words = "tool_choice must be auto, required, none or a tool";
            judge.require(chat.mode.is_some(), choice, words);
        }
    }
}

fn assistant<'a>(message: Json<'a>, judge: &mut Judge) -> Vec<Part<'a>> {
    let (calls, strict) = (judge.list(message, "tool_calls"), judge.api == Api::OpenAi);
    let is_empty = calls.exists() && calls.items().next().is_none();
    judge.require(!(is_empty && strict), calls, "tool_calls must be left out when it is empty");
    let [words, others @ ..] =
        message.fields(["content", "tool_calls", "function_call", "audio", "refusal"]).map(given);
    let needs_content = words.is_some() || others.iter().all(Option::is_none);
    let mut parts = if needs_content { content(message, false, judge) } else { Vec::new() };
    parts.retain(|part| part.text() != Some(""));
    for (index, call) in calls.items().enumerate() {
        let Some(id) = judge.id(call) else { continue };
        let (kind, key) = match call.get("type").is("custom") {
            true => ("custom", "input"),
            false => ("function", "arguments"),
        };
        judge.require(call.get("type").is(kind), call, "a call's type must be function or custom");
        let (mut name, mut input) = (Text::default(), Text::from("{}"));
        if let Some(inner) = judge.field(call, kind, Kind::Object) {
            if let Some(given) = judge.string(inner, "name") {
                let words = "a call's name must be made of letters, digits, _ and -";
                judge.require(!strict || is_word(&given), inner.get("name"), words);
                name = given;
            }
            // Any text is accepted here: it is only what a model once wrote.
            if let Some(written) = judge.field(inner, key, Kind::String) {
                input = arguments(written)
                    .unwrap_or_else(|| format!(r#"{{"{key}":{}}}"#, written.raw()).into());
            }
        }
        let extras = carried(message, call, index);
        parts.push(Content::Use(Use { id, name, input, extras }).at(call));
    }
    parts
}

fn result<'a>(message: Json<'a>, judge: &mut Judge) -> Option<Part<'a>> {
    let id = judge.string(message, "tool_call_id")?;
    let (mut parts, mut failed) = (content(message, false, judge), false);
    if let Some(Part { content: Content::Text(first), .. }) = parts.first_mut() {
        let (line, rest) = first.split_once('\n').unwrap_or((first, ""));
        failed = line == ERROR_MARK;
        if failed || line == SUCCESS_MARK {
            *first = rest.to_owned().into();
        }
    }
    parts.retain(|part| part.text() != Some(""));
    Some(Content::Result { id, parts, failed }.at(message))
}

/// If `parts` are the images that `results` could not hold, puts each in the place of its note.
fn return_images<'a>(results: &mut Turn<'a>, parts: &mut Vec<Part<'a>>) -> bool {
    if parts.first().and_then(Part::text) != Some(IMAGES_HEADING) {
        return false;
    }
    let inner = results.parts.iter_mut().flat_map(|result| match &mut result.content {
        Content::Result { parts, .. } => parts.as_mut_slice(),
        _ => &mut [],
    });
    let notes: Vec<_> = inner.filter(|part| part.text() == Some(IMAGE_NOTE)).collect();
    let fits = !notes.is_empty()
        && notes.len() == parts.len() - 1
        && parts[1..].iter().all(|part| matches!(part.content, Content::Image { .. }));
    if fits {
        notes.into_iter().zip(parts.drain(1..)).for_each(|(note, image)| *note = image);
    }
    fits
}

fn content<'a>(message: Json<'a>, from_user: bool, judge: &mut Judge) -> Vec<Part<'a>> {
    let value = message.get("content");
    if let Some(words) = value.as_str() {
        return vec![Content::Text(words).at(value)];
    }
    let at = if value.exists() { value } else { message };
    judge.require(value.kind() == Kind::Array, at, "content must be a string or an array of parts");
    value.items().filter_map(|source| Some(part(source, from_user, judge)?.at(source))).collect()
}

fn part<'a>(part: Json<'a>, from_user: bool, judge: &mut Judge) -> Option<Content<'a>> {
    let kind = judge.string(part, "type")?;
    let media = match &*kind {
        "text" | "refusal" => return Some(Content::Text(judge.string(part, &kind)?)),
        "image_url" if from_user => {
            let image = judge.field(part, &kind, Kind::Object)?;
            let url = judge.string(image, "url")?;
            let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
            inline.map(|(mime_type, data)| Content::Image {
                mime_type: mime_type.to_owned().into(),
                data: data.to_owned().into(),
            })
        }
        "input_audio" if from_user => {
            let audio = judge.field(part, &kind, Kind::Object)?;
            let (data, format) = (judge.string(audio, "data")?, judge.string(audio, "format")?);
            let row = AUDIO.iter().find(|row| row.1 == format);
            row.map(|row| Content::Audio { mime_type: row.0.into(), data })
        }
        "file" if from_user => None,
        _ => {
            let words = "a message with this role cannot hold a part of this type";
            judge.require(judge.api == Api::Compatible, part, words);
            None
        }
    };
    Some(media.unwrap_or_else(|| Content::placeholder(&kind)))
}
