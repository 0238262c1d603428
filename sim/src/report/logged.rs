//! A few messages of a log as a timeline.

use samploop::{
    admit::Party,
    protocol::{Document, Envelope, Json},
};

use super::{Line, Timeline};
use crate::engine::Event;

/// A message, with its line and, if the log says, its sender.
pub(crate) struct Logged {
    pub line: u64,
    pub from: Option<Party>,
    pub text: String,
    pub faulty: bool,
}

impl Timeline {
    pub fn of_log(messages: &[Logged]) -> Self {
        let mut requests = Vec::new();
        let line = |Logged { line, from, text, faulty }: &Logged| {
            let document = Document::parse(text);
            let message = Envelope::read(document.as_ref().map_or(Json::ABSENT, Document::root));
            let sender = from.unwrap_or_else(|| likely_sender(&message, &requests));
            if message.method.exists() && message.id.exists() {
                requests.push((message.id.raw().to_owned(), sender));
            }
            let drawn = Line::new(&Event::message(sender, text), Some(*line as usize), None);
            Line { faulty: *faulty, ..drawn }
        };
        Self { lines: messages.iter().map(line).collect(), ..Self::default() }
    }
}

/// Only for drawing: no verdict rests on it.
fn likely_sender(message: &Envelope<'_>, requests: &[(String, Party)]) -> Party {
    const SERVERS: [&str; 8] = [
        "sampling/",
        "elicitation/",
        "roots/",
        "notifications/message",
        "notifications/progress",
        "notifications/tools/",
        "notifications/prompts/",
        "notifications/resources/",
    ];
    let asker = |id: Json<'_>| {
        requests.iter().rev().find(|(known, _)| known == id.raw()).map(|&(_, sender)| sender)
    };
    match message.method.as_str().as_deref() {
        Some("notifications/cancelled") => {
            asker(message.params.get("requestId")).unwrap_or(Party::Client)
        }
        Some(method) if SERVERS.iter().any(|start| method.starts_with(start)) => Party::Server,
        Some(_) => Party::Client,
        None if message.result.get("role").exists() => Party::Client,
        None if message.result.get("content").exists() => Party::Server,
        None if asker(message.id) == Some(Party::Server) => Party::Client,
        None => Party::Server,
    }
}
