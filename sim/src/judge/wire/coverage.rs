//! What a verdict covers: the kinds of message that were read, and the rules that were not judged.

use std::collections::BTreeSet;

use samploop::admit::Rule::{self, *};

use crate::formats::Format;

/// What an audit has read since it was last finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Whether there was a JSON-RPC message.
    pub rpc: bool,
    /// Whether there was a sampling request, or its history, without an envelope.
    pub lone_request: bool,
    /// The APIs of the requests to providers.
    pub(crate) formats: BTreeSet<Format>,
    /// Why some rules could not be judged.
    pub unjudged: BTreeSet<Unjudged>,
}

impl Coverage {
    pub(crate) fn union(mut self, other: Self) -> Self {
        self.rpc |= other.rpc;
        self.lone_request |= other.lone_request;
        self.formats.extend(other.formats);
        self.unjudged.extend(other.unjudged);
        self
    }
}

/// A reason why some rules could not be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unjudged {
    NoHandshake,
    NoReplies,
    UnknownCall,
    ForgottenIds,
    ForgottenRuns,
    StoredHistory,
    NoSettings,
    Redacted,
    UnlinkedEntries,
    OtherRequests,
}

impl Unjudged {
    /// The rules concerned. If there are none, a part of the file was held to no rule at all.
    pub fn rules(self) -> &'static [Rule] {
        match self {
            Self::NoHandshake => &[
                ProtocolVersion,
                MissingSamplingCapability,
                MissingToolsCapability,
                ContextWithoutCapability,
            ],
            Self::NoReplies => &[
                UnknownTool,
                InvalidToolInput,
                PendingToolUse,
                TruncatedCall,
                CallUnderNone,
                MetaDropped,
            ],
            Self::UnknownCall => {
                &[RequestBudget, CallBudget, TokenBudget, PendingToolUse, ResubmittedAfterDenial]
            }
            Self::ForgottenIds => &[DuplicateRequestId],
            Self::ForgottenRuns => &[AlteredState],
            Self::StoredHistory => &[MissingToolResult, UnexpectedToolResult],
            Self::NoSettings => &[ReasoningDropped],
            Self::Redacted => &[MalformedMessage, InvalidToolInput, SensitiveData],
            Self::UnlinkedEntries | Self::OtherRequests => &[],
        }
    }

    /// The reason, in words.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoHandshake => "the client's capabilities are not shown",
            Self::NoReplies => "no request was read together with its reply",
            Self::UnknownCall => "it is unclear which call a run belongs to",
            Self::ForgottenIds => "there are too many request ids to remember",
            Self::ForgottenRuns => "there are too many abandoned runs to remember",
            Self::StoredHistory => "the provider stores a part of the history",
            Self::NoSettings => "the model, the tools and the settings are not shown",
            Self::Redacted => "the recorder replaced some values",
            Self::UnlinkedEntries => "entries that the latest message does not descend from",
            Self::OtherRequests => "requests of another kind, or in another syntax",
        }
    }
}
