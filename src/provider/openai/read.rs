//! Reads responses, and requests by OpenAI's rules.

use super::{AUDIO, CALL_EXTRAS, IMAGE_NOTE, IMAGES_HEADING, MESSAGE_EXTRAS};
use crate::{
    admit::Rule,
    machine::Usage,
    protocol::{Json, Kind, Mode, is_cut_off},
    provider::{Api, Error, conversation::*, judge::Judge, marks, source::Source},
};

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
        let input = input(written, is_cut_off(finish))?;
        let tool_use = Content::Use(Use { id: text(call.get("id")), name, input });
        parts.push(Part { extras: carried(message, call, index), ..tool_use.at(call) });
    }

    let stop = match finish.as_str() {
        _ if refusal.is_some() => Some("refusal".into()),
        // Only vLLM says which it was.
        _ if finish.is("stop") && matched.kind() == Kind::String => Some("stop_sequence".into()),
        stop => stop.filter(|stop| !stop.is_empty()),
    };
    let [input, output, total] =
        usage.fields(["prompt_tokens", "completion_tokens", "total_tokens"]).map(count);
    let usage = input.zip(output).map(|(input_tokens, output)| {
        // Gemini's compatible endpoint counts thinking only in the total.
        let rest = total.unwrap_or(0).saturating_sub(input_tokens);
        Usage { input_tokens, output_tokens: output.max(rest) }
    });
    Ok(Answer { id: "".into(), model: text(model), parts, stop, usage })
}

/// The input of a call in a response, whose arguments are `written`.
pub fn input(written: Json<'_>, is_cut_off: bool) -> Result<Text<'_>, Error> {
    match arguments(written) {
        // Nothing may be all that was written before the cut.
        _ if is_cut_off && is_nothing(written) => Err(Error::InterruptedCall),
        None if is_cut_off => Err(Error::InterruptedCall),
        input => input.ok_or(Error::UnreadableArguments),
    }
}

fn carried<'a>(message: Json<'a>, call: Json<'a>, index: usize) -> Extras<'a> {
    let of_message = if index == 0 { &MESSAGE_EXTRAS[..] } else { &[] };
    extras(message, of_message).chain(extras(call, &CALL_EXTRAS)).collect()
}

pub fn request<'a>(source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    let body = source.body;
    let mut conversation = judge.settings(body, body.get("stop"));
    let [new, old] = body.fields(["max_completion_tokens", "max_tokens"]).map(given);
    if let (Some(_), Some(old), Api::OpenAi) = (new, old, judge.limits) {
        judge.require(false, old, "max_tokens cannot be sent with max_completion_tokens");
    }
    conversation.max_tokens = new.or(old).map(|limit| judge.max_tokens(limit, 1));
    tools(body, &mut conversation, judge);

    let mut after_tool = false;
    for &message in &source.messages {
        let (at, role) = (message.offset(), text(message.get("role")));
        let follows_tool = std::mem::replace(&mut after_tool, role == "tool");
        let results = conversation.turns.last_mut().filter(|_| follows_tool);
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
        if conversation.turns.is_empty() && matches!(&*role, "system" | "developer") {
            conversation.instruct(&parts);
        } else {
            conversation.turns.push(Turn { at, assistant: role == "assistant", parts });
        }
    }
    conversation
}

fn tools<'a>(body: Json<'a>, conversation: &mut Conversation<'a>, judge: &mut Judge) {
    let tools = judge.list(body, "tools");
    for tool in tools.items() {
        if is_function(tool, judge)
            && let Some(function) = judge.field(tool, "function", Kind::Object)
        {
            let schema = judge.optional(function, "parameters", Kind::Object);
            conversation.tools.extend(judge.tool(function, schema.unwrap_or(Json::ABSENT)));
        }
    }
    let Some(choice) = given(body.get("tool_choice")) else { return };
    let has_tools = tools.exists() || judge.limits == Api::Compatible;
    judge.require(has_tools, choice, "tool_choice needs tools");
    let name = |tool: Json<'a>| {
        let kind = tool.get("type").as_str().unwrap_or("function".into());
        text(tool.get(&kind).get("name"))
    };
    let kind = if is_untyped(choice, judge) && choice.get("function").exists() {
        "function".into()
    } else {
        text(choice.get("type"))
    };
    match &*kind {
        "function" | "custom" => {
            let chosen = name(choice);
            let offered = tools.items().any(|tool| name(tool) == chosen);
            judge.require(offered, choice, "tool_choice names no tool on offer");
            conversation.narrow(&[chosen], Mode::Required);
        }
        "allowed_tools" => {
            let [word, allowed] = choice.get("allowed_tools").fields(["mode", "tools"]);
            let names: Vec<_> = allowed.items().map(name).collect();
            conversation.narrow(&names, mode(word).unwrap_or_default());
        }
        _ => conversation.mode = judge.mode(choice),
    }
}

pub fn mode(word: Json<'_>) -> Option<Mode> {
    [Mode::Auto, Mode::Required, Mode::None].into_iter().find(|mode| word.is(mode.name()))
}

/// Mistral takes a tool, a choice or a call with no type for a function.
fn is_untyped(value: Json<'_>, judge: &Judge) -> bool {
    judge.limits == Api::Compatible && given(value.get("type")).is_none()
}

fn is_function(tool: Json<'_>, judge: &mut Judge) -> bool {
    is_untyped(tool, judge) && tool.get("function").exists()
        || judge.string(tool, "type").is_some_and(|kind| kind == "function")
}

fn assistant<'a>(message: Json<'a>, judge: &mut Judge) -> Vec<Part<'a>> {
    let (calls, strict) = (judge.list(message, "tool_calls"), judge.limits == Api::OpenAi);
    let is_empty = calls.exists() && calls.items().next().is_none();
    judge.require(!(is_empty && strict), calls, "tool_calls must be left out when it is empty");
    let [words, others @ ..] =
        message.fields(["content", "tool_calls", "function_call", "audio", "refusal"]).map(given);
    let needs_content = words.is_some() || others.iter().all(Option::is_none);
    let mut parts = if needs_content { content(message, false, judge) } else { Vec::new() };
    parts.retain(|part| part.text() != Some(""));
    for (index, call) in calls.items().enumerate() {
        let Some(id) = judge.id(call, "id") else { continue };
        let (kind, key) = match call.get("type").is("custom") {
            true => ("custom", "input"),
            false => ("function", "arguments"),
        };
        let is_typed = call.get("type").is(kind) || is_untyped(call, judge);
        judge.require(is_typed, call, "a call's type must be function or custom");
        let (name, input) = match judge.field(call, kind, Kind::Object) {
            Some(inner) => name_and_input(inner, key, judge),
            None => (Text::default(), "{}".into()),
        };
        let tool_use = Content::Use(Use { id, name, input });
        parts.push(Part { extras: carried(message, call, index), ..tool_use.at(call) });
    }
    parts
}

/// Of a `call` in a request, whose arguments are the text under `key`. Any text is accepted: it is
/// only what a model once wrote.
pub fn name_and_input<'a>(call: Json<'a>, key: &str, judge: &mut Judge) -> (Text<'a>, Text<'a>) {
    let name = judge.called(call);
    let input = judge.field(call, key, Kind::String).map_or("{}".into(), |written| {
        arguments(written).unwrap_or_else(|| format!(r#"{{"{key}":{}}}"#, written.raw()).into())
    });
    (name, input)
}

fn result<'a>(message: Json<'a>, judge: &mut Judge) -> Option<Part<'a>> {
    let id = judge.string(message, "tool_call_id")?;
    let mut parts = content(message, false, judge);
    let failed = marks::take_first_line(&mut parts);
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
    judge.content(message, "content", |source, judge| {
        Some(part(source, from_user, judge)?.at(source))
    })
}

fn part<'a>(part: Json<'a>, from_user: bool, judge: &mut Judge) -> Option<Content<'a>> {
    let kind = judge.string(part, "type")?;
    let media = match &*kind {
        "text" | "refusal" => return Some(Content::Text(judge.string(part, &kind)?)),
        // Mistral takes the URL alone.
        "image_url" if from_user => match part.get(&kind).as_str() {
            Some(url) if judge.limits == Api::Compatible => Content::inline_image(&url),
            _ => {
                let image = judge.field(part, &kind, Kind::Object)?;
                Content::inline_image(&judge.string(image, "url")?)
            }
        },
        "input_audio" if from_user => {
            let audio = judge.field(part, &kind, Kind::Object)?;
            let (data, format) = (judge.string(audio, "data")?, judge.string(audio, "format")?);
            let row = AUDIO.iter().find(|row| row.1 == format);
            row.map(|row| Content::Audio { mime_type: row.0.into(), data })
        }
        "file" if from_user => None,
        _ => {
            let words = "a message with this role cannot hold a part of this type";
            judge.require(judge.limits == Api::Compatible, part, words);
            None
        }
    };
    Some(media.unwrap_or_else(|| Content::placeholder(&kind)))
}
