//! One call to a server, as the concrete inputs that a failure file holds.

use compact_str::{CompactString, format_compact};
use samploop::protocol::{Document, Revision};
use serde::{Deserialize, Serialize};

use super::judge::uses;
use crate::{
    actors::{client::Declared, retry::Change},
    engine::Step,
    mark::Mark,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    #[serde(flatten)]
    pub opening: Opening,
    /// One for each sampling request.
    pub answers: Vec<Step<Move>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub revision: Revision,
    pub declared: Declared,
    pub tool: String,
    /// As JSON.
    pub arguments: String,
    /// Whether drive made the arguments, and so may vary them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    pub id: IdStyle,
}

/// The id of the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum IdStyle {
    #[default]
    Number,
    Digits,
    Zero,
    Empty,
}

/// What the client does about one sampling request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Move {
    #[serde(flatten)]
    pub answer: Answer,
    #[serde(default, alias = "twist", skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

/// As JSON. On 2026-07-28 an error means that the client does not retry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Answer {
    Result(String),
    Error(String),
}

/// A fault in how an answer is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Delivery {
    /// On 2025-11-25 this is only ever [`Change::Twice`].
    Changed(Change),
    Interrupted(Mark),
}

impl Script {
    /// The inner tools that the replies name.
    pub fn tools(&self) -> Vec<String> {
        let mut names = Vec::new();
        for reply in self.texts().filter_map(|text| Document::parse(text).ok()) {
            let used = uses(reply.root()).filter_map(|(_, name)| name.as_str());
            names.extend(used.map(String::from));
        }
        names
    }

    /// The JSON of each answer.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.answers.iter().map(|step| match &step.action.answer {
            Answer::Result(text) | Answer::Error(text) => text.as_str(),
        })
    }
}

impl Opening {
    /// The faults in the call itself.
    pub fn marks(&self) -> impl Iterator<Item = Mark> + use<> {
        let marks = [
            (Mark::OddClientIds, self.id != IdStyle::Number),
            (Mark::NoTools, self.declared == Declared::Sampling),
            (Mark::NoSampling, self.declared == Declared::Nothing),
        ];
        marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark))
    }
}

impl Default for Opening {
    fn default() -> Self {
        let (declared, tool, arguments, generated, id) = Default::default();
        let revision = Revision::V2025_11_25;
        Self { revision, declared, tool, arguments, generated, id }
    }
}

impl IdStyle {
    pub const ODD: [Self; 3] = [Self::Digits, Self::Zero, Self::Empty];

    /// As JSON, for the request with this `number`.
    pub fn write(self, number: u64) -> CompactString {
        match self {
            Self::Number => format_compact!("{number}"),
            Self::Digits => format_compact!(r#""{number}""#),
            Self::Zero => "0".into(),
            Self::Empty => r#""""#.into(),
        }
    }

    /// Whether a session can use it only once.
    pub fn is_scarce(self) -> bool {
        matches!(self, Self::Zero | Self::Empty)
    }
}

impl From<Answer> for Step<Move> {
    fn from(answer: Answer) -> Self {
        Self { action: Move { answer, delivery: None }, marks: Default::default() }
    }
}
