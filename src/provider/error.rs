//! Why there is no translation, or no reply.

use crate::{admit::Finding, machine::Failure};

/// Why a translation or a request failed. None holds text from a provider, which may echo a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The sampling message breaks a rule, which translating it could hide.
    #[error("{}: {}", .0.rule, .0.message)]
    Malformed(Finding),
    /// The sampling message holds something, at byte `offset`, that the format cannot.
    #[error("the provider's format cannot hold {what}")]
    Unsupported { what: Unsupported, offset: usize },
    /// The provider answered with an error; see [`Response::message`](super::Response::message).
    #[error("the provider answered with an error (HTTP {status})")]
    Http { status: u16, failure: Failure },
    /// The response is not of the API's shape.
    #[error("the provider's response cannot be read: {0}")]
    UnreadableResponse(&'static str),
    #[error("the arguments of a tool call are not a JSON object")]
    UnreadableArguments,
    #[error("the model was stopped in the middle of a tool call")]
    InterruptedCall,
}

impl Error {
    /// What to tell the run, in [`Event::Failed`](crate::Event::Failed).
    pub fn failure(&self) -> Failure {
        match self {
            Self::Http { failure, .. } => *failure,
            Self::UnreadableResponse(_) | Self::UnreadableArguments => Failure::Provider,
            Self::Malformed(_) | Self::Unsupported { .. } | Self::InterruptedCall => {
                Failure::Permanent
            }
        }
    }
}

/// What a provider's format has no place for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unsupported {
    #[error("an image that is not JPEG, PNG, GIF or WebP")]
    ImageType,
    #[error("this audio; only Chat Completions takes any, as WAV or MP3 from the user")]
    Audio,
    #[error("an image or audio from the assistant")]
    AssistantMedia,
    #[error("an image in an error result")]
    ImageInError,
    #[error("a binary resource")]
    Resource,
    #[error("text after a tool use in one message")]
    TextAfterUse,
    #[error("a message with no content")]
    EmptyMessage,
    #[error("a request with no messages")]
    NoMessages,
    #[error("a last message from the assistant that ends in white space")]
    TrailingSpace,
    #[error("two tools with one name")]
    DuplicateTool,
    #[error("toolChoice required with no tools")]
    NoTools,
    #[error("a maxTokens below 1, or for Responses below 16")]
    MaxTokens,
    #[error("this temperature; the range is 0 to 1 for Anthropic, and otherwise 0 to 2")]
    Temperature,
    #[error("these stopSequences; OpenAI takes at most 4, and Anthropic no blank one")]
    StopSequences,
    #[error("this stop reason")]
    StopReason,
    #[error("JSON nested more than 120 deep")]
    Nesting,
}

impl Unsupported {
    pub(super) fn at(self, offset: usize) -> Error {
        Error::Unsupported { what: self, offset }
    }
}
