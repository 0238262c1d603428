//! What a driver tells a run.

use serde::{Deserialize, Serialize};

use super::{Failure, Key};
use crate::protocol::Json;

/// Something that happened. One that a run is not waiting for changes nothing.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event<'a> {
    /// A sampling request or an elicitation was answered. Sampling reports no `usage`; a provider does.
    Reply { request: Key, result: Json<'a>, usage: Option<Usage> },
    /// It was answered with an error.
    Failed { request: Key, failure: Failure },
    /// The client came back without the answer (2026-07-28), or the request was lost with a
    /// connection that the run outlives. It is asked for again.
    Unanswered { request: Key },
    /// The approver decided.
    Approval { call: Key, granted: bool },
    /// A tool finished.
    ToolDone { call: Key, result: ToolResult },
    /// The caller no longer wants the answer.
    Cancel,
    /// The connection is gone.
    Disconnect,
    /// Only time has passed; see [`Run::wake_at`](super::Run::wake_at).
    Tick,
}

impl Event<'_> {
    /// The request or call that it answers.
    pub(super) fn key(&self) -> Option<Key> {
        match *self {
            Self::Reply { request, .. }
            | Self::Failed { request, .. }
            | Self::Unanswered { request } => Some(request),
            Self::Approval { call, .. } | Self::ToolDone { call, .. } => Some(call),
            _ => None,
        }
    }
}

/// Tokens as a provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// How a tool finished. Whatever reaches the model is first redacted and cut to size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ToolResult {
    /// Text.
    Text(String),
    /// Data, which the model reads as JSON text.
    Json(serde_json::Value),
    /// An image. One that is too large becomes an error, since it cannot be cut.
    Image {
        /// The file's bytes.
        bytes: Vec<u8>,
        /// Such as `image/png`.
        mime_type: String,
    },
    /// A failure, in words meant for the model.
    Error(String),
    /// A failure whose text stays on the server.
    Internal(String),
    /// An MCP `CallToolResult`: any `content` blocks, `structuredContent` and `isError`.
    Mcp(serde_json::Value),
}
