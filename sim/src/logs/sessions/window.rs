//! Judges a branch some rounds at a time, and takes each finding back to the message that it is in.

use std::{io, ops::Range};

use samploop::{
    admit::{Level, Rule},
    protocol::{Document, Json},
};

use super::{Branch, Producer, Role, Store, Stored, is_universal};
use crate::{
    judge::wire::{Finding, Stop, Unjudged},
    logs::{Message, Place, Problem, TOO_DEEP, traffic::Traffic},
};

/// A window ends with the round in which it has reached this size.
const WINDOW_BYTES: usize = 256 << 10;
/// A round that is longer is cut before an assistant's message all the same.
const MAX_WINDOW_BYTES: usize = 8 << 20;

/// A window as an array of messages in a provider's format.
#[derive(Default)]
pub(super) struct Written {
    pub json: String,
    origins: Vec<Origin>,
}

struct Origin {
    /// The text that is a copy of the value. What follows it stands for the value as a whole.
    copy: Range<usize>,
    message: usize,
    offset: usize,
}

impl Written {
    /// Notes that what is written next stands for `value`, in the window's message of this number.
    pub fn mark(&mut self, message: usize, value: Json<'_>) {
        let copy = self.json.len()..self.json.len();
        self.origins.push(Origin { copy, message, offset: value.offset() });
    }

    pub fn copy(&mut self, message: usize, value: Json<'_>) {
        let copy = self.json.len()..self.json.len() + value.raw().len();
        self.origins.push(Origin { copy, message, offset: value.offset() });
        self.json.push_str(if value.exists() { value.raw() } else { "null" });
    }

    /// Starts the next element of the array that is open.
    pub fn separate(&mut self) {
        if !self.json.ends_with('[') {
            self.json.push(',');
        }
    }

    /// The message and the offset in it that the text at `offset` came from.
    fn origin(&self, offset: usize) -> (usize, usize) {
        let later = self.origins.partition_point(|origin| origin.copy.start <= offset);
        let Some(origin) = self.origins[..later].last() else { return (0, 0) };
        let within = if origin.copy.contains(&offset) { offset - origin.copy.start } else { 0 };
        (origin.message, origin.offset + within)
    }
}

struct Judge<'a, 'b> {
    traffic: &'a mut Traffic<'b>,
    producer: &'a mut dyn Producer,
    /// The calls of the results before this message may be in a part that the file lacks.
    first_whole: usize,
    /// The calls from this message on may still be running.
    last_round: usize,
    /// The provider has replied to a history with the messages before this one.
    accepted: usize,
}

pub(super) fn judge(
    traffic: &mut Traffic<'_>,
    producer: &mut dyn Producer,
    store: Store,
) -> io::Result<()> {
    let Branch { messages, is_excerpt, has_unlinked, failed } = producer.live_branch();
    if has_unlinked {
        traffic.leave_unjudged(Unjudged::UnlinkedEntries);
    }
    let first_whole = if is_excerpt { first_round(&messages) } else { 0 };
    let last_round = if failed { messages.len() } else { last_round(&messages) };
    let mut judge =
        Judge { traffic, producer, first_whole, last_round, accepted: accepted(&messages) };
    let mut store = store.into_reader()?;
    let (mut window, mut bytes) = (Vec::new(), 0);
    let (mut role, mut reply) = (Role::User, None);
    for (index, &message) in messages.iter().enumerate() {
        let may_cut = message.role == Role::Assistant && role != Role::Assistant;
        let limit = if reply == Some(message.reply) { MAX_WINDOW_BYTES } else { WINDOW_BYTES };
        if may_cut && bytes >= limit {
            judge.window(index - window.len(), &window);
            window = Vec::new();
            bytes = 0;
        }
        role = message.role;
        if role == Role::Assistant {
            reply = Some(message.reply);
        }
        let (start, text) = store.get(message)?;
        bytes += text.len();
        window.push((start, text));
    }
    judge.window(messages.len() - window.len(), &window);
    traffic.stop(failed.then_some(Stop::ProviderError));
    Ok(())
}

/// How many messages at the start are one reply, or the end of one, and its results.
fn first_round(messages: &[Stored]) -> usize {
    let reply = messages.first().filter(|first| first.role == Role::Assistant);
    messages.iter().take_while(|message| is_in_round(message, reply)).count()
}

/// Where the last reply starts, if nothing but results follow it.
fn last_round(messages: &[Stored]) -> usize {
    let reply = messages.iter().rfind(|message| message.role == Role::Assistant);
    messages.len() - messages.iter().rev().take_while(|it| is_in_round(it, reply)).count()
}

/// Where the assistant last began to speak.
fn accepted(messages: &[Stored]) -> usize {
    let starts =
        |pair: &[Stored]| pair[0].role != Role::Assistant && pair[1].role == Role::Assistant;
    messages.windows(2).rposition(starts).unwrap_or(0)
}

fn is_in_round(message: &Stored, reply: Option<&Stored>) -> bool {
    match message.role {
        Role::Assistant => reply.is_some_and(|reply| reply.reply == message.reply),
        Role::Result => true,
        Role::User => false,
    }
}

impl Judge<'_, '_> {
    /// `first` is the number in the branch of the window's first message.
    fn window(&mut self, first: usize, window: &[(Place, String)]) {
        let Some((start, _)) = window.first() else { return };
        let documents: Vec<_> = window.iter().map(|(_, text)| Document::parse(text)).collect();
        let roots = documents.iter().map(|it| it.as_ref().map_or(Json::ABSENT, Document::root));
        let roots: Vec<_> = roots.collect();
        let mut written = Written::default();
        // Growing by steps would hold a large message twice over.
        written.json.reserve(window.iter().map(|(_, text)| text.len() + 128).sum());
        let format = self.producer.write(&roots, &mut written);
        let Ok(array) = Document::parse(&written.json) else {
            return self.traffic.lose(Problem::new(start.line, TOO_DEEP));
        };
        let mut findings = vec![Vec::new(); window.len()];
        for finding in self.traffic.judge_body(&format.into(), array.root()) {
            let (index, offset) = written.origin(finding.offset);
            if let Some(level) = self.level(&finding, first + index) {
                let pointer = roots[index].pointer_to(offset);
                findings[index].push(Finding { level, offset, pointer, ..finding });
            }
        }
        for ((start, text), findings) in window.iter().zip(&mut findings) {
            self.traffic.emit(&Message::verbatim(text, *start), findings);
        }
    }

    /// The level of a finding on the branch's message of this number, if it holds for a session.
    fn level(&mut self, finding: &Finding, message: usize) -> Option<Level> {
        match finding.rule {
            Rule::MissingToolResult if message >= self.last_round => {
                self.traffic.stop(Some(Stop::Abandoned));
                None
            }
            Rule::MissingToolResult if message < self.accepted => {
                let level = self.producer.level_once_filled_in();
                self.traffic.recorded.overruled += u64::from(level.is_none());
                level
            }
            Rule::UnexpectedToolResult if message < self.first_whole => None,
            rule => (is_universal(rule) || self.producer.is_native()).then_some(finding.level),
        }
    }
}
