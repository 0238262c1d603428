//! Writes what a model said as a provider's response, whole or as a stream.

use super::{Api, anthropic, conversation::Answer, openai, responses};

/// There is no clock here, so every response was made at the start of 2026.
pub(super) const CREATED: u64 = 1_767_225_600;
pub(super) const FAILURE_MESSAGE: &str = "The server had an error while processing your request.";

/// One step of a stream, in any format. A part is named by its index in the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Begin,
    Open(usize),
    Piece(usize, &'a str),
    Close(usize),
    Finish,
    /// The provider gives up, and says so.
    Fail,
}

/// A value goes in two pieces, so that a reader which keeps only one is caught.
pub fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

impl Answer<'_> {
    /// The body of a response that is not streamed.
    pub fn body(&self, api: Api) -> String {
        let mut body = String::with_capacity(512);
        match api {
            Api::Anthropic => anthropic::write::response(&mut body, self),
            Api::OpenAi | Api::Compatible => openai::write::response(&mut body, self),
            Api::Responses => responses::write::response(&mut body, self),
        }
        body
    }

    /// The events of an orderly stream, with each part cut into pieces by `cut`.
    pub fn events<'p, I>(&'p self, cut: impl Fn(&'p str) -> I) -> Vec<Event<'p>>
    where
        I: IntoIterator<Item = &'p str>,
    {
        let mut events = vec![Event::Begin];
        for (index, part) in self.parts.iter().enumerate() {
            let pieces = cut(part.streamed()).into_iter().filter(|piece| !piece.is_empty());
            events.push(Event::Open(index));
            events.extend(pieces.map(|piece| Event::Piece(index, piece)));
            events.push(Event::Close(index));
        }
        events.push(Event::Finish);
        events
    }

    /// The server-sent events that each of `events` comes to, which may be none. Chat Completions
    /// reports usage only `with_usage`.
    pub fn frames(&self, api: Api, events: &[Event<'_>], with_usage: bool) -> Vec<String> {
        let mut sequence_number = 0;
        let write = |&event: &Event<'_>| {
            let mut out = String::new();
            match api {
                Api::Anthropic => anthropic::stream::write(&mut out, self, event),
                Api::OpenAi | Api::Compatible => {
                    openai::stream::write(&mut out, self, event, with_usage);
                }
                Api::Responses => {
                    responses::stream::write(&mut out, self, event, &mut sequence_number);
                }
            }
            out
        };
        events.iter().map(write).collect()
    }
}
