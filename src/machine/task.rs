//! What one run is asked to do.

use compact_str::CompactString;

use super::{
    Execution, MAX_NESTING, Reader, Record, Trust,
    deferred::Tasks,
    settings::Settings,
    state::Frame,
    trim,
    trust::{EARLIER_MESSAGES, PROMPT, is_labelled},
};
use crate::{
    admit::{self, Context},
    protocol::{Block, Document, Mode, Revision, WriteJson},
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
    pub(super) trust: Trust,
    pub(crate) conversation: Option<String>,
    /// The principal of the record that it continues.
    pub(crate) earlier_principal: Option<String>,
    /// Each as a block.
    pub(super) images: Vec<String>,
    pub(super) settings: Settings,
    #[doc(hidden)]
    pub reader: Option<Reader>,
    pub(super) history_limit: Option<usize>,
    pub(super) tasks: Tasks,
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

    /// Shows the model an image with the prompt: a file's bytes, and a type such as `image/png`.
    pub fn with_image(mut self, bytes: &[u8], mime_type: &str) -> Self {
        let mut block = String::new();
        block.raw(r#"{"type":"image","mimeType":"#).string(mime_type).raw(r#","data":""#);
        base64_simd::STANDARD.encode_append(bytes, &mut block);
        self.images.push(block + r#""}"#);
        self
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

    /// Says that an outsider can write into the prompt or its images, which then count as an
    /// untrusted result does.
    pub fn with_untrusted_prompt(mut self) -> Self {
        self.trust.read_untrusted(PROMPT);
        self
    }

    /// Names the conversation that the run belongs to. Its [`Record`] has the name, and a runner
    /// asks its `recall` hook for the record to continue.
    pub fn with_conversation(self, name: impl Into<String>) -> Self {
        Self { conversation: Some(name.into()), ..self }
    }

    /// Continues the conversation of `record`, with its messages and its [`Trust`]. Take the record
    /// from the server's own storage. A runner refuses the task for any principal but the record's.
    pub fn after(self, record: &Record) -> Result<Self, HistoryError> {
        let own = self.trust.clone();
        // A ledger that is short of room keeps no messages.
        let mut task = match &*record.transcript {
            "[]" => self,
            messages => self.with_history(messages)?,
        };
        match &record.trust {
            Some(known) => {
                task.trust = own;
                task.trust.untrusted.extend(known.untrusted.iter().cloned());
                task.trust.in_doubt |= known.in_doubt;
            }
            None => {
                let mut outcomes = record.commits.iter().map(|commit| commit.outcome);
                task.trust.in_doubt |= outcomes.any(|outcome| outcome != Execution::Succeeded);
            }
        }
        task.earlier_principal = Some(record.principal.clone());
        Ok(task)
    }

    /// Puts `messages`, a JSON array, before the prompt. Any tool result in it counts as untrusted,
    /// and so does an answer that a run gave after an untrusted result.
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
        let mut has_label = false;
        for message in params.root().get("messages").items() {
            self.history.json(message).raw(",");
            has_label |= is_labelled(message);
            for block in message.get("content").one_or_many() {
                if let Block::ToolUse { id, .. } = Block::read(block) {
                    self.history_ids.extend(id.as_str().map(CompactString::from));
                }
            }
        }
        if has_label || !self.history_ids.is_empty() {
            self.trust.read_untrusted(EARLIER_MESSAGES);
        }
        Ok(self)
    }

    /// Keeps only the newest of the earlier messages that fit in `bytes` of JSON. No tool use is
    /// parted from its result, no reply from its prompt, and what was untrusted stays so.
    pub fn with_history_limit(self, bytes: usize) -> Self {
        Self { history_limit: Some(bytes), ..self }
    }

    /// Asks a 2025-11-25 client to make a task of each sampling request. It is for a driver of your
    /// own that fetches each [`sampling_task`](super::Run::sampling_task), and only for a client that
    /// has declared `tasks.requests.sampling.createMessage`. A `Runner` sets it by itself.
    pub fn with_sampling_tasks(mut self) -> Self {
        self.tasks.defers = true;
        self
    }

    /// Has each request name the server's own task `id`, as 2025-11-25 demands.
    #[cfg(feature = "rmcp")]
    pub(crate) fn within(mut self, id: Option<String>) -> Self {
        self.tasks.outer = id;
        self
    }

    /// Who the run acts for.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// The conversation of a run with tools.
    pub(super) fn take_frame(&mut self, mode: Mode) -> Frame {
        let limit = self.history_limit.unwrap_or(usize::MAX);
        let history = trim::newest(std::mem::take(&mut self.history), limit);
        let frame = Frame::new(history, &self.images, &self.instructed(&self.prompt), mode);
        Frame { ids: self.history_ids.drain(..).collect(), ..frame }
    }

    /// The same for the fallback `prompt`, whose client may not know arrays of blocks.
    pub(super) fn plain_frame(&self, prompt: &str) -> Frame {
        let mut history = String::new();
        for image in &self.images {
            history.raw(r#"{"role":"user","content":"#).raw(image).raw("},");
        }
        Frame::new(history, &[], &self.instructed(prompt), Mode::None)
    }

    /// Whether a client needs to be able to sample.
    pub(crate) fn samples_client(&self) -> bool {
        !self.server_sampler
    }

    pub(crate) fn has_fallback_prompt(&self) -> bool {
        self.fallback_prompt.is_some()
    }
}
