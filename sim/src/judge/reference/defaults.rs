//! The defaults as the manual states them. A judge that read them from the library could not
//! notice a change.

use samploop::gate::Limits;
use serde_json::{Value, json};

/// The policy of an empty file.
pub(crate) fn policy() -> Value {
    json!({
        "name": "default",
        "owner": "the server's operator",
        "audit_payloads": false,
        "extra_stop_reasons": [],
        "budget": {
            "max_requests": 10,
            "max_retries": 0,
            "max_tool_calls": 32,
            "max_calls_per_tool": 16,
            "max_parallel_calls": 8,
            "max_tokens_per_request": 4096,
            "max_total_tokens": 500_000,
            "max_result_bytes": 32 << 10,
            "max_media_bytes": 2 << 20,
            "max_bytes_in": 4 << 20,
            "max_bytes_out": 64 << 20,
            "max_state_bytes": 4_000_000,
            "max_spend": 1_000_000,
            "token_price": 1,
            "max_depth": 2,
            "call_timeout_ms": 60_000,
            "request_timeout_ms": 300_000,
            "deadline_ms": 900_000,
        },
    })
}

/// Whether a client that sets nothing has these `limits`.
pub(crate) fn are_default(limits: &Limits) -> bool {
    let declared = limits.capabilities;
    (declared.sampling, declared.tools, declared.context) == (true, true, false)
        && (limits.max_tokens, limits.max_rounds) == (8192, 32)
        && limits.max_requests_per_minute == 120
        && limits.allowed_tools.is_none()
        && limits.models.is_empty()
}
