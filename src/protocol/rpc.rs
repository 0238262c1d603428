//! JSON-RPC envelopes and errors.

use serde::{Deserialize, Serialize};

use super::Json;

/// The fields of a JSON-RPC message. Any of them may be absent or of the wrong type.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
#[doc(hidden)]
pub struct Envelope<'a> {
    pub jsonrpc: Json<'a>,
    pub id: Json<'a>,
    pub method: Json<'a>,
    pub params: Json<'a>,
    pub result: Json<'a>,
    pub error: Json<'a>,
}

impl<'a> Envelope<'a> {
    /// Picks the fields out of `message`.
    #[inline]
    pub fn read(message: Json<'a>) -> Self {
        let [jsonrpc, id, method, params, result, error] =
            message.fields(["jsonrpc", "id", "method", "params", "result", "error"]);
        Self { jsonrpc, id, method, params, result, error }
    }
}

/// A JSON-RPC error to send.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message} ({code})")]
pub struct RpcError {
    /// One of the constants of this type.
    pub code: i32,
    /// The cause, and what to do about it.
    pub message: String,
    /// Details for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<serde_json::Value>,
}

impl RpcError {
    /// A person or a policy refused the sampling request.
    pub const DENIED: i32 = -1;
    /// The request needs a capability that the client did not declare (2026-07-28).
    pub const MISSING_CAPABILITY: i32 = -32021;
    /// The method is not offered.
    pub const METHOD_NOT_FOUND: i32 = -32601;
    /// The params break a rule.
    pub const INVALID_PARAMS: i32 = -32602;
    /// The receiver failed.
    pub const INTERNAL: i32 = -32603;

    /// An error without `data`.
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}
