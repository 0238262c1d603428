//! The providers that a loop on a direct connection may ask.

use samploop::provider::Api;
use serde::{Deserialize, Serialize};

use crate::mark::Mark;

/// What a client's user and adapter do, which no provider's API can express.
pub(crate) const CLIENT_ONLY: [Mark; 13] = [
    Mark::AudioResult,
    Mark::OldRevision,
    Mark::NoSampling,
    Mark::NoTools,
    Mark::StrictGate,
    Mark::EmptyId,
    Mark::DuplicateId,
    Mark::WrongRole,
    Mark::MalformedReply,
    Mark::DeepReply,
    Mark::OddStopReason,
    Mark::ManyBlocks,
    Mark::UseMeta,
];

/// An [`Api`], under the name that failure files have for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Provider {
    Anthropic,
    OpenAi,
    Compatible,
    Responses,
}

impl Provider {
    pub fn api(self) -> Api {
        match self {
            Self::Anthropic => Api::Anthropic,
            Self::OpenAi => Api::OpenAi,
            Self::Compatible => Api::Compatible,
            Self::Responses => Api::Responses,
        }
    }
}
