//! What a run may do: its budgets, its tools, and what must not leave them.

mod budget;
mod catalog;
mod file;
mod redact;
mod schema;

use std::sync::Arc;

pub use budget::{Budget, Limit};
pub use catalog::{Catalog, CatalogError, Class, Tool, Traits};
pub use file::PolicyError;
pub(crate) use redact::{CUT, UNTRUSTED, credentials};
pub use redact::{Redactor, is_secret_name};
#[doc(hidden)]
pub use schema::Schema;
pub use schema::SchemaError;
pub(crate) use schema::for_peers;

use crate::protocol::{Stop, is_same_word};

/// The limits and rules of a run. The default is finite in every respect.
///
/// ```
/// let policy = samploop::Policy::from_toml("[budget]\nmax_requests = 3")?;
/// assert_eq!(policy.budget.max_requests, 3);
/// # Ok::<(), samploop::policy::PolicyError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// Names this policy in terminal records.
    pub version: Arc<str>,
    /// Who may authorize a new run after one ends without an answer.
    pub owner: Arc<str>,
    /// The ceilings.
    pub budget: Budget,
    /// Removes credentials from tool results.
    pub redactor: Redactor,
    /// Stop reasons that a final answer may have, beside the words that the loop knows.
    pub extra_stop_reasons: Vec<String>,
    /// Whether audit events hold tool inputs and results as well as their digests.
    pub audit_payloads: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            version: "default".into(),
            owner: "the server's operator".into(),
            budget: Budget::default(),
            redactor: Redactor::default(),
            extra_stop_reasons: Vec::new(),
            audit_payloads: false,
        }
    }
}

impl Policy {
    /// Whether an answer that stopped for `reason` is complete.
    pub(crate) fn accepts_stop(&self, reason: &str) -> bool {
        match Stop::of(reason) {
            Some(stop) => matches!(stop, Stop::EndTurn | Stop::StopSequence),
            None => self.extra_stop_reasons.iter().any(|extra| is_same_word(extra, reason)),
        }
    }
}
