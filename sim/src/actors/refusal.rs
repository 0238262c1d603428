//! The errors with which a client answers a sampling request.

use samploop::{machine::Failure, protocol::RpcError};

use crate::{engine::choice::Choices, mark::Mark};

pub(crate) const MENU: [(Mark, u32); 4] = [
    (Mark::Deny, 2),
    (Mark::ProviderError, 5),
    (Mark::DenyInWords, 1),
    (Mark::UnexplainedError, 1),
];

/// As VS Code, MCP Inspector and hosts built on the SDKs word them.
const DENIALS: [(i32, &str); 4] = [
    (-32000, "The user has denied permission to call this method."),
    (-32603, "Sampling request rejected"),
    (-32600, "Request declined by the user"),
    (-32603, "User rejected sampling: the model is unavailable to this server"),
];

const OUTAGES: [(i32, &str); 5] = [
    (-32603, "The model is unavailable."),
    (-32602, "Rate limit reached"),
    (-32001, "Connection error."),
    (0, "Error code: 500"),
    (-32000, "529 Overloaded"),
];

const UNEXPLAINED: [(i32, &str); 6] = [
    (-32603, "Internal error"),
    (-32603, "Denied: rate limit policy"),
    (-32601, "Sampling unavailable"),
    (-32000, ""),
    (1, "No."),
    (-32602, "The limit is 500 tokens"),
];

/// The error for `fault` as JSON, and what it means. `None` for a fault that is not on the menu.
pub(crate) fn error(choices: &mut Choices<'_>, fault: Mark) -> Option<(String, Failure)> {
    let ((code, message), failure) = match fault {
        Mark::Deny => ((RpcError::DENIED, "The user refused the request."), Failure::Denied),
        Mark::DenyInWords => (choices.one_of("wording", DENIALS), Failure::Denied),
        Mark::ProviderError => (choices.one_of("wording", OUTAGES), Failure::Provider),
        Mark::UnexplainedError => (choices.one_of("wording", UNEXPLAINED), Failure::Permanent),
        _ => return None,
    };
    Some((serde_json::to_string(&RpcError::new(code, message)).ok()?, failure))
}
