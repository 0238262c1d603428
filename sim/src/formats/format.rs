//! Tells the formats apart by what a request holds.

use std::fmt;

use samploop::{
    protocol::{Json, Kind},
    provider::{Api, format::text},
};
use serde::{Deserialize, Serialize};

/// Keys that only the untyped blocks of Converse have.
const CONVERSE_BLOCKS: [&str; 12] = [
    "text",
    "toolUse",
    "toolResult",
    "reasoningContent",
    "image",
    "document",
    "video",
    "audio",
    "cachePoint",
    "guardContent",
    "citationsContent",
    "searchResult",
];
/// Block types of frameworks' own histories, which no provider takes.
const FRAMEWORK_BLOCKS: [&str; 4] = ["tool-call", "tool-result", "toolCall", "step-start"];
/// Keys of their messages.
const FRAMEWORK_KEYS: [&str; 5] =
    ["toolCallId", "toolCalls", "toolInvocations", "jsonrpc", "parts"];
const ROLES: [&str; 6] = ["user", "assistant", "system", "developer", "tool", "function"];

/// A provider's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Bedrock,
}

impl Format {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini, Self::Bedrock];

    /// The format of a request body, or of its array of messages alone. Sampling has none of them,
    /// nor has a framework's own history.
    pub fn of(value: Json<'_>) -> Option<Self> {
        if value.kind() == Kind::Array {
            return Self::of_array(value);
        }
        let [messages, contents, input, max_tokens] =
            value.fields(["messages", "contents", "input", "maxTokens"]);
        if contents.one_or_many().any(is_gemini_content) {
            return Some(Self::Gemini);
        }
        if messages.kind() != Kind::Array {
            let is_responses = Api::of(value) == Some(Api::Responses)
                || has(value, &["previous_response_id"])
                || input.items().any(is_responses_item);
            let is_response = value.get("object").is("response");
            return (is_responses && !is_response).then_some(Self::Responses);
        }
        if max_tokens.exists() || messages.items().any(is_foreign) {
            return None;
        }
        if has(value, &["toolConfig", "inferenceConfig"]) || is_converse(messages) {
            return Some(Self::Bedrock);
        }
        let is_body = has(value, &["model", "anthropic_version", "max_tokens"]);
        match Api::of_messages(value, messages) {
            _ if !is_body => Self::of_array(messages),
            Api::Anthropic => Some(Self::Anthropic),
            _ => Some(Self::Chat),
        }
    }

    fn of_array(list: Json<'_>) -> Option<Self> {
        if list.items().any(is_gemini_content) {
            return Some(Self::Gemini);
        }
        if list.items().any(is_foreign) {
            return None;
        }
        if list.items().any(is_responses_item) {
            return Some(Self::Responses);
        }
        let has_role = |message: Json<'_>| ROLES.contains(&&*text(message.get("role")));
        if !list.items().any(has_role) {
            return None;
        }
        if is_converse(list) {
            return Some(Self::Bedrock);
        }
        // Blocks of text and uses alone could as well be sampling.
        let is_like_sampling = |message: Json<'_>| {
            let [role, content] = message.fields(["role", "content"]);
            let is_plain = |block: Json<'_>| {
                let kind = block.get("type");
                (kind.is("text") || kind.is("tool_use")) && !has(block, &["cache_control"])
            };
            (role.is("user") || role.is("assistant"))
                && content.kind() == Kind::Array
                && content.items().all(is_plain)
                && !has(message, &["tool_calls"])
        };
        match Api::of_messages(Json::ABSENT, list) {
            _ if list.items().all(is_like_sampling) => None,
            Api::Anthropic => Some(Self::Anthropic),
            _ => Some(Self::Chat),
        }
    }

    /// The library's name for it, if the library speaks it.
    pub(super) fn api(self) -> Option<Api> {
        match self {
            Self::Chat => Some(Api::OpenAi),
            Self::Responses => Some(Api::Responses),
            Self::Anthropic => Some(Api::Anthropic),
            Self::Gemini | Self::Bedrock => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Chat => "Chat Completions",
            Self::Responses => "OpenAI Responses",
            Self::Anthropic => "Anthropic Messages",
            Self::Gemini => "Gemini generateContent",
            Self::Bedrock => "Bedrock Converse",
        })
    }
}

fn has(value: Json<'_>, keys: &[&str]) -> bool {
    keys.iter().any(|key| value.get(key).exists())
}

/// Frameworks have `parts` too, and give each a type or a kind.
fn is_gemini_content(content: Json<'_>) -> bool {
    let [role, parts] = content.fields(["role", "parts"]);
    let is_untyped =
        |part: Json<'_>| part.kind() == Kind::Object && !has(part, &["type", "part_kind", "kind"]);
    parts.kind() == Kind::Array
        && parts.one_or_many().all(is_untyped)
        && (role.exists() || parts.items().next().is_some())
}

fn is_responses_item(item: Json<'_>) -> bool {
    let [kind, call_id, content] = item.fields(["type", "call_id", "content"]);
    let is_own_part = |part: Json<'_>| {
        ["input_text", "output_text", "input_image"].contains(&&*text(part.get("type")))
    };
    kind.exists() && call_id.exists()
        || kind.is("item_reference")
        || kind.is("reasoning") && has(item, &["summary"])
        || content.items().any(is_own_part)
}

fn is_converse(messages: Json<'_>) -> bool {
    let mut blocks = messages.items().flat_map(|message| message.get("content").items()).peekable();
    let is_own = |block: Json<'_>| !has(block, &["type"]) && has(block, &CONVERSE_BLOCKS);
    blocks.peek().is_some_and(|&first| is_own(first)) && !blocks.any(|it| has(it, &["type"]))
}

/// Whether `message` is sampling's, or a framework's.
fn is_foreign(message: Json<'_>) -> bool {
    let content = message.get("content");
    let is_foreign_block = |block: Json<'_>| {
        FRAMEWORK_BLOCKS.contains(&&*text(block.get("type")))
            || has(block, &["toolUseId", "mimeType"])
    };
    has(message, &FRAMEWORK_KEYS)
        || message.get("type").exists() && has(message, &["callId"])
        || content.kind() == Kind::Object
            && has(content, &["type"])
            && !has(message, &["tool_call_id"])
        || content.items().any(is_foreign_block)
}
