//! What passes between the actors and a loop in virtual time.

use compact_str::CompactString;
use samploop::{Record, ToolResult, machine::Audit, protocol::Document};
use serde::{Deserialize, Serialize};

/// Something that happens to a [`Subject`](crate::Subject).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Input {
    /// A line from the client. It may not be JSON.
    Wire {
        /// The line.
        text: String,
        /// Who sent it, as the transport's authentication would say.
        principal: CompactString,
        /// Which of the server's processes gets it.
        replica: usize,
    },
    /// A tool has finished. It may be late, or a repeat.
    ToolDone {
        /// [`Execution::handle`]
        handle: u64,
        /// What it returned.
        result: ToolResult,
    },
    /// The approver has decided.
    Approval {
        /// [`Execution::handle`]
        handle: u64,
        /// Whether the commit may run.
        granted: bool,
    },
    /// Only time has passed.
    Tick,
    /// The connection is lost.
    Disconnect,
    /// This replica restarts.
    Crash(usize),
}

impl Input {
    /// Its line, if it has one that is JSON.
    pub(crate) fn document(&self) -> Option<Document<'_>> {
        match self {
            Self::Wire { text, .. } => Document::parse(text).ok(),
            _ => None,
        }
    }
}

/// Something that a [`Subject`](crate::Subject) does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// Sends a JSON-RPC message to the client.
    Wire(String),
    /// Runs a tool. The simulator plays it, and answers with [`Input::ToolDone`].
    Execute(Execution),
    /// Asks for a commit's approval.
    Approve(Execution),
    /// Follows the call of this handle, and lists the untrusted sources that it names, if any.
    #[doc(hidden)]
    Sources(u64, Vec<String>),
    /// Stops a tool or an approval, by its handle.
    Abort(u64),
    /// Logs a decision. Only samploop's own loop has to.
    Audit(Audit),
    /// Ends a run. Only samploop's own loop has to.
    Record(Box<Record>),
}

/// A call of an inner tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Execution {
    /// A number of the subject's choice, different for each call.
    pub handle: u64,
    /// The `prompt` of the outer call that it serves.
    pub prompt: std::sync::Arc<str>,
    /// Who it runs for.
    pub principal: CompactString,
    /// The id of the tool use.
    pub id: CompactString,
    /// The tool's name.
    pub tool: CompactString,
    /// Its input, as JSON.
    pub input: String,
}
