//! The trail of what the model asked for and what the loop allowed.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Key;
use crate::{
    admit::Rule,
    policy::{Limit, Policy},
    protocol::{Digest, Mode, RunId},
};

/// One decision of one run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Audit {
    pub run: RunId,
    #[serde(flatten)]
    pub event: AuditEvent,
}

/// A round is `Requested`, `Replied`, then `Checked` for each use and `Executed` for each that ran.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AuditEvent {
    Requested {
        request: Key,
        depth: u64,
        mode: Mode,
        /// The tools offered, less any that are withdrawn.
        allowlist: Vec<CompactString>,
    },
    /// The client has made a task of `request`. Its reply comes under `fetch`.
    Deferred {
        request: Key,
        fetch: Key,
    },
    Replied {
        request: Key,
        decision: ReplyOutcome,
        stop_reason: Option<CompactString>,
        tool_use_ids: Vec<CompactString>,
        reply: Option<Payload>,
    },
    /// The reply to `request` was an answer that does not fit the task's type.
    Misfit {
        request: Key,
    },
    /// The user was asked about a commit.
    Elicited {
        request: Key,
        tool_use_id: CompactString,
        /// `None` if their client came back without an answer.
        granted: Option<bool>,
    },
    Checked {
        tool_use_id: CompactString,
        tool: CompactString,
        refusal: Option<Refusal>,
        input: Payload,
    },
    Executed {
        tool_use_id: CompactString,
        outcome: Execution,
        result: Option<Payload>,
    },
}

/// What became of a sampling request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum ReplyOutcome {
    Accepted,
    Rejected(Rule),
    /// The reply was over `max_bytes_in`.
    TooLarge,
    Denied,
    Failed,
    Unanswered,
}

/// Why a tool use did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Refusal {
    UnknownTool,
    InvalidInput,
    Unauthorized,
    /// A commit, after an untrusted result or another commit whose outcome is unknown.
    Withdrawn,
    /// A commit that nobody can approve, or that somebody refused or did not answer in time.
    NotApproved,
    Budget(Limit),
}

/// How a call that ran ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Execution {
    Succeeded,
    Failed,
    TimedOut,
    /// The run ended first.
    Aborted,
}

/// Stands for a reply, an input or a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Payload {
    /// The digest of its text.
    pub sha256: Digest,
    /// The text, redacted, if the policy has `audit_payloads`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Payload {
    pub(super) fn of(text: &str, policy: &Policy) -> Self {
        Self {
            sha256: Digest::of(text),
            text: policy.audit_payloads.then(|| match serde_json::from_str(text) {
                Ok(value) => policy.redactor.redact_json(value),
                Err(_) => policy.redactor.redact(text).into_owned(),
            }),
        }
    }
}
