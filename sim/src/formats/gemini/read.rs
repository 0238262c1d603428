//! Reads requests by Google's rules.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use samploop::{
    Mode,
    admit::Rule,
    protocol::{Json, Kind},
    provider::format::{
        Content, Conversation, Judge, Part, Reasoning, Source, Text, Tool, Use, given, text,
    },
};

use super::{SIGNATURE, field};

const CALL: [&str; 2] = ["functionCall", "function_call"];
const RESPONSE: [&str; 2] = ["functionResponse", "function_response"];
/// The fields of a part that only describe its data.
const NOT_DATA: [&str; 3] = ["thought", "thoughtSignature", "thought_signature"];

pub fn request<'a>(source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    let mut conversation = Conversation::default();
    let system = field(source.body, ["systemInstruction", "system_instruction"]);
    for line in system.get("parts").one_or_many() {
        conversation.instruct(&[Content::Text(text(line.get("text"))).at(line)]);
    }
    tools(source.body, &mut conversation);

    let is_model = |content: &Json<'_>| content.get("role").is("model") && !has_response(*content);
    let mut calls = Calls::default();
    // The model's neighbouring turns are one, and the user's are not.
    for group in source.messages.chunk_by(|one, next| is_model(one) && is_model(next)) {
        let (at, assistant) = (group[0].offset(), is_model(&group[0]));
        let sources: Vec<_> = group.iter().flat_map(|&content| parts(content, judge)).collect();
        let mut parts: Vec<_> = sources.iter().filter_map(|&it| part(it, judge)).collect();
        calls.answer(&mut parts);
        calls.open(&mut parts);
        let first_call = parts.iter().find(|part| part.as_use().is_some());
        if let Some(call) =
            first_call.filter(|_| conversation.turns.is_empty() && source.body.exists())
        {
            let message = "a call must come after a turn of the user's or a response";
            judge.refuse(Rule::MalformedMessage, call.at, message);
        }
        conversation.push(at, assistant, parts);
    }
    conversation
}

fn has_response(content: Json<'_>) -> bool {
    content.get("parts").one_or_many().any(|part| field(part, RESPONSE).exists())
}

fn parts<'a>(content: Json<'a>, judge: &mut Judge) -> Vec<Json<'a>> {
    let [role, parts] = content.fields(["role", "parts"]);
    if !["", "user", "model", "function", "tool"].contains(&&*text(role).to_ascii_lowercase()) {
        judge.refuse(Rule::WrongRole, role.offset(), "the role must be user or model");
    }
    let parts: Vec<_> = given(parts).into_iter().flat_map(Json::one_or_many).collect();
    judge.require(!parts.is_empty(), content, "a turn must have a part");
    parts
}

fn part<'a>(part: Json<'a>, judge: &mut Judge) -> Option<Part<'a>> {
    let is_data = |(key, value): &(Json<'_>, Json<'_>)| {
        !NOT_DATA.contains(&&*text(*key)) && given(*value).is_some()
    };
    let (call, response) = (field(part, CALL), field(part, RESPONSE));
    let signature = field(part, [SIGNATURE, "thought_signature"]);
    let content = if call.exists() {
        let input = judge.optional(call, "args", Kind::Object).map_or("{}", Json::raw).into();
        Content::Use(Use { id: text(call.get("id")), name: name(call, judge), input })
    } else if response.exists() {
        return Some(result(part, response, judge));
    } else if part.get("thought").is_true() {
        let (words, block) = (part.get("text").as_str(), part.raw().into());
        Content::Reasoning(Reasoning { text: words, signature: text(signature), block })
    } else if let Some(words) = part.get("text").as_str() {
        Content::Text(words)
    } else if let Some((key, _)) = part.members().find(is_data) {
        Content::placeholder(&text(key))
    } else {
        judge.require(signature.exists(), part, "a part must hold text or other data");
        return None;
    };
    let extras = given(signature).map(|signature| (SIGNATURE, signature.raw().into()));
    Some(Part { extras: extras.into_iter().collect(), ..content.at(part) })
}

/// The name of the function that it answers is kept as an extra, for pairing.
fn result<'a>(part: Json<'a>, response: Json<'a>, judge: &mut Judge) -> Part<'a> {
    let value = judge.optional(response, "response", Kind::Object).unwrap_or(Json::ABSENT);
    let words = Content::Text(value.raw().into()).at(response);
    let media = response.get("parts").items().map(|it| Content::placeholder("media").at(it));
    let content = Content::Result {
        id: text(response.get("id")),
        parts: [words].into_iter().chain(media).collect(),
        failed: given(value.get("error")).is_some(),
    };
    Part { extras: vec![("name", name(response, judge))], ..content.at(part) }
}

fn name<'a>(function: Json<'a>, judge: &mut Judge) -> Text<'a> {
    let name = text(function.get("name"));
    judge.require(!name.is_empty(), function, "a call or a response must name its function");
    name
}

/// Ids are optional and need not differ, so each call gets one of its own, and each response that
/// of the call which it answers.
#[derive(Default)]
struct Calls<'a> {
    taken: BTreeSet<Text<'a>>,
    /// The calls of the turn before: the id that was sent, the name, and the id that was given.
    waiting: Vec<(Text<'a>, Text<'a>, Text<'a>)>,
}

impl<'a> Calls<'a> {
    fn open(&mut self, parts: &mut [Part<'a>]) {
        self.waiting.clear();
        for part in parts {
            let Content::Use(Use { id, name, .. }) = &mut part.content else { continue };
            let sent = id.clone();
            if id.is_empty() || self.taken.contains(id) {
                *id = format!("{name} #{}", self.taken.len() + 1).into();
            }
            self.taken.insert(id.clone());
            self.waiting.push((sent, name.clone(), id.clone()));
        }
    }

    /// Pairs by id where both have one, then by name, and then by position.
    fn answer(&mut self, parts: &mut [Part<'a>]) {
        let has_ids = self.waiting.iter().all(|(sent, ..)| !sent.is_empty());
        let mut results: Vec<_> = parts.iter_mut().filter(|part| part.is_result()).collect();
        let mut calls: Vec<_> = self.waiting.iter().map(Some).collect();
        for key in [Key::Id, Key::Name, Key::Position] {
            let mut by_key = BTreeMap::<&str, VecDeque<usize>>::new();
            for (index, call) in calls.iter().enumerate() {
                if let Some((sent, name, _)) = call {
                    by_key.entry(key.of(sent, name)).or_default().push_back(index);
                }
            }
            results.retain_mut(|result| {
                let name = result.extra("name").unwrap_or_default().to_owned();
                let Content::Result { id, .. } = &mut result.content else { return false };
                let applies =
                    if key == Key::Id { !id.is_empty() } else { id.is_empty() || !has_ids };
                let candidates = by_key.get_mut(key.of(id, &name)).filter(|_| applies);
                let call = candidates.and_then(|it| calls[it.pop_front()?].take());
                if let Some((.., given)) = call {
                    *id = given.clone();
                }
                call.is_none()
            });
        }
        // What is left answers nothing, even if an older call has its id.
        for result in results {
            let name = result.extra("name").unwrap_or_default().to_owned();
            match &mut result.content {
                Content::Result { id, .. } if id.is_empty() => *id = name.into(),
                Content::Result { id, .. } if self.taken.contains(id) => *id += " (again)",
                _ => {}
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Id,
    Name,
    Position,
}

impl Key {
    fn of<'k>(self, id: &'k str, name: &'k str) -> &'k str {
        match self {
            Self::Id => id,
            Self::Name => name,
            Self::Position => "",
        }
    }
}

fn tools<'a>(body: Json<'a>, conversation: &mut Conversation<'a>) {
    let config = field(body, ["toolConfig", "tool_config"]);
    let config = field(config, ["functionCallingConfig", "function_calling_config"]);
    let mode = text(config.get("mode")).to_ascii_uppercase();
    for tool in body.get("tools").one_or_many() {
        for function in field(tool, ["functionDeclarations", "function_declarations"]).items() {
            let schema = field(function, ["parametersJsonSchema", "parameters_json_schema"]);
            conversation.tools.push(Tool {
                name: text(function.get("name")),
                description: function.get("description").as_str(),
                schema: given(schema).unwrap_or(function.get("parameters")),
                strict: mode == "ANY" || mode == "VALIDATED",
            });
        }
    }
    let mode = match &*mode {
        "ANY" => Mode::Required,
        "NONE" => Mode::None,
        _ => Mode::Auto,
    };
    conversation.mode = config.exists().then_some(mode);
    let allowed = field(config, ["allowedFunctionNames", "allowed_function_names"]);
    let names: Vec<_> = allowed.items().map(text).collect();
    if !names.is_empty() {
        conversation.narrow(&names, mode);
    }
}
