//! One input to a subject, as a failure file keeps it.

use serde::{Deserialize, Deserializer, Serialize};

use crate::mark::Marks;

/// What an actor did, and the faults that are in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step<Action> {
    #[serde(flatten)]
    pub action: Action,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    #[serde(alias = "injected", deserialize_with = "known_marks")]
    pub marks: Marks,
}

/// Passes over unknown names, so that a file still opens when a fault is renamed.
fn known_marks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Marks, D::Error> {
    let names = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(names.into_iter().filter_map(|name| serde_json::from_value(name).ok()).collect())
}
