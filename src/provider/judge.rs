//! Collects what a provider would refuse in a request body, and reads the fields that both share.

use super::{Api, chat::*};
use crate::{
    admit::{Finding, Level, Rule},
    protocol::{Json, Kind, Mode},
};

const MAX_FINDINGS: usize = 100;

pub(super) struct Judge {
    pub api: Api,
    pub findings: Vec<Finding>,
}

impl Judge {
    #[cold]
    pub fn refuse(&mut self, rule: Rule, offset: usize, message: &str) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding {
                rule,
                level: Level::Must,
                offset,
                message: message.into(),
            });
        }
    }

    /// Refuses the value `at` unless `holds`, which it returns.
    #[inline]
    pub fn require(&mut self, holds: bool, at: Json<'_>, message: &str) -> bool {
        if !holds {
            self.refuse(Rule::MalformedMessage, at.offset(), message);
        }
        holds
    }

    /// A field that has to be there.
    #[inline(always)]
    pub fn field<'a>(&mut self, parent: Json<'a>, key: &str, kind: Kind) -> Option<Json<'a>> {
        let value = parent.get(key);
        if value.kind() == kind {
            return Some(value);
        }
        self.mistyped(if value.exists() { value } else { parent }, key, kind);
        None
    }

    #[cold]
    fn mistyped(&mut self, at: Json<'_>, key: &str, kind: Kind) {
        let kind = match kind {
            Kind::Array => "an array",
            Kind::Object => "an object",
            Kind::Number => "a number",
            Kind::Bool => "a boolean",
            _ => "a string",
        };
        self.require(false, at, &format!("{key} must be {kind}"));
    }

    #[inline(always)]
    pub fn optional<'a>(&mut self, parent: Json<'a>, key: &str, kind: Kind) -> Option<Json<'a>> {
        let value = given(parent.get(key))?;
        if value.kind() != kind {
            self.mistyped(value, key, kind);
            return None;
        }
        Some(value)
    }

    #[inline(always)]
    pub fn string<'a>(&mut self, parent: Json<'a>, key: &str) -> Option<Text<'a>> {
        self.field(parent, key, Kind::String)?.as_str()
    }

    pub fn list<'a>(&mut self, parent: Json<'a>, key: &str) -> Json<'a> {
        self.optional(parent, key, Kind::Array).unwrap_or(Json::ABSENT)
    }

    pub fn messages<'a>(&mut self, body: Json<'a>) -> Vec<Json<'a>> {
        let Some(messages) = self.field(body, "messages", Kind::Array) else { return Vec::new() };
        self.require(messages.items().next().is_some(), messages, "there must be a message");
        messages.items().collect()
    }

    pub fn max_tokens(&mut self, value: Json<'_>, least: i64) -> i64 {
        let number = value.as_i64().filter(|&number| number >= least);
        if number.is_none() {
            let message = format!("the token limit must be a whole number from {least}");
            self.require(false, value, &message);
        }
        number.unwrap_or(least)
    }

    /// The temperature, and the stop sequences in `stops`.
    pub fn settings<'a>(&mut self, body: Json<'a>, stops: Json<'a>) -> Chat<'a> {
        let temperature = self.optional(body, "temperature", Kind::Number);
        if let Some(value) = temperature {
            self.require(self.api.allows_temperature(value), value, "temperature is out of range");
        }
        let listed = given(stops).into_iter().flat_map(Json::one_or_many);
        let strings = listed.filter(|&stop| {
            self.require(stop.kind() == Kind::String, stop, "a stop sequence must be a string")
        });
        let chat = Chat { temperature, stops: strings.map(text).collect(), ..Chat::default() };
        let allowed = self.api.allows_stops(&chat.stops);
        self.require(allowed, stops, "there are too many stop sequences, or one is blank");
        chat
    }

    pub fn tool<'a>(&mut self, definition: Json<'a>, schema: Json<'a>) -> Option<Tool<'a>> {
        let name = self.string(definition, "name")?;
        self.require(
            self.api == Api::Compatible || self.api.allows_name(&name),
            definition.get("name"),
            "this tool name is too long, or is not made of letters, digits, _ and -",
        );
        let kind = schema.get("type");
        let untyped = !kind.exists() && self.api != Api::Anthropic;
        self.require(
            kind.is("object") || untyped || !schema.exists(),
            schema,
            r#"a tool's schema must have the type "object""#,
        );
        let description = self.optional(definition, "description", Kind::String).map(text);
        Some(Tool { name, description, schema })
    }

    /// The id of a call. An empty one is left to admission.
    pub fn id<'a>(&mut self, call: Json<'a>) -> Option<Text<'a>> {
        let id = self.string(call, "id")?;
        let message = match self.api {
            Api::Anthropic => "an id must be made of letters, digits, _ and -",
            _ => "an id must have at most 40 characters",
        };
        self.require(id.is_empty() || self.api.allows_id(&id), call.get("id"), message);
        Some(id)
    }
}

/// Sampling cannot name a tool in its choice, so only those named are offered.
pub(super) fn narrow(chat: &mut Chat<'_>, names: &[Text<'_>], mode: Mode) {
    let names: std::collections::BTreeSet<_> = names.iter().map(|name| &**name).collect();
    chat.tools.retain(|tool| names.contains(&*tool.name));
    chat.mode = Some(mode);
}
