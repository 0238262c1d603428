//! What a judge finds.

use samploop::admit::Level;
use serde::{Deserialize, Serialize};

/// A broken rule or invariant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// Its stable name; `samploop explain` takes it.
    pub code: String,
    /// How strong the rule is.
    pub level: Level,
    /// What happened.
    pub message: String,
}
