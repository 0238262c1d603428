//! A reply as plain data, which any provider can be made to say.

use serde::{Deserialize, Serialize};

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
    /// Chat Completions says `stop` although there are calls.
    EndTurn,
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
    #[serde(skip_serializing_if = "is_default")]
    pub quirks: Vec<Quirk>,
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

/// Something that only some providers do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quirk {
    /// An empty delta starts a call's arguments, and on Chat Completions follows each piece.
    EmptyDeltas,
    /// A text of line breaks comes before the calls.
    BlankText,
    /// Every chunk has an empty `content`.
    EmptyContent,
    /// The pieces of the calls take turns.
    Interleaved,
    /// The first call has the index 1.
    IndexFromOne,
    /// Every call has the index 0, and comes whole.
    SameIndex,
    /// Each delta of a call has its name again.
    RepeatedName,
    /// A call comes in one delta. Gemini sends them all in its last chunk.
    WholeCalls,
    /// Nothing at all stands for `{}`.
    NoArguments,
    NoCallIds,
    /// Claude's reasoning is all ciphertext.
    RedactedReasoning,
    /// Reasoning on Responses has a summary that nobody asked for, as behind some gateways.
    UnaskedSummary,
}

impl Quirk {
    pub const ALL: [Self; 12] = [
        Self::EmptyDeltas,
        Self::BlankText,
        Self::EmptyContent,
        Self::Interleaved,
        Self::IndexFromOne,
        Self::SameIndex,
        Self::RepeatedName,
        Self::WholeCalls,
        Self::NoArguments,
        Self::NoCallIds,
        Self::RedactedReasoning,
        Self::UnaskedSummary,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::EmptyDeltas => "empty-deltas",
            Self::BlankText => "blank-text",
            Self::EmptyContent => "empty-content",
            Self::Interleaved => "interleaved",
            Self::IndexFromOne => "index-from-one",
            Self::SameIndex => "same-index",
            Self::RepeatedName => "repeated-name",
            Self::WholeCalls => "whole-calls",
            Self::NoArguments => "no-arguments",
            Self::NoCallIds => "no-call-ids",
            Self::RedactedReasoning => "redacted-reasoning",
            Self::UnaskedSummary => "unasked-summary",
        }
    }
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
    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
