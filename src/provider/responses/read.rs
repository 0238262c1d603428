//! Reads responses, and requests by OpenAI's rules.

use std::collections::{BTreeMap, BTreeSet};

use super::{EXTRAS, is_reference, reasoning};
use crate::{
    admit::Rule,
    machine::Usage,
    protocol::{Json, Kind},
    provider::{Api, Error, conversation::*, judge::Judge, marks, openai, source::Source},
};

/// The calls that an agent runs itself. Each is answered by an item of its type and `_output`.
const CALLS: [&str; 6] = [
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "computer_call",
];
/// New part types keep coming, so only those known to belong to another format are refused.
const FOREIGN: [&str; 5] = ["text", "image_url", "image", "tool_use", "tool_result"];

pub fn response(body: Json<'_>) -> Result<Answer<'_>, Error> {
    let [output, status, details, model, usage] =
        body.fields(["output", "status", "incomplete_details", "model", "usage"]);
    let is_cut_off = status.is("incomplete");
    let is_over = is_cut_off || status.is("completed") || given(status).is_none();
    if output.kind() != Kind::Array || !is_over {
        return Err(Error::UnreadableResponse("it is not a finished response"));
    }
    let mut parts = Vec::new();
    let mut is_refusal = details.get("reason").is("content_filter");
    for item in output.items() {
        let [kind, pieces, id, name, written] =
            item.fields(["type", "content", "call_id", "name", "arguments"]);
        let content = match (&*text(kind), name.as_str()) {
            ("reasoning", _) => {
                parts.push(reasoning(item));
                continue;
            }
            ("message", _) if pieces.kind() == Kind::Array => {
                is_refusal |= pieces.items().any(|piece| piece.get("type").is("refusal"));
                Content::Text(said(pieces)?)
            }
            ("function_call", Some(name)) => {
                let input = openai::read::input(written, is_cut_off)?;
                Content::Use(Use { id: text(id), name, input })
            }
            _ => return Err(Error::UnreadableResponse("an item is not text, reasoning or a call")),
        };
        parts.push(with_extras(content, item));
    }
    let stop = match (is_refusal, is_cut_off) {
        (true, _) => "content_filter",
        (false, true) => "length",
        (false, false) => "stop",
    };
    let [input, output] = usage.fields(["input_tokens", "output_tokens"]).map(count);
    let usage = input
        .zip(output)
        .map(|(input_tokens, output_tokens)| Usage { input_tokens, output_tokens });
    Ok(Answer { id: "".into(), model: text(model), parts, stop: Some(stop.into()), usage })
}

fn said(pieces: Json<'_>) -> Result<Text<'_>, Error> {
    let mut whole = Text::default();
    for [words, refusal] in pieces.items().map(|piece| piece.fields(["text", "refusal"])) {
        let words = words.as_str().or_else(|| refusal.as_str());
        whole += words.ok_or(Error::UnreadableResponse("its content is not text"))?;
    }
    Ok(whole)
}

fn with_extras<'a>(content: Content<'a>, item: Json<'a>) -> Part<'a> {
    Part { extras: extras(item, &EXTRAS).collect(), ..content.at(item) }
}

pub fn request<'a>(source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    let body = source.body;
    let mut conversation = judge.settings(body, Json::ABSENT);
    let least = judge.limits.least_max_tokens();
    conversation.max_tokens =
        given(body.get("max_output_tokens")).map(|limit| judge.max_tokens(limit, least));
    conversation.system = judge.optional(body, "instructions", Kind::String).map(text);
    tools(body, &mut conversation, judge);

    let (mut rounds, mut ids) = (Rounds::default(), BTreeSet::new());
    for &item in &source.messages {
        let [kind, role, id] = item.fields(["type", "role", "id"]);
        let is_new = id.as_str().is_none_or(|id| id.is_empty() || ids.insert(id));
        judge.require(is_new || judge.limits != Api::Responses, id, "two items have this id");
        let kind = kind.as_str().unwrap_or("message".into());
        match (&*kind, &*text(role)) {
            _ if item.kind() == Kind::String => {
                rounds.user(item, vec![Content::Text(text(item)).at(item)]);
            }
            _ if is_reference(item) => {}
            ("message", "assistant") => {
                let words = joined(&content(item, "content", judge), "").into_owned();
                rounds.assistant(with_extras(Content::Text(words.into()), item));
            }
            ("message", "system" | "developer") if rounds.turns.is_empty() => {
                conversation.instruct(&content(item, "content", judge));
            }
            ("message", "user" | "system" | "developer") => {
                rounds.user(item, content(item, "content", judge));
            }
            ("message", _) => {
                let words = "the role must be system, developer, user or assistant";
                judge.refuse(Rule::WrongRole, role.offset().max(item.offset()), words);
            }
            ("reasoning", _) => rounds.assistant(reasoning(item)),
            (kind, _) if is_call(item, kind) => {
                if let Some(call) = call(item, kind, judge) {
                    rounds.assistant(call);
                }
            }
            // OpenAI takes the output of a tool that nobody called, if it names the tool instead.
            ("function_call_output", _)
                if given(item.get("call_id")).is_none()
                    && item.get("name").kind() == Kind::String =>
            {
                rounds.user(item, content(item, "output", judge));
            }
            (kind, _) if is_output(item, kind) => {
                if let Some(result) = result(item, kind, judge) {
                    rounds.result(result);
                }
            }
            // The provider's own tools, and whatever else it adds.
            (kind, _) => rounds.assistant(Content::placeholder(kind).at(item)),
        }
    }
    conversation.turns = rounds.finish();
    conversation
}

fn is_call(item: Json<'_>, kind: &str) -> bool {
    CALLS.contains(&kind) || kind == "tool_search_call" && is_agents_search(item)
}

fn is_output(item: Json<'_>, kind: &str) -> bool {
    kind.strip_suffix("_output").is_some_and(|call| CALLS.contains(&call))
        || kind == "tool_search_output" && is_agents_search(item)
}

/// Either side can run a search for tools.
fn is_agents_search(item: Json<'_>) -> bool {
    !item.get("execution").is("server") && item.get("call_id").kind() == Kind::String
}

/// Sorts items into turns. An output may come any time after its call, and joins the turn after it.
#[derive(Default)]
struct Rounds<'a> {
    /// Each turn, with the results of its calls.
    turns: Vec<(Turn<'a>, Vec<Part<'a>>)>,
    /// The latest turn that has a call with each id.
    callers: BTreeMap<Text<'a>, usize>,
    /// Whether the last item was the assistant's.
    is_speaking: bool,
}

impl<'a> Rounds<'a> {
    fn user(&mut self, item: Json<'_>, parts: Vec<Part<'a>>) {
        self.begin(item.offset(), false, parts);
    }

    fn assistant(&mut self, part: Part<'a>) {
        if !self.is_speaking {
            self.begin(part.at, true, Vec::new());
        }
        if let Some(call) = part.as_use() {
            self.callers.insert(call.id.clone(), self.turns.len() - 1);
        }
        if let Some((turn, _)) = self.turns.last_mut() {
            turn.parts.push(part);
        }
    }

    fn result(&mut self, part: Part<'a>) {
        let Content::Result { id, .. } = &part.content else { return };
        self.is_speaking = false;
        match self.callers.get(id).and_then(|&index| self.turns.get_mut(index)) {
            Some((_, results)) => results.push(part),
            None => self.begin(part.at, false, vec![part]),
        }
    }

    fn begin(&mut self, at: usize, assistant: bool, parts: Vec<Part<'a>>) {
        self.turns.push((Turn { at, assistant, parts }, Vec::new()));
        self.is_speaking = assistant;
    }

    fn finish(self) -> Vec<Turn<'a>> {
        let mut turns = Vec::new();
        for (turn, parts) in self.turns {
            turns.push(turn);
            if let Some(at) = parts.first().map(|first| first.at) {
                turns.push(Turn { at, assistant: false, parts });
            }
        }
        turns
    }
}

fn tools<'a>(body: Json<'a>, conversation: &mut Conversation<'a>, judge: &mut Judge) {
    for tool in judge.list(body, "tools").items() {
        if judge.string(tool, "type").is_some_and(|kind| kind == "function") {
            let schema = judge.optional(tool, "parameters", Kind::Object);
            // Unlike Chat Completions, it is strict unless told otherwise.
            let strict = tool.get("strict").raw() != "false";
            let read = judge.tool(tool, schema.unwrap_or(Json::ABSENT));
            conversation.tools.extend(read.map(|read| Tool { strict, ..read }));
        }
    }
    let Some(choice) = given(body.get("tool_choice")) else { return };
    let name = |tool: Json<'a>| text(tool.get("name"));
    if choice.get("type").is("allowed_tools") {
        let names: Vec<_> = choice.get("tools").items().map(name).collect();
        conversation.narrow(&names, openai::read::mode(choice.get("mode")).unwrap_or_default());
    } else if choice.kind() == Kind::Object {
        conversation.narrow(&[name(choice)], crate::Mode::Required);
    } else {
        conversation.mode = judge.mode(choice);
    }
}

fn call<'a>(item: Json<'a>, kind: &str, judge: &mut Judge) -> Option<Part<'a>> {
    let id = judge.id(item, "call_id")?;
    let (name, input) = match kind {
        "function_call" => openai::read::name_and_input(item, "arguments", judge),
        "custom_tool_call" => openai::read::name_and_input(item, "input", judge),
        _ => (kind.to_owned().into(), "{}".into()),
    };
    Some(with_extras(Content::Use(Use { id, name, input }), item))
}

fn result<'a>(item: Json<'a>, kind: &str, judge: &mut Judge) -> Option<Part<'a>> {
    let by_item_id = kind == "local_shell_call_output" && !item.get("call_id").exists();
    let id = judge.string(item, if by_item_id { "id" } else { "call_id" })?;
    let mut parts = match kind {
        "function_call_output" | "custom_tool_call_output" => content(item, "output", judge),
        _ => {
            let shown = item.get("output").as_str().map(Content::Text);
            vec![shown.unwrap_or_else(|| Content::placeholder(kind)).at(item)]
        }
    };
    let failed = marks::take_first_line(&mut parts);
    Some(Content::Result { id, parts, failed }.at(item))
}

fn content<'a>(item: Json<'a>, key: &str, judge: &mut Judge) -> Vec<Part<'a>> {
    let from_assistant = item.get("role").is("assistant");
    judge.content(item, key, |part, judge| {
        let kind = judge.string(part, "type")?;
        let fits = match &*kind {
            "output_text" | "refusal" => from_assistant,
            "input_text" | "input_image" | "input_file" => !from_assistant,
            other => !FOREIGN.contains(&other),
        };
        let words = "an item of this kind cannot hold a part of this type";
        judge.require(fits || judge.limits != Api::Responses, part, words);
        let content = match &*kind {
            "input_text" | "output_text" | "text" => {
                Some(Content::Text(judge.string(part, "text")?))
            }
            "refusal" => Some(Content::Text(judge.string(part, "refusal")?)),
            "input_image" => Content::inline_image(&text(part.get("image_url"))),
            _ => None,
        };
        Some(content.unwrap_or_else(|| Content::placeholder(&kind)).at(part))
    })
}
