//! What in a conversation stands in the way of a commit.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{policy::Tool, protocol::Json};

/// The source of whatever came in with [`Task::with_history`](super::Task::with_history). No tool
/// can have this name.
pub(super) const EARLIER_MESSAGES: &str = "earlier messages";

/// The source that stands for an [untrusted prompt](super::Task::with_untrusted_prompt).
pub(super) const PROMPT: &str = "the prompt";

/// Ends a message that the model wrote after an untrusted result, and that may repeat it.
pub(super) const UNTRUSTED_LABEL: &str = r#","_meta":{"samploop/source":{"trusted":false}}"#;

/// What a conversation has been exposed to. It only grows, whatever is trimmed from the messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trust {
    /// The tools whose untrusted results were read, at any depth. `earlier messages` stands for
    /// those in a history that came without its record, and `the prompt` for an untrusted one.
    pub untrusted: BTreeSet<String>,
    /// Whether a commit's outcome is unknown, or is missing from the transcript, so that another
    /// could make its change twice.
    pub in_doubt: bool,
}

impl Trust {
    pub(super) fn is_intact(&self) -> bool {
        self.untrusted.is_empty() && !self.in_doubt
    }

    pub(super) fn read_untrusted(&mut self, source: &str) {
        if !self.untrusted.contains(source) {
            self.untrusted.insert(source.into());
        }
    }

    pub(super) fn withdraws(&self, tool: &Tool) -> bool {
        let is_exposed = !self.untrusted.is_empty() && !tool.asks_after_untrusted;
        tool.is_commit() && (self.in_doubt || is_exposed)
    }
}

/// Whether `message` has the [`UNTRUSTED_LABEL`].
pub(super) fn is_labelled(message: Json<'_>) -> bool {
    message.get("_meta").get("samploop/source").get("trusted").raw() == "false"
}
