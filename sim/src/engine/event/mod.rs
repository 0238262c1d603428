//! Something that happened in a run. It becomes a line of a timeline only if somebody reads it.

mod describe;
mod outline;

use samploop::{admit::Party, machine::Millis};

use crate::mark::{Mark, Marks};

/// A party to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Client,
    User,
    Model,
    Server,
    Agent,
    Tool,
}

impl Lane {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::User => "user",
            Self::Model => "model",
            Self::Server => "server",
            Self::Agent => "agent",
            Self::Tool => "tool",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    /// In virtual time, for a subject that has it.
    pub at: Millis,
    /// Whether the subject was given it, which makes it a step.
    pub is_input: bool,
    /// The faults that were injected here.
    pub marks: Marks,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// An MCP message, and its sender.
    Message(Party, String),
    Note(Note),
}

/// An event in words.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    /// The same lane twice for something that happens there.
    pub from: Lane,
    pub to: Lane,
    pub gist: String,
    /// The whole message.
    pub payload: String,
    /// A row for each message of the history that it carries, and whether that is at fault.
    pub outline: Vec<(String, bool)>,
}

impl Event {
    pub fn message(sender: Party, text: impl Into<String>) -> Self {
        Self::of(Content::Message(sender, text.into()))
    }

    pub fn note(from: Lane, to: Lane, gist: impl Into<String>) -> Self {
        let (payload, outline) = Default::default();
        Self::of(Content::Note(Note { from, to, gist: gist.into(), payload, outline }))
    }

    fn of(content: Content) -> Self {
        Self { at: 0, is_input: false, marks: Marks::new(), content }
    }

    pub fn marked(self, marks: impl IntoIterator<Item = Mark>) -> Self {
        Self { marks: marks.into_iter().collect(), ..self }
    }

    pub fn with_payload(mut self, payload: impl Into<String>) -> Self {
        if let Content::Note(note) = &mut self.content {
            note.payload = payload.into();
        }
        self
    }

    pub fn with_outline(mut self, outline: Vec<(String, bool)>) -> Self {
        if let Content::Note(note) = &mut self.content {
            note.outline = outline;
        }
        self
    }

    /// In words. `fault` points to what is wrong in it, if it is at fault.
    pub fn to_note(&self, fault: Option<&str>) -> Note {
        let (sender, text) = match &self.content {
            Content::Note(note) => return note.clone(),
            Content::Message(sender, text) => (*sender, text),
        };
        let (lane, gist) = describe::describe(sender, text);
        let (from, to) =
            if sender == Party::Client { (lane, Lane::Server) } else { (Lane::Server, lane) };
        let outline = fault.map(|pointer| outline::outline(text, pointer)).unwrap_or_default();
        Note { from, to, gist, payload: text.clone(), outline }
    }

    /// All that may quote the subject.
    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        match &mut self.content {
            Content::Message(_, text) => vec![text],
            Content::Note(Note { gist, payload, outline, .. }) => {
                let rows = outline.iter_mut().map(|(row, _)| row);
                rows.chain([gist, payload]).collect()
            }
        }
    }
}
