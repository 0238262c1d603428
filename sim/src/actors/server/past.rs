//! How a run learns what its earlier messages were exposed to.

use std::{collections::BTreeSet, sync::LazyLock};

use samploop::{
    Action, Catalog, Event, Loop, Record, Run, Task,
    machine::{Commit, Trust},
    protocol::{Hex, Peer, Revision},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::stock::History;
use crate::engine::choice::Choices;

/// What an answer carries if it was given after an untrusted result.
pub(crate) const LABEL: &str = r#""_meta":{"samploop/source":{"trusted":false}}"#;

/// The name of a conversation that has a record.
pub(crate) const CONVERSATION: &str = "the usual";

/// Stored in failure files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Past {
    /// From the messages alone.
    #[default]
    Messages,
    /// The same, and the first answer among them has the [`LABEL`].
    Labelled,
    /// From a record that is older than the field `trust`.
    OldRecord,
    /// The same, with a commit that timed out.
    OldDoubt,
    Record {
        untrusted: bool,
        in_doubt: bool,
    },
}

/// What stands in the way of a commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Exposure {
    /// The sources of the untrusted results that were read.
    pub untrusted: BTreeSet<String>,
    pub in_doubt: bool,
}

impl Past {
    pub(super) fn choose(choices: &mut Choices<'_>) -> Self {
        match choices.vary("past", 7) {
            0 => Self::Labelled,
            1 => Self::OldRecord,
            6 => Self::OldDoubt,
            bits => Self::Record { untrusted: bits % 2 == 1, in_doubt: bits > 3 },
        }
    }

    /// `is_suspect` is whether the messages have a tool's result or a label.
    pub(super) fn exposure(self, is_suspect: bool) -> Exposure {
        let (source, in_doubt) = match self {
            Self::Record { untrusted, in_doubt } => (untrusted.then_some("retired_tool"), in_doubt),
            _ => (is_suspect.then_some("earlier messages"), self == Self::OldDoubt),
        };
        Exposure { untrusted: source.into_iter().map(Into::into).collect(), in_doubt }
    }

    pub fn has_record(self) -> bool {
        !matches!(self, Self::Messages | Self::Labelled)
    }

    /// The record that `principal` continues, if the history comes in one.
    pub fn record(self, history: &History, principal: &str) -> Option<Record> {
        static BLANK: LazyLock<Option<Box<Record>>> = LazyLock::new(any_record);
        let mut record = BLANK.as_deref().filter(|_| self.has_record())?.clone();
        let mut trust = Trust::default();
        trust.untrusted.clone_from(&history.exposure.untrusted);
        trust.in_doubt = history.exposure.in_doubt;
        record.principal = principal.into();
        record.transcript.clone_from(&history.messages);
        record.trust = Some(trust).filter(|_| matches!(self, Self::Record { .. }));
        let outcome = if self == Self::OldDoubt { "timed-out" } else { "succeeded" };
        let commit = json!({ "tool": "retired_tool", "idempotency_key": "", "outcome": outcome });
        record.commits.extend(serde_json::from_value::<Commit>(commit));
        Some(record)
    }
}

/// Only the library can make one.
fn any_record() -> Option<Box<Record>> {
    let (config, peer) = (Loop::new(Catalog::default()), Peer::with_tools(Revision::V2025_11_25));
    let mut run = Run::start(config.into(), Task::new("earlier"), peer, Hex([0; 16]), 0);
    run.handle(0, Event::Cancel);
    std::iter::from_fn(|| run.poll()).find_map(|action| match action {
        Action::Finish(record) => Some(record),
        _ => None,
    })
}
