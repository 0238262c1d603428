//! The places that a request is read from.

use super::{
    Api, anthropic,
    conversation::{Conversation, MAX_NESTING, given},
    judge::Judge,
    openai, responses,
};
use crate::protocol::{Json, Kind};

/// A request's parts. Whoever keeps the provider's state can add that to them before reading.
pub struct Source<'a> {
    /// Absent if there is only an array of messages, which then gets no rule about the rest.
    pub body: Json<'a>,
    /// What holds the system prompt and the tools: the body, or the one that began its thread.
    pub setup: Json<'a>,
    pub messages: Vec<Json<'a>>,
}

impl<'a> Source<'a> {
    /// `value` is a body with its messages under `key`, or else the array of them. Returns `None`
    /// if it cannot be read at all.
    pub fn new(value: Json<'a>, key: &str, judge: &mut Judge) -> Option<Self> {
        let is_shallow = !value.deeper_than(MAX_NESTING + 2);
        if !judge.require(is_shallow, value, "the body nests over 122 deep") {
            return None;
        }
        if value.kind() == Kind::Array {
            let messages = value.items().collect();
            return Some(Self { body: Json::ABSENT, setup: Json::ABSENT, messages });
        }
        if !judge.require(value.kind() == Kind::Object, value, "the body must be an object") {
            return None;
        }
        let list = value.get(key);
        let messages = match (key, list.kind()) {
            ("input", Kind::String) | ("contents", Kind::Object) => vec![list],
            // Stored state or a stored prompt can be the whole input.
            ("input", _) => judge.list(value, key).items().collect(),
            _ => {
                let list = judge.field(value, key, Kind::Array);
                let messages: Vec<_> = list.into_iter().flat_map(Json::items).collect();
                if let Some(list) = list.filter(|_| !judge.stored) {
                    judge.require(!messages.is_empty(), list, "there must be a message");
                }
                messages
            }
        };
        Some(Self { body: value, setup: value, messages })
    }

    /// The source of a request to `api`. `judge` learns whether it refers to stored state.
    pub fn of(api: Api, value: Json<'a>, judge: &mut Judge) -> Option<Self> {
        if api != Api::Responses {
            judge.stored = api == Api::Anthropic && value.get("thread").get("type").is("continue");
            return Self::new(value, "messages", judge);
        }
        let source = Self::new(value, "input", judge)?;
        let named = value.fields(["previous_response_id", "conversation"]).map(given);
        judge.stored = named.iter().any(Option::is_some)
            || source.messages.iter().any(|&item| responses::is_reference(item));
        Some(source)
    }

    /// Reads it in the format of `api`.
    pub fn read(&self, api: Api, judge: &mut Judge) -> Conversation<'a> {
        match api {
            Api::Anthropic => anthropic::read::request(self, judge),
            Api::OpenAi | Api::Compatible => openai::read::request(self, judge),
            Api::Responses => responses::read::request(self, judge),
        }
    }
}
