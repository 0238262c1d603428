//! A reply as plain data, which any provider can be made to say.

use serde::{Deserialize, Serialize};

use crate::mark::Mark;

/// With any of these, a call comes in one delta.
pub(crate) const WHOLE_CALLS: [Mark; 4] =
    [Mark::WholeCalls, Mark::SameIndex, Mark::NoIndex, Mark::CallsAtFinish];

/// What the model says. A provider leaves out whatever it would not do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub blocks: Vec<Block>,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Stop,
    /// The usage to report, in place of an estimate.
    #[serde(skip_serializing_if = "is_default")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub delivery: Delivery,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Block {
    /// The provider signs it. It may be empty, as when the provider shows no summary.
    Reasoning(String),
    Text(String),
    /// The `arguments` are text that need not be JSON.
    Call {
        id: String,
        name: String,
        arguments: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    #[default]
    Done,
    /// It says that the turn is over, although there are calls.
    EndTurn,
    /// It says that there are calls, although there are none.
    Calls,
    /// The last block is cut off.
    MaxTokens,
    Refusal,
}

/// How a reply is put on the wire.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The characters in each delta, or 0 for two halves.
    #[serde(skip_serializing_if = "is_default")]
    pub piece: usize,
    /// Those that say how a reply is written or streamed. Any other is passed over.
    #[serde(skip_serializing_if = "is_default")]
    pub quirks: Vec<Mark>,
    #[serde(skip_serializing_if = "is_default")]
    pub break_off: Option<BreakOff>,
}

/// A stream that never gets its final event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakOff {
    /// How much of it is sent first.
    pub percent: u8,
    /// Whether an error event says so.
    pub error: bool,
}

impl Block {
    pub(super) fn is_call(&self) -> bool {
        matches!(self, Self::Call { .. })
    }

    pub(super) fn is_reasoning(&self) -> bool {
        matches!(self, Self::Reasoning(_))
    }
}

impl Delivery {
    pub(super) fn has(&self, quirk: Mark) -> bool {
        self.quirks.contains(&quirk)
    }

    pub(super) fn has_whole_calls(&self) -> bool {
        WHOLE_CALLS.iter().any(|&quirk| self.has(quirk))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
