//! A conversation in no particular format. Every format is read into this and written from it.

use std::borrow::Cow;

use super::api::is_blank;
use crate::{
    machine::Usage,
    protocol::{Document, Json, Kind, Mode},
};

/// Formats wrap a value in different numbers of levels, and all must stay within a parser's 127.
pub(super) const MAX_NESTING: usize = 120;

pub type Text<'a> = Cow<'a, str>;
/// Fields of the provider's own that have to come back, each with its value as JSON text.
pub type Extras<'a> = Vec<(&'static str, Text<'a>)>;

#[derive(Default)]
pub struct Conversation<'a> {
    pub system: Option<Text<'a>>,
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub mode: Option<Mode>,
    pub max_tokens: Option<i64>,
    pub temperature: Option<Json<'a>>,
    pub stops: Vec<Text<'a>>,
}

pub struct Tool<'a> {
    pub name: Text<'a>,
    pub description: Option<Text<'a>>,
    pub schema: Json<'a>,
    /// Whether the provider holds the model's input to the schema.
    pub strict: bool,
}

#[derive(Clone, Debug)]
pub struct Turn<'a> {
    /// Where it starts in the text that it was read from.
    pub at: usize,
    pub assistant: bool,
    pub parts: Vec<Part<'a>>,
}

#[derive(Clone, Debug)]
pub struct Part<'a> {
    pub at: usize,
    pub content: Content<'a>,
    pub extras: Extras<'a>,
}

#[derive(Clone, Debug)]
pub enum Content<'a> {
    Text(Text<'a>),
    Image { mime_type: Text<'a>, data: Text<'a> },
    Audio { mime_type: Text<'a>, data: Text<'a> },
    Reasoning(Reasoning<'a>),
    Use(Use<'a>),
    Result { id: Text<'a>, parts: Vec<Part<'a>>, failed: bool },
}

#[derive(Clone, Debug)]
pub struct Reasoning<'a> {
    /// Absent if the provider withheld it.
    pub text: Option<Text<'a>>,
    pub signature: Text<'a>,
    /// The provider's block as JSON text, which has to come back unchanged and in its place.
    pub block: Text<'a>,
}

#[derive(Clone, Debug)]
pub struct Use<'a> {
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// JSON text.
    pub input: Text<'a>,
}

/// What a model said.
#[derive(Clone, Debug)]
pub struct Answer<'a> {
    /// What tells the response from others, without the provider's prefix.
    pub id: Text<'a>,
    pub model: Text<'a>,
    pub parts: Vec<Part<'a>>,
    /// In the provider's words. Responses has none, and borrows those of Chat Completions.
    pub stop: Option<Text<'a>>,
    pub usage: Option<Usage>,
}

impl<'a> Conversation<'a> {
    /// Adds a turn. Its results get a turn of their own before the rest, as sampling wants.
    pub fn push(&mut self, at: usize, assistant: bool, mut parts: Vec<Part<'a>>) {
        if parts.iter().any(Part::is_result) && !parts.iter().all(Part::is_result) {
            let results = parts.extract_if(.., |part| part.is_result()).collect();
            self.turns.push(Turn { at, assistant, parts: results });
        }
        self.turns.push(Turn { at, assistant, parts });
    }

    /// Adds a line to the system prompt.
    pub fn instruct(&mut self, parts: &[Part<'_>]) {
        let system = self.system.get_or_insert_default().to_mut();
        if !system.is_empty() {
            system.push('\n');
        }
        system.push_str(&joined(parts, "\n"));
    }

    /// Sampling cannot name a tool in its choice, so only those named are offered.
    pub fn narrow(&mut self, names: &[Text<'_>], mode: Mode) {
        let names: std::collections::BTreeSet<_> = names.iter().map(|name| &**name).collect();
        self.tools.retain(|tool| names.contains(&*tool.name));
        self.mode = Some(mode);
    }
}

impl<'a> Turn<'a> {
    pub fn role(&self) -> &'static str {
        if self.assistant { "assistant" } else { "user" }
    }

    pub fn uses(&self) -> impl Iterator<Item = &Use<'a>> {
        self.parts.iter().filter_map(Part::as_use)
    }

    pub fn into_owned(self) -> Turn<'static> {
        let parts = self.parts.into_iter().map(Part::into_owned).collect();
        Turn { at: self.at, assistant: self.assistant, parts }
    }
}

impl<'a> Content<'a> {
    pub fn at(self, source: Json<'_>) -> Part<'a> {
        Part { at: source.offset(), content: self, extras: Vec::new() }
    }

    /// Stands in for a block that sampling has no type for.
    pub fn placeholder(kind: &str) -> Self {
        Self::Text(format!("[{kind}]").into())
    }

    /// The image in a `data:` URL.
    pub(super) fn inline_image(url: &str) -> Option<Self> {
        let (mime_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(Self::Image { mime_type: mime_type.to_owned().into(), data: data.to_owned().into() })
    }
}

impl<'a> From<Content<'a>> for Part<'a> {
    fn from(content: Content<'a>) -> Self {
        content.at(Json::ABSENT)
    }
}

impl<'a> Part<'a> {
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    pub fn as_use(&self) -> Option<&Use<'a>> {
        if let Content::Use(tool_use) = &self.content { Some(tool_use) } else { None }
    }

    pub fn as_reasoning(&self) -> Option<&Reasoning<'a>> {
        if let Content::Reasoning(reasoning) = &self.content { Some(reasoning) } else { None }
    }

    pub fn is_blank(&self) -> bool {
        self.text().is_some_and(is_blank)
    }

    pub fn is_result(&self) -> bool {
        matches!(self.content, Content::Result { .. })
    }

    /// The value of one of its extras, as JSON text.
    pub fn extra(&self, key: &str) -> Option<&str> {
        self.extras.iter().find(|extra| extra.0 == key).map(|extra| &*extra.1)
    }

    /// What a stream sends of it in pieces.
    pub fn streamed(&self) -> &str {
        match &self.content {
            Content::Text(text) | Content::Use(Use { input: text, .. }) => text,
            Content::Reasoning(reasoning) => reasoning.text.as_deref().unwrap_or_default(),
            _ => "",
        }
    }

    fn into_owned(self) -> Part<'static> {
        let own = |text: Text<'_>| Text::Owned(text.into_owned());
        let content = match self.content {
            Content::Text(text) => Content::Text(own(text)),
            Content::Image { mime_type, data } => {
                Content::Image { mime_type: own(mime_type), data: own(data) }
            }
            Content::Audio { mime_type, data } => {
                Content::Audio { mime_type: own(mime_type), data: own(data) }
            }
            Content::Reasoning(Reasoning { text, signature, block }) => {
                let (text, signature, block) = (text.map(own), own(signature), own(block));
                Content::Reasoning(Reasoning { text, signature, block })
            }
            Content::Use(Use { id, name, input }) => {
                Content::Use(Use { id: own(id), name: own(name), input: own(input) })
            }
            Content::Result { id, parts, failed } => {
                let parts = parts.into_iter().map(Part::into_owned).collect();
                Content::Result { id: own(id), parts, failed }
            }
        };
        let extras = self.extras.into_iter().map(|(key, value)| (key, own(value))).collect();
        Part { at: self.at, content, extras }
    }
}

pub fn joined<'p>(parts: &'p [Part<'_>], separator: &str) -> Text<'p> {
    join(parts.iter().filter_map(Part::text), separator)
}

/// Copies nothing if there is one piece, as there usually is.
pub(super) fn join<'p>(mut pieces: impl Iterator<Item = &'p str>, separator: &str) -> Text<'p> {
    let mut text = Text::from(pieces.next().unwrap_or_default());
    pieces.for_each(|piece| text.to_mut().extend([separator, piece]));
    text
}

/// Providers read `null` as they do absence.
pub fn given(value: Json<'_>) -> Option<Json<'_>> {
    (value.exists() && value.raw() != "null").then_some(value)
}

/// Those of `keys` that `object` gives a value.
pub fn extras<'a>(
    object: Json<'a>,
    keys: &[&'static str],
) -> impl Iterator<Item = (&'static str, Text<'a>)> {
    keys.iter().filter_map(move |&key| Some((key, given(object.get(key))?.raw().into())))
}

pub fn text(value: Json<'_>) -> Text<'_> {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: Json<'_>) -> Option<u64> {
    value.as_i64()?.try_into().ok()
}

/// The ways in which servers say that a call has no arguments.
pub(super) fn is_nothing(written: Json<'_>) -> bool {
    given(written).is_none()
        || written.as_str().is_some_and(|text| is_blank(&text) || text == "null")
}

/// The text of the JSON object that a call's `written` arguments are or hold.
pub(super) fn arguments(written: Json<'_>) -> Option<Text<'_>> {
    if is_nothing(written) {
        return Some("{}".into());
    }
    let input = written.as_str().unwrap_or(written.raw().into());
    let document = Document::parse(&input).ok()?;
    let fits = document.root().kind() == Kind::Object && !document.root().deeper_than(MAX_NESTING);
    fits.then_some(input)
}
