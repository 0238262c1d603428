//! How a run ended.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    admit::Rule,
    policy::Limit,
    protocol::{Capabilities, Digest, Document, Json, Revision, RunId, Stop, parse_as},
};

/// The one terminal record of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The version of this format: 1.
    pub version: u32,
    /// The run.
    pub run: RunId,
    /// Who it acted for.
    pub principal: String,
    /// The client's revision.
    pub revision: Revision,
    /// What the client last declared.
    pub capabilities: Capabilities,
    /// Whether a model of the server's own answered, and not the client's.
    pub server_sampler: bool,
    /// Why it ended.
    pub reason: Ending,
    /// The `stopReason` for which the last reply was rejected, if it was for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// The model's answer, or after a denial the task's fallback.
    pub answer: Option<Answer>,
    /// What it used.
    pub counters: Counters,
    /// Each commit that started, which stands however the run ended.
    pub commits: Vec<Commit>,
    /// What stands in the way of further commits, for [`Task::after`](crate::Task::after). `None`
    /// in a record from before this was kept.
    #[serde(default)]
    pub trust: Option<super::Trust>,
    /// The name that its task gave [its conversation](crate::Task::with_conversation).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The prompt, unless the model answered it.
    pub unresolved_goal: Option<String>,
    /// The outermost loop's messages up to the last whole round, as the text of a JSON array.
    pub transcript: String,
    /// The digest of `transcript`.
    pub transcript_sha256: Digest,
    /// Each tool-use id that repeated an earlier round's, and its name in the history.
    pub renamed_ids: Vec<(String, String)>,
    /// The policy's `version`.
    pub policy_version: Arc<str>,
    /// The policy's `owner`, who may authorize a new run.
    pub policy_owner: Arc<str>,
}

/// A call of a commit tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// The tool's name.
    pub tool: String,
    /// As [`Call::idempotency_key`](crate::Call::idempotency_key).
    pub idempotency_key: String,
    /// How it ended. One that did not succeed may still have taken effect.
    pub outcome: super::Execution,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// The model's answer was admitted.
    Answered,
    /// The client lacks a revision or a capability; the rule says which.
    Unsupported(Rule),
    /// A person or a policy refused a request.
    Denied,
    /// The caller cancelled.
    Cancelled,
    /// The connection was lost.
    Disconnected,
    /// Time ran out.
    TimedOut(Timeout),
    /// A ceiling was reached before an answer could be asked for.
    Exhausted(Limit),
    /// The client or its provider failed, and no retry was left.
    ProviderError,
    /// A reply broke this rule. Nothing in it ran.
    Rejected(Rule),
    /// The client never came back (2026-07-28), which is also how a denial looks there.
    Abandoned,
    /// The server could not finish a turn or store it (2026-07-28). That turn's tools may have run.
    Interrupted,
}

/// Which clock ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timeout {
    /// `request_timeout_ms`
    Request,
    /// `deadline_ms`
    Deadline,
}

/// What a run has used of its [`Budget`](crate::Budget).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Counters {
    pub requests: u64,
    /// After provider errors. Waiting out a rate limit counts only as a request.
    pub retries: u64,
    pub tool_calls: u64,
    pub refused_calls: u64,
    pub tokens: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub spend: u64,
    /// The deepest nesting reached.
    pub depth: u64,
    pub elapsed_ms: u64,
}

/// What a run hands back to its caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Text, image and audio blocks, as the text of a JSON array.
    pub content: String,
    /// A typed answer, as the text of a JSON object. `content` then holds the same text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<String>,
    /// The ceiling that made the loop ask for this answer with `toolChoice` none.
    pub forced_by: Option<Limit>,
    /// Whether it came from the task's fallback prompt, or is its fallback answer.
    pub fallback: bool,
}

impl Record {
    /// The messages of the [`transcript`](Self::transcript), each as a `T`.
    pub fn messages<T: DeserializeOwned>(&self) -> Result<Vec<T>, serde_json::Error> {
        parse_as(&self.transcript)
    }

    /// Why the run ended, in words for its caller, with the setting that would have helped.
    pub fn explanation(&self) -> String {
        let Some(word) = &self.stop_reason else { return self.reason.to_string() };
        let advice = match Stop::of(word) {
            Some(Stop::MaxTokens) => " Raise max_tokens_per_request.",
            None => " If that means a finished answer, add it to extra_stop_reasons.",
            Some(_) => "",
        };
        format!("{} It stopped for {word:?}.{advice}", self.reason)
    }
}

impl Answer {
    /// The blocks of the [`content`](Self::content), each as a `T`.
    pub fn blocks<T: DeserializeOwned>(&self) -> Result<Vec<T>, serde_json::Error> {
        parse_as(&self.content)
    }

    /// The text blocks, joined by line breaks.
    pub fn text(&self) -> String {
        Document::parse(&self.content).map(|content| text_of(content.root())).unwrap_or_default()
    }
}

pub(super) fn text_of(content: Json<'_>) -> String {
    let texts = content.one_or_many().filter(|block| block.get("type").is("text"));
    texts.filter_map(|block| block.get("text").as_str()).collect::<Vec<_>>().join("\n")
}

impl Ending {
    /// The variant's name, such as `timed-out`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Unsupported(_) => "unsupported",
            Self::Denied => "denied",
            Self::Cancelled => "cancelled",
            Self::Disconnected => "disconnected",
            Self::TimedOut(_) => "timed-out",
            Self::Exhausted(_) => "exhausted",
            Self::ProviderError => "provider-error",
            Self::Rejected(_) => "rejected",
            Self::Abandoned => "abandoned",
            Self::Interrupted => "interrupted",
        }
    }
}

/// A sentence for the caller of the outer tool.
impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Answered => "The model answered.",
            Self::Unsupported(Rule::ProtocolVersion) => "This tool needs MCP revision 2025-11-25 or later. Update the client.",
            Self::Unsupported(_) => {
                r#"This tool needs sampling with tools. Use a client that declares the capability {"sampling":{"tools":{}}}."#
            }
            Self::Denied => "The sampling request was denied.",
            Self::Cancelled => "The call was cancelled.",
            Self::Disconnected => "The client disconnected.",
            Self::TimedOut(Timeout::Request) => "The sampling request was not answered in time.",
            Self::TimedOut(Timeout::Deadline) => "The run reached its deadline.",
            Self::Exhausted(limit) => return write!(formatter, "The run reached its {} without an answer.", limit.name()),
            Self::ProviderError => "The model could not be reached, or failed.",
            Self::Rejected(rule) => return write!(formatter, "The model's reply was refused ({rule}). {}", rule.explain().rule),
            Self::Abandoned => "The client did not come back in time.",
            Self::Interrupted => "The run was interrupted, or is still busy with this turn. Its tools may have run.",
        })
    }
}
