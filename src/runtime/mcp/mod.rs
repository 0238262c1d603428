//! The loop and the gate on rmcp.

// rmcp marks every sampling type as deprecated, as 2026-07-28 does.
#![allow(deprecated)]

mod call;
mod client;
mod connection;
#[cfg(feature = "rmcp-http")]
mod http;
mod input;
mod mend;
mod output;
mod server;
mod session;
mod task_messages;
mod tasks;
mod transport;
mod upstream;

pub(super) use call::Hooks;
pub use client::GatedClient;
#[cfg(feature = "rmcp-http")]
pub use http::watch_sessions;
pub use input::watch_input;
pub use mend::{mend_replies, mend_reply};
use rmcp::{ErrorData, model::ErrorCode};
pub use server::Server;
pub use transport::{stdio, transport};

use crate::protocol::RpcError;

fn error_data(error: impl Into<RpcError>) -> ErrorData {
    let RpcError { code, message, data } = error.into();
    ErrorData::new(ErrorCode(code), message, data)
}

/// A message that the rules admit and rmcp's types cannot hold.
fn unrepresentable(error: serde_json::Error) -> RpcError {
    RpcError::new(RpcError::INTERNAL, format!("rmcp cannot represent the message: {error}"))
}
