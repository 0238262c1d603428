//! The APIs: where they are, what they allow and how to tell them apart.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::protocol::{Json, Kind, WriteJson};

/// A provider's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic Messages.
    Anthropic,
    /// OpenAI Chat Completions. For OpenAI itself, prefer `Responses`.
    OpenAi,
    /// Chat Completions as Ollama, vLLM and llama.cpp serve it, without OpenAI's own limits. The
    /// ceiling is `max_tokens`: Ollama ignores `max_completion_tokens`, and OpenAI refuses both.
    Compatible,
    /// OpenAI Responses, the only one on which OpenAI's newer models call tools while they reason.
    Responses,
}

impl Api {
    /// Every API.
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Compatible, Self::Responses];

    /// What follows the base URL. As in the providers' SDKs, only OpenAI's base ends in `/v1`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Anthropic => "/v1/messages",
            Self::OpenAi | Self::Compatible => "/chat/completions",
            Self::Responses => "/responses",
        }
    }

    /// The API served at a URL's `path`.
    pub fn at(path: &str) -> Option<Self> {
        let formats = [Self::Anthropic, Self::OpenAi, Self::Responses];
        formats.into_iter().find(|api| path.ends_with(api.path()))
    }

    /// The header that holds the key, and what goes before the key in it.
    pub fn key_header(self) -> (&'static str, &'static str) {
        if self == Self::Anthropic { ("x-api-key", "") } else { ("authorization", "Bearer ") }
    }

    /// The other headers that every request needs. Anthropic's later version has no `temperature`.
    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        const JSON: (&str, &str) = ("content-type", "application/json");
        if self == Self::Anthropic { &[JSON, ("anthropic-version", "2023-06-01")] } else { &[JSON] }
    }

    /// The body that goes with an error `status`.
    pub fn error_body(self, status: u16, message: &str) -> String {
        let mut body = String::new();
        if self == Self::Anthropic {
            let kind = match status {
                401 => "authentication_error",
                402 => "billing_error",
                403 => "permission_error",
                404 => "not_found_error",
                429 => "rate_limit_error",
                504 => "timeout_error",
                529 => "overloaded_error",
                500.. => "api_error",
                _ => "invalid_request_error",
            };
            body.raw(r#"{"type":"error","error":{"type":"#).string(kind);
        } else {
            let (kind, code) = match status {
                401 => ("invalid_request_error", r#""invalid_api_key""#),
                429 => ("requests", r#""rate_limit_exceeded""#),
                500.. => ("server_error", "null"),
                _ => ("invalid_request_error", "null"),
            };
            body.raw(r#"{"error":{"type":"#).string(kind).raw(r#","param":null,"code":"#).raw(code);
        }
        body.raw(r#","message":"#).string(message).raw("}}");
        body
    }

    /// The API that a request `body` is for, or `None` if it is not a provider request at all.
    /// Plain text is the same for Anthropic and Chat Completions, and then the model's name decides.
    pub fn of(body: Json<'_>) -> Option<Self> {
        let [model, messages, sampling] = body.fields(["model", "messages", "maxTokens"]);
        let model = model.as_str().filter(|_| !sampling.exists())?;
        if messages.exists() {
            return Some(Self::of_messages(body, messages));
        }
        // Embeddings, moderation and speech have an `input` too.
        let is_other = ["embed", "moderation", "tts"].iter().any(|word| model.contains(word));
        let input = body.get("input");
        let is_input = input.kind() == Kind::String
            || input.kind() == Kind::Array && input.items().all(|it| it.kind() == Kind::Object);
        (is_input && !is_other).then_some(Self::Responses)
    }

    /// Which of the two formats with `messages` these are in. Their `body` may be absent.
    #[doc(hidden)]
    pub fn of_messages(body: Json<'_>, messages: Json<'_>) -> Self {
        let [model, tools] = body.fields(["model", "tools"]);
        let has = |value: Json<'_>, keys: &[&str]| keys.iter().any(|key| value.get(key).exists());
        let any = |list: Json<'_>, keys: &[&str]| list.items().any(|item| has(item, keys));
        let in_blocks = |keys| messages.items().any(|message| any(message.get("content"), keys));
        let anthropic = [
            has(body, &["system", "stop_sequences", "thread", "anthropic_version"]),
            any(tools, &["name"]),
            in_blocks(&["tool_use_id", "input", "source", "signature"]),
        ];
        let openai = [
            has(body, &["max_completion_tokens", "stop", "stream_options", "response_format"])
                || body.get("tool_choice").kind() == Kind::String,
            any(tools, &["function", "custom"]),
            any(messages, &["tool_calls", "tool_call_id"]) || in_blocks(&["image_url"]),
        ];
        let count = |signs: [bool; 3]| signs.into_iter().filter(|&sign| sign).count();
        let by_name = model.as_str().is_some_and(|model| model.starts_with("claude"))
            && has(body, &["max_tokens"]);
        let is_anthropic = 2 * count(anthropic) + usize::from(by_name) > 2 * count(openai);
        if is_anthropic { Self::Anthropic } else { Self::OpenAi }
    }

    /// Whose rules hold for `model` in this format. Only OpenAI's own models have OpenAI's limits.
    pub fn for_model(self, model: &str) -> Self {
        let families = ["gpt-", "chatgpt-", "ft:", "o1", "o3", "o4"];
        let by_openai =
            families.iter().any(|family| model.starts_with(family)) && !model.contains("oss");
        if self == Self::OpenAi && !by_openai { Self::Compatible } else { self }
    }

    /// Whose limits hold for a request in this format that names `model`.
    #[doc(hidden)]
    pub fn limits(self, model: &str) -> Self {
        let is_hosted = Self::OpenAi.for_model(model) == Self::Compatible;
        if self == Self::Responses && is_hosted { Self::Compatible } else { self }
    }

    /// Whether a tool can be offered under `name`.
    pub fn allows_name(self, name: &str) -> bool {
        is_word(name) && name.len() <= if self == Self::Anthropic { 128 } else { 64 }
    }

    /// Whether a call can have the id `id`.
    pub fn allows_id(self, id: &str) -> bool {
        match self {
            Self::Anthropic => is_word(id),
            Self::OpenAi => (1..=40).contains(&id.chars().count()),
            Self::Responses => (1..=64).contains(&id.chars().count()),
            Self::Compatible => !id.is_empty(),
        }
    }

    pub(super) fn allows_temperature(self, temperature: Json<'_>) -> bool {
        let max = if self == Self::Anthropic { 1.0 } else { 2.0 };
        temperature.raw().parse().is_ok_and(|value: f64| (0.0..=max).contains(&value))
    }

    pub(super) fn allows_stops(self, stops: &[impl AsRef<str>]) -> bool {
        match self {
            Self::Anthropic => !stops.iter().any(|stop| is_blank(stop.as_ref())),
            Self::OpenAi => stops.len() <= 4,
            Self::Compatible | Self::Responses => true,
        }
    }

    pub(super) fn least_max_tokens(self) -> i64 {
        if self == Self::Responses { 16 } else { 1 }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

pub(super) const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

pub(super) fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().map(char::from).all(is_word_character)
}

pub(super) fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}
