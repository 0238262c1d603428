//! The outermost loop's answer, which may have to fit a type.
//!
//! A typed answer is asked for as text. A tool for it could not be called under `toolChoice` none,
//! or by a client without tools.

use std::panic::catch_unwind;

use serde_json::Value;

use super::{
    Answer, AuditEvent, Ending, Key, MAX_NESTING, Run, Task, record::text_of,
    trust::UNTRUSTED_LABEL,
};
use crate::{
    policy::{Limit, Schema, SchemaError},
    protocol::{Document, Json, WriteJson},
};

/// Reads an answer as its Rust type, which may refuse more than its schema does.
pub(crate) type Reader = fn(&Value) -> Result<(), serde_json::Error>;

/// An objection may quote the answer, which the history already holds.
const MAX_OBJECTION_CHARS: usize = 400;

const INSTRUCTION: &str = "\n\nGive your final answer as one JSON object, with no other text. \
                           It must fit this JSON Schema: ";

impl Task {
    /// Asks for a JSON object that fits `schema`, and asks again while the budget lasts if the
    /// answer does not. The caller gets it as `structuredContent`.
    pub fn with_answer_schema(self, schema: &Value) -> Result<Self, SchemaError> {
        Schema::compile(schema)?;
        Ok(self.with_answer_type(schema, None))
    }

    pub(crate) fn with_answer_type(mut self, schema: &Value, reader: Option<Reader>) -> Self {
        self.settings.answer_schema = Some(schema.to_string());
        Self { reader, ..self }
    }

    /// `prompt`, and what its answer has to look like.
    pub(super) fn instructed<'a>(&self, prompt: &'a str) -> std::borrow::Cow<'a, str> {
        match &self.settings.answer_schema {
            Some(schema) => [prompt, INSTRUCTION, schema].concat().into(),
            None => prompt.into(),
        }
    }
}

/// How the loop begins its objection to an answer.
pub(super) const MISFIT: &str = "That answer does not fit: ";

impl Run {
    /// Ends the run with `content`, the reply to `request`, or asks again if it does not fit.
    pub(super) fn answer(&mut self, request: Key, content: Json<'_>, forced_by: Option<Limit>) {
        let label = if self.state.trust.untrusted.is_empty() { "" } else { UNTRUSTED_LABEL };
        let history = &mut self.state.frame.history;
        history.raw(r#",{"role":"assistant","content":"#).json(content).raw(label).raw("}");
        let answer = match &self.state.settings.answer_schema {
            Some(schema) => self.fitted(schema, &text_of(content)),
            None => Ok(Answer::of_blocks(content)),
        };
        match answer {
            Ok(answer) => {
                let answer = Answer { forced_by, fallback: self.state.plain, ..answer };
                self.finish(Ending::Answered, Some(answer));
            }
            Err(objection) => self.ask_again(request, &objection),
        }
    }

    /// The task's answer to a denial. One that does not fit would break the caller's `outputSchema`.
    pub(super) fn fallback_answer(&self) -> Option<Answer> {
        let text = self.state.fallback_answer.as_ref()?;
        let answer = match &self.state.settings.answer_schema {
            Some(schema) => self.fitted(schema, text).ok()?,
            None => Answer::of_text(text),
        };
        Some(Answer { fallback: true, ..answer })
    }

    fn ask_again(&mut self, request: Key, objection: &str) {
        let objection: String = objection.chars().take(MAX_OBJECTION_CHARS).collect();
        let text = format!("{MISFIT}{objection}. Give only the JSON object.");
        let history = &mut self.state.frame.history;
        history.raw(r#",{"role":"user","content":{"type":"text","text":"#).string(&text).raw("}}");
        self.audit(AuditEvent::Misfit { request });
        self.request();
    }

    /// The typed answer in `text`, or what is wrong with it.
    fn fitted(&self, schema: &str, text: &str) -> Result<Answer, String> {
        let object = object_in(text).ok_or("it has no JSON object on lines of its own")?;
        let document = Document::parse(object).map_err(|error| error.to_string())?;
        if document.root().deeper_than(MAX_NESTING) || document.root().misleads_serde_json() {
            return Err("it nests too deeply, or has a reserved key".into());
        }
        // Written afresh, so that no reader can take the other of two equal keys.
        let value = document.root().to_value();
        let json = value.to_string();
        let schema = serde_json::from_str(schema).unwrap_or_default();
        let schema = Schema::compile(&schema).map_err(|error| error.to_string())?;
        if let Some(objection) = schema.objection_to("answer", &json) {
            return Err(objection);
        }
        if let Some(read) = self.reader {
            // Unwinding from here would leave the run without a record.
            let read = catch_unwind(|| read(&value)).map_err(|_| "it cannot be read")?;
            read.map_err(|error| error.to_string())?;
        }
        let answer = Answer::of_text(&json);
        Ok(Answer { structured: Some(json), ..answer })
    }
}

impl Answer {
    fn of_blocks(blocks: Json<'_>) -> Self {
        let mut content = String::with_capacity(blocks.raw().len() + 2);
        content.array(blocks.one_or_many(), WriteJson::json);
        Self { content, structured: None, forced_by: None, fallback: false }
    }

    fn of_text(text: &str) -> Self {
        let mut content = String::with_capacity(text.len() + 32);
        content.raw(r#"[{"type":"text","text":"#).string(text).raw("}]");
        Self { content, structured: None, forced_by: None, fallback: false }
    }
}

/// From the first line that starts with `{` to the last that ends with `}`. Models add fences and
/// remarks, but an object within a sentence may be one that they only speak of.
fn object_in(text: &str) -> Option<&str> {
    let (mut start, mut end, mut at) = (None, None, 0);
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with('{') {
            start.get_or_insert(at);
        }
        at += line.len();
        if line.trim_end().ends_with('}') {
            end = Some(at);
        }
    }
    text.get(start?..end?).map(str::trim)
}
