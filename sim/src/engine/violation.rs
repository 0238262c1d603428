//! What a judge finds.

use std::fmt;

use samploop::admit::Level;
use serde::{Deserialize, Serialize};

/// A broken rule or invariant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// Its stable name. `samploop explain` takes that of a rule or an invariant.
    pub code: String,
    /// How strong the rule is.
    pub level: Level,
    /// What happened.
    pub message: String,
    /// A JSON Pointer to the value at fault, from its message. Empty if there is none.
    #[serde(skip)]
    pub(crate) pointer: String,
    /// What to do about it, where the cause says more than the rule does.
    #[serde(skip)]
    pub(crate) advice: Option<&'static str>,
}

impl Violation {
    /// A violation of the rule `code`.
    #[cold]
    pub fn new(code: impl Into<String>, level: Level, message: impl Into<String>) -> Self {
        let (code, message) = (code.into(), message.into());
        Self { code, level, message, pointer: String::new(), advice: None }
    }

    /// Whether they are the same but for the ids and numbers that differ from run to run.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        self.code == other.code && self.wording().eq(other.wording())
    }

    fn wording(&self) -> impl Iterator<Item = char> {
        let unquoted = self.message.split('"').step_by(2).flat_map(str::chars);
        unquoted.filter(|character| !character.is_numeric())
    }

    /// Whether it breaks this [`Rule`](samploop::admit::Rule) or [`Invariant`](crate::Invariant).
    pub fn is(&self, code: impl AsRef<str>) -> bool {
        self.code == code.as_ref()
    }

    pub(crate) fn at(self, pointer: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Violation {}
