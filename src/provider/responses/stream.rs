//! Writes a response as server-sent events.

use super::write::{cut_off_by, head, item, item_id, item_with, output_text, response};
use crate::{
    protocol::WriteJson,
    provider::{
        answer::{Event, FAILURE_MESSAGE},
        conversation::*,
    },
};

const END: &str = "}\n\n";
const NO_OUTPUT: &str = r#","incomplete_details":null,"output":[],"usage":null}"#;

struct Stream<'s> {
    out: &'s mut String,
    answer: &'s Answer<'s>,
    sequence_number: &'s mut u64,
}

pub fn write(out: &mut String, answer: &Answer<'_>, event: Event<'_>, sequence_number: &mut u64) {
    let mut stream = Stream { out, answer, sequence_number };
    match event {
        Event::Begin => {
            for name in ["response.created", "response.in_progress"] {
                let out = stream.event(name).raw(r#","response":"#);
                head(out, answer, "in_progress").raw(r#","error":null"#).raw(NO_OUTPUT).raw(END);
            }
        }
        Event::Open(index) => stream.open(index),
        Event::Piece(index, piece) => stream.piece(index, piece),
        Event::Close(index) => stream.close(index),
        Event::Finish => {
            let is_whole = cut_off_by(answer).is_none();
            let name = if is_whole { "response.completed" } else { "response.incomplete" };
            response(stream.event(name).raw(r#","response":"#), answer);
            stream.out.raw(END);
        }
        Event::Fail => {
            let error = format!(r#""code":"server_error","message":"{FAILURE_MESSAGE}""#);
            stream.event("error").raw(r#","param":null,"#).raw(&error).raw(END);
            let out = stream.event("response.failed").raw(r#","response":"#);
            head(out, answer, "failed").raw(r#","error":{"#).raw(&error).raw("}");
            out.raw(NO_OUTPUT).raw(END);
        }
    }
}

impl Stream<'_> {
    fn open(&mut self, index: usize) {
        let answer = self.answer;
        let out = self.at("response.output_item.added", index).raw(r#","item":"#);
        item_with(out, answer, index, "in_progress", None).raw(END);
        self.part("added", index, "");
    }

    fn piece(&mut self, index: usize, piece: &str) {
        self.text("delta", index).raw(r#","delta":"#).string(piece).raw(END);
    }

    fn close(&mut self, index: usize) {
        let answer = self.answer;
        let part = &answer.parts[index];
        let whole = part.streamed();
        match &part.content {
            Content::Reasoning(Reasoning { text: None, .. }) => {}
            Content::Use(call) => {
                let out = self.text("done", index).raw(r#","name":"#).string(&call.name);
                out.raw(r#","arguments":"#).string(whole).raw(END);
            }
            _ => {
                self.text("done", index).raw(r#","text":"#).string(whole).raw(END);
            }
        }
        self.part("done", index, whole);
        let out = self.at("response.output_item.done", index).raw(r#","item":"#);
        item(out, answer, index).raw(END);
    }

    /// The event about the one part of a message or of a summary. A call has no parts.
    fn part(&mut self, stage: &str, index: usize, text: &str) {
        match self.answer.parts[index].content {
            Content::Reasoning(Reasoning { text: Some(_), .. }) => {
                let out = self.inside("reasoning_summary_part", stage, index);
                out.raw(r#","summary_index":0,"part":{"type":"summary_text","text":"#);
                out.string(text).raw("}").raw(END);
            }
            Content::Text(_) => {
                let out = self.inside("content_part", stage, index);
                output_text(out.raw(r#","content_index":0,"part":"#), text).raw(END);
            }
            _ => {}
        }
    }

    /// Begins the event about an item's text or arguments.
    fn text(&mut self, stage: &str, index: usize) -> &mut String {
        let (subject, place) = match self.answer.parts[index].content {
            Content::Reasoning(_) => ("reasoning_summary_text", r#","summary_index":0"#),
            Content::Use(_) => ("function_call_arguments", ""),
            _ => ("output_text", r#","content_index":0,"logprobs":[]"#),
        };
        self.inside(subject, stage, index).raw(place)
    }

    fn inside(&mut self, subject: &str, stage: &str, index: usize) -> &mut String {
        let answer = self.answer;
        let out = self.at(&format!("response.{subject}.{stage}"), index);
        item_id(out.raw(r#","item_id":"#), answer, index)
    }

    fn at(&mut self, name: &str, index: usize) -> &mut String {
        self.event(name).raw(r#","output_index":"#).number(index as u64)
    }

    fn event(&mut self, name: &str) -> &mut String {
        let number = *self.sequence_number;
        *self.sequence_number += 1;
        self.out.raw("event: ").raw(name).raw("\ndata: {\"type\":").string(name);
        self.out.raw(r#","sequence_number":"#).number(number)
    }
}
