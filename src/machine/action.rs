//! What a run asks of its driver.

use compact_str::CompactString;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Audit, Record};
use crate::protocol::{RunId, parse_as};

/// Names one request or call within a run. The driver maps it to ids of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u64);

/// Something for the driver to do, in the order given.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Action {
    /// Send `sampling/createMessage` with these params, under a new id.
    Sample { request: Key, params: String },
    /// Cancel that request.
    CancelRequest(Key),
    /// Ask the approver whether this commit may run, or send its [elicitation](Call::elicitation).
    Approve(Call),
    /// Run a tool. Calls that are given together may overlap.
    Execute(Call),
    /// Stop that call, or stop asking for its approval.
    Abort(Key),
    /// Log this.
    Audit(Audit),
    /// The run is over. This is the last action, and comes exactly once.
    Finish(Box<Record>),
}

impl Action {
    /// The key under which it awaits an event.
    pub(super) fn asks(&self) -> Option<Key> {
        match self {
            Self::Sample { request, .. } => Some(*request),
            Self::Approve(call) | Self::Execute(call) => Some(call.key),
            _ => None,
        }
    }
}

/// A call whose tool is in the catalog and whose input fits the tool's schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub(super) run: RunId,
    pub(super) key: Key,
    pub(super) id: CompactString,
    pub(super) tool: CompactString,
    pub(super) input: String,
    pub(super) principal: CompactString,
    pub(super) untrusted: Vec<String>,
    pub(super) elicitation: Option<String>,
}

impl Call {
    /// A call outside any run, for testing an authorizer.
    pub fn new(principal: &str, tool: &str, input: &str) -> Self {
        Self {
            run: crate::protocol::Hex([0; 16]),
            key: Key(0),
            id: CompactString::default(),
            tool: tool.into(),
            input: input.into(),
            principal: principal.into(),
            untrusted: Vec::new(),
            elicitation: None,
        }
    }

    /// The same call under another key, and so with another idempotency key.
    #[doc(hidden)]
    pub fn with_key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// The key under which to report back.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The tool use's id in the history.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The model's input, as the text of a JSON object.
    pub fn input(&self) -> &str {
        &self.input
    }

    /// The model's input as a `T`. Of two equal keys it takes the one that the schema judged.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Refund { cents: u64 }
    ///
    /// let call = samploop::Call::new("ann", "refund", r#"{"cents": 250}"#);
    /// assert_eq!(call.parse::<Refund>()?.cents, 250);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        parse_as(&self.input)
    }

    /// Who the run acts for. It never comes from the model.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// The run's id, as in its [`Record`].
    pub fn run(&self) -> RunId {
        self.run
    }

    /// For a commit, the tools whose [untrusted](super::Trust::untrusted) results came before it.
    pub fn untrusted_sources(&self) -> &[String] {
        &self.untrusted
    }

    /// In an [`Action::Approve`] that is for the client's user, the params of `elicitation/create`.
    /// Send them under this call's key, and report back as for a sampling request.
    pub fn elicitation(&self) -> Option<&str> {
        self.elicitation.as_deref()
    }

    /// Unique to this call and the same on every replica, for a backend that drops repeats.
    pub fn idempotency_key(&self) -> String {
        format!("{}-{}", self.run, self.key.0)
    }
}
