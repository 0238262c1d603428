//! A conversation in no particular format. Every translation reads into this and writes from it.

use std::borrow::Cow;

use super::api::is_blank;
use crate::{
    machine::Usage,
    protocol::{Json, Mode},
};

/// Formats wrap a value in different numbers of levels, and all must stay within a parser's 127.
pub(super) const MAX_NESTING: usize = 120;
/// The `_meta` key of a tool use that holds its message's Anthropic thinking blocks.
pub(super) const THINKING_KEY: &str = "samploop/anthropic";
/// The `_meta` key of a tool use that holds the Chat Completions fields that must come back.
pub(super) const EXTRAS_KEY: &str = "samploop/openai";
/// Where compatible servers put reasoning: on the message, and for Gemini's signature on the call.
pub(super) const MESSAGE_EXTRAS: [&str; 3] =
    ["reasoning_content", "reasoning", "reasoning_details"];
pub(super) const CALL_EXTRAS: [&str; 1] = ["extra_content"];
/// Tells the model that a call failed, where the format has no flag or the flag needs text.
pub(super) const ERROR_MARK: &str = "[tool error]";

pub(super) type Text<'a> = Cow<'a, str>;

#[derive(Default)]
pub(super) struct Chat<'a> {
    pub system: Option<Text<'a>>,
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub mode: Option<Mode>,
    pub max_tokens: i64,
    pub temperature: Option<Json<'a>>,
    pub stops: Vec<Text<'a>>,
}

pub(super) struct Tool<'a> {
    pub name: Text<'a>,
    pub description: Option<Text<'a>>,
    pub schema: Json<'a>,
}

pub(super) struct Turn<'a> {
    /// Where it starts in the text that it was read from.
    pub at: usize,
    pub assistant: bool,
    pub parts: Vec<Part<'a>>,
}

impl Turn<'_> {
    pub fn role(&self) -> &'static str {
        if self.assistant { "assistant" } else { "user" }
    }
}

pub(super) struct Part<'a> {
    pub at: usize,
    pub content: Content<'a>,
}

pub(super) enum Content<'a> {
    Text(Text<'a>),
    Image {
        mime_type: Text<'a>,
        data: Text<'a>,
    },
    Audio {
        mime_type: Text<'a>,
        data: Text<'a>,
    },
    /// An Anthropic block, which has to come back unchanged and in its place.
    Thinking(Json<'a>),
    Use(Use<'a>),
    Result {
        id: Text<'a>,
        parts: Vec<Part<'a>>,
        failed: bool,
    },
}

pub(super) struct Use<'a> {
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// JSON text.
    pub input: Text<'a>,
    pub extras: Vec<(&'static str, Json<'a>)>,
}

/// What a model said.
pub(super) struct Answer<'a> {
    pub model: Text<'a>,
    pub parts: Vec<Part<'a>>,
    /// In the provider's words.
    pub stop: Option<Text<'a>>,
    pub usage: Option<Usage>,
}

impl<'a> Content<'a> {
    pub fn at(self, source: Json<'_>) -> Part<'a> {
        Part { at: source.offset(), content: self }
    }

    /// Stands in for a block that sampling has no type for.
    pub fn placeholder(kind: &str) -> Self {
        Self::Text(format!("[{kind}]").into())
    }
}

impl<'a> Part<'a> {
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    pub fn as_use(&self) -> Option<&Use<'a>> {
        if let Content::Use(tool_use) = &self.content { Some(tool_use) } else { None }
    }

    pub fn is_blank(&self) -> bool {
        self.text().is_some_and(is_blank)
    }

    pub fn is_result(&self) -> bool {
        matches!(self.content, Content::Result { .. })
    }
}

pub(super) fn joined<'p>(parts: &'p [Part<'_>], separator: &str) -> Text<'p> {
    join(parts.iter().filter_map(Part::text), separator)
}

/// Copies nothing if there is one piece, as there usually is.
pub(super) fn join<'p>(mut pieces: impl Iterator<Item = &'p str>, separator: &str) -> Text<'p> {
    let mut text = Text::from(pieces.next().unwrap_or_default());
    pieces.for_each(|piece| text.to_mut().extend([separator, piece]));
    text
}

pub(super) fn is_thinking(block: Json<'_>) -> bool {
    matches!(block.get("type").as_str().as_deref(), Some("thinking" | "redacted_thinking"))
}

/// Providers read `null` as they do absence.
pub(super) fn given(value: Json<'_>) -> Option<Json<'_>> {
    (value.exists() && value.raw() != "null").then_some(value)
}

/// Those of `keys` that `object` gives a value.
pub(super) fn extras<'a>(
    object: Json<'a>,
    keys: &[&'static str],
) -> impl Iterator<Item = (&'static str, Json<'a>)> {
    keys.iter().filter_map(move |&key| Some((key, given(object.get(key))?)))
}

pub(super) fn text(value: Json<'_>) -> Text<'_> {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: Json<'_>) -> Option<u64> {
    value.as_i64()?.try_into().ok()
}

/// Streams send a value in two pieces, so that a reader which keeps only one is caught.
pub(super) fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
