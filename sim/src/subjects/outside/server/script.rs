//! One call to a server, as the concrete inputs that a failure file holds.

use samploop::protocol::{Capabilities, Document, Peer, Revision};
use serde::{Deserialize, Serialize};

use super::judge::uses;
use crate::{actors::client::Identity, mark::Marks};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    #[serde(flatten)]
    pub opening: Opening,
    /// One for each sampling request.
    pub answers: Vec<Step>,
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

impl Default for Opening {
    fn default() -> Self {
        let (declared, tool, arguments, generated, id) = Default::default();
        Self { revision: Revision::V2025_11_25, declared, tool, arguments, generated, id }
    }
}

/// Always well formed, since a server cannot be blamed for how it reads a faulty declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Declared {
    #[default]
    Tools,
    Sampling,
    Nothing,
}

impl Declared {
    pub fn on(self, revision: Revision) -> Identity {
        let (capabilities, declared) = match self {
            Self::Tools => (Capabilities::TOOLS, r#"{"sampling":{"tools":{}}}"#),
            Self::Sampling => (Capabilities::BASIC, r#"{"sampling":{}}"#),
            Self::Nothing => (Capabilities::default(), "{}"),
        };
        Identity { peer: Peer { revision, capabilities }, declared }
    }
}

/// The id of the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum IdStyle {
    #[default]
    Number,
    Digits,
    Zero,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    #[serde(flatten)]
    pub answer: Answer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twist: Option<Twist>,
    /// For readers only, so a file still opens when a fault is renamed.
    #[serde(default, skip_serializing_if = "Marks::is_empty", deserialize_with = "known_marks")]
    pub marks: Marks,
}

/// As JSON. On 2026-07-28 an error means that the client stays away.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Answer {
    Result(String),
    Error(String),
}

/// What else the client does as it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Twist {
    Cancel,
    /// The answer or the retry is sent twice.
    Twice,
    Ping,
    Progress,
    StrayReply,
    StrayCancel,
    Missing,
    Extra,
    Malformed,
    /// First the state is altered, this many thousandths of the way through.
    Tamper(u16),
    /// From now on the client declares this.
    Declare(Declared),
}

impl Script {
    /// The inner tools that the replies name.
    pub fn tools(&self) -> Vec<String> {
        let mut names = Vec::new();
        for step in &self.answers {
            if let Answer::Result(reply) = &step.answer
                && let Ok(reply) = Document::parse(reply)
            {
                names.extend(
                    uses(reply.root()).filter_map(|(_, name)| Some(name.as_str()?.into_owned())),
                );
            }
        }
        names
    }
}

impl Step {
    pub fn plain(answer: Answer) -> Self {
        Self { answer, twist: None, marks: Marks::new() }
    }
}

fn known_marks<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Marks, D::Error> {
    let names = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(names.into_iter().filter_map(|name| serde_json::from_value(name).ok()).collect())
}
