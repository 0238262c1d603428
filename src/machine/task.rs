//! What one run is asked to do.

use compact_str::CompactString;

use super::MAX_NESTING;
use crate::{
    admit::{self, Context},
    protocol::{Block, Document, Revision, WriteJson},
};

/// A prompt, on whose behalf it runs, and what to do when the client cannot or will not sample.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub(super) prompt: String,
    pub(super) principal: CompactString,
    pub(super) fallback_prompt: Option<String>,
    pub(super) fallback_answer: Option<String>,
    pub(super) server_sampler: bool,
    /// Earlier messages, each followed by a comma.
    pub(super) history: String,
    pub(super) history_ids: Vec<CompactString>,
}

/// Why earlier messages were refused.
#[derive(Debug, thiserror::Error)]
#[error("the history is not admissible: {0}")]
pub struct HistoryError(String);

impl Task {
    /// A task with an anonymous principal and no fallback.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    /// Sets who the run acts for. Take it from the server's own authentication.
    pub fn with_principal(self, principal: &str) -> Self {
        Self { principal: principal.into(), ..self }
    }

    /// Gives a client that samples without tools this prompt alone, instead of an error.
    pub fn with_fallback_prompt(self, prompt: impl Into<String>) -> Self {
        Self { fallback_prompt: Some(prompt.into()), ..self }
    }

    /// Answers with this text, marked as a fallback, if sampling is denied.
    pub fn with_fallback_answer(self, answer: impl Into<String>) -> Self {
        Self { fallback_answer: Some(answer.into()), ..self }
    }

    /// Says that a model of the server's own answers, so that the client needs no capability.
    #[doc(hidden)]
    pub fn with_server_sampler(self) -> Self {
        Self { server_sampler: true, ..self }
    }

    /// Puts `messages`, a JSON array such as a record's transcript, before the prompt.
    /// Any tool result in it counts as untrusted.
    pub fn with_history(mut self, messages: &str) -> Result<Self, HistoryError> {
        let refuse = |cause: &dyn std::fmt::Display| HistoryError(cause.to_string());
        // Alone first, so that the text cannot close the array and add fields of its own.
        if Document::parse(messages)
            .map_err(|error| refuse(&error))?
            .root()
            .deeper_than(MAX_NESTING)
        {
            return Err(refuse(&format_args!("it nests more than {MAX_NESTING} levels deep")));
        }
        let params = format!(r#"{{"maxTokens":1,"messages":{messages}}}"#);
        let params = Document::parse(&params).map_err(|error| refuse(&error))?;
        let context = Context { revision: Some(Revision::V2025_11_25), ..Context::default() };
        if let Some(finding) = admit::request(params.root(), &context).first() {
            let pointer = params.root().pointer_to(finding.offset);
            return Err(refuse(&format_args!("{pointer}: {}", finding.message)));
        }
        (self.history, self.history_ids) = Default::default();
        for message in params.root().get("messages").items() {
            self.history.json(message).raw(",");
            for block in message.get("content").one_or_many() {
                if let Block::ToolUse { id, .. } = Block::read(block) {
                    self.history_ids.extend(id.as_str().map(CompactString::from));
                }
            }
        }
        Ok(self)
    }

    /// Who the run acts for.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    pub(crate) fn has_fallback_prompt(&self) -> bool {
        self.fallback_prompt.is_some()
    }
}
