//! A broken rule, and where.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Rule;
use crate::protocol::Json;

/// One message yields at most this many findings of one rule and level.
const MAX_REPEATS: usize = 100;

/// How strong the broken rule is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The specification or its schema forbids it.
    Must,
    /// The specification advises against it.
    Should,
    /// It is legal, and known to break loops or against the policy.
    Policy,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A side of the connection. The model counts as the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Party {
    Server,
    Client,
}

impl fmt::Display for Party {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A rule broken by the sender of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Which rule.
    pub rule: Rule,
    /// How strong it is here.
    pub level: Level,
    /// Where the faulty value starts in its document; see [`Json::pointer_to`].
    pub offset: usize,
    /// The cause.
    pub message: String,
}

#[derive(Default)]
pub(super) struct Findings {
    list: Vec<Finding>,
    repeats: Vec<((Rule, Level), usize)>,
}

impl Findings {
    #[cold]
    pub fn add(&mut self, rule: Rule, level: Level, at: Json<'_>, message: fmt::Arguments<'_>) {
        let index =
            self.repeats.iter().position(|&(kind, _)| kind == (rule, level)).unwrap_or_else(|| {
                self.repeats.push(((rule, level), 0));
                self.repeats.len() - 1
            });
        self.repeats[index].1 += 1;
        if self.repeats[index].1 <= MAX_REPEATS {
            self.list.push(Finding {
                rule,
                level,
                offset: at.offset(),
                message: message.to_string(),
            });
        }
    }

    /// In the order of the rule table, so that the first is the one to fix first.
    #[inline]
    pub fn sorted(mut self) -> Vec<Finding> {
        self.list.sort_by_key(|finding| (finding.rule, finding.offset));
        self.list
    }
}

/// Shows a peer's value in a message, cut to a length that fits on a line.
pub(super) struct Quote<'a>(pub Json<'a>);

impl fmt::Display for Quote<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let raw = self.0.raw();
        write!(formatter, "{raw:.60}{}", if raw.chars().nth(60).is_some() { "…" } else { "" })
    }
}

/// `report!(findings, Rule, Level, place, "format", args…)`
macro_rules! report {
    ($findings:expr, $rule:ident, $level:ident, $at:expr, $($message:tt)+) => {
        $findings.add(super::Rule::$rule, super::Level::$level, $at, format_args!($($message)+))
    };
}
pub(super) use report;
