//! Collects what a provider would refuse in a request body, and holds the rules that formats share.

use super::{Api, api::is_word, conversation::*};
use crate::{
    admit::{Finding, Level, Rule},
    protocol::{Json, Kind, Mode},
};

const MAX_FINDINGS: usize = 100;

pub struct Judge {
    /// Whose limits hold on names, ids and settings. `Compatible` has none.
    pub limits: Api,
    /// Whether the request goes on from state that is not at hand.
    pub stored: bool,
    pub findings: Vec<Finding>,
}

impl Judge {
    pub fn new(limits: Api) -> Self {
        Self { limits, stored: false, findings: Vec::new() }
    }

    #[cold]
    pub fn report(&mut self, rule: Rule, level: Level, offset: usize, message: &str) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { rule, level, offset, message: message.into() });
        }
    }

    pub fn refuse(&mut self, rule: Rule, offset: usize, message: &str) {
        self.report(rule, Level::Must, offset, message);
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

    /// A field that holds a string, or an array of what `read` takes.
    pub(super) fn content<'a>(
        &mut self,
        parent: Json<'a>,
        key: &str,
        mut read: impl FnMut(Json<'a>, &mut Self) -> Option<Part<'a>>,
    ) -> Vec<Part<'a>> {
        let value = parent.get(key);
        if let Some(words) = value.as_str() {
            return vec![Content::Text(words).at(value)];
        }
        if value.kind() != Kind::Array {
            let at = if value.exists() { value } else { parent };
            self.require(false, at, &format!("{key} must be a string or an array"));
        }
        value.items().filter_map(|source| read(source, self)).collect()
    }

    /// No text of a message is empty. White space passes only beside text that says something.
    pub fn no_blank_text(&mut self, parts: &[Part<'_>]) {
        let says_something = parts.iter().any(|part| part.text().is_some() && !part.is_blank());
        for part in parts.iter().filter(|part| part.is_blank()) {
            if part.text() == Some("") || !says_something {
                self.refuse(Rule::MalformedMessage, part.at, "a text block must not be blank");
            }
        }
    }

    pub fn results_first(&mut self, parts: &[Part<'_>]) {
        let rest = parts.iter().skip_while(|part| part.is_result());
        for late in rest.filter(|part| part.is_result()) {
            let message = "tool results must come before any other content of their turn";
            self.refuse(Rule::MixedToolResult, late.at, message);
        }
    }

    /// `parts` are those of a `result` that is marked as an error.
    pub fn error_has_content(&mut self, result: Json<'_>, parts: &[Part<'_>]) {
        let has_content = parts.iter().any(|part| part.text() != Some(""));
        self.require(has_content, result, "an error result must have content");
    }

    /// The `tool_choice` of OpenAI's formats, when it names no tool.
    pub(super) fn mode(&mut self, choice: Json<'_>) -> Option<Mode> {
        // Mistral's word.
        let is_any = choice.is("any") && self.limits == Api::Compatible;
        let mode = super::openai::read::mode(choice).or(is_any.then_some(Mode::Required));
        self.require(mode.is_some(), choice, "tool_choice must be auto, required, none or a tool");
        mode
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
    pub fn settings<'a>(&mut self, body: Json<'a>, stops: Json<'a>) -> Conversation<'a> {
        let temperature = self.optional(body, "temperature", Kind::Number);
        if let Some(value) = temperature {
            self.require(
                self.limits.allows_temperature(value),
                value,
                "temperature is out of range",
            );
        }
        let listed = given(stops).into_iter().flat_map(Json::one_or_many);
        let strings = listed.filter(|&stop| {
            self.require(stop.kind() == Kind::String, stop, "a stop sequence must be a string")
        });
        let conversation = Conversation {
            temperature,
            stops: strings.map(text).collect(),
            ..Conversation::default()
        };
        let allowed = self.limits.allows_stops(&conversation.stops);
        self.require(allowed, stops, "there are too many stop sequences, or one is blank");
        conversation
    }

    pub fn tool<'a>(&mut self, definition: Json<'a>, schema: Json<'a>) -> Option<Tool<'a>> {
        let name = self.string(definition, "name")?;
        self.require(
            self.limits == Api::Compatible || self.limits.allows_name(&name),
            definition.get("name"),
            "this tool name is too long, or is not made of letters, digits, _ and -",
        );
        let kind = schema.get("type");
        let untyped = !kind.exists() && self.limits != Api::Anthropic;
        self.require(
            kind.is("object") || untyped || !schema.exists(),
            schema,
            r#"a tool's schema must have the type "object""#,
        );
        let description = self.optional(definition, "description", Kind::String).map(text);
        Some(Tool { name, description, schema, strict: definition.get("strict").is_true() })
    }

    /// The id of a call. An empty one is left to admission.
    pub fn id<'a>(&mut self, call: Json<'a>, key: &str) -> Option<Text<'a>> {
        let id = self.string(call, key)?;
        let message = match self.limits {
            Api::Anthropic => "an id must be made of letters, digits, _ and -",
            Api::Responses => "an id must have at most 64 characters",
            _ => "an id must have at most 40 characters",
        };
        self.require(id.is_empty() || self.limits.allows_id(&id), call.get(key), message);
        Some(id)
    }

    /// The name of the tool that `call` is to.
    pub fn called<'a>(&mut self, call: Json<'a>) -> Text<'a> {
        let Some(name) = self.string(call, "name") else { return Text::default() };
        let message = "a call's name must be made of letters, digits, _ and -";
        self.require(self.limits == Api::Compatible || is_word(&name), call.get("name"), message);
        name
    }
}
