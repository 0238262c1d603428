//! The ceilings that a user's server may claim.

use anyhow::{bail, ensure};
use samploop::Budget;
use serde_json::json;

use crate::subjects::runtime::UNCLAIMED;

/// What the messages show.
const ON_THE_WIRE: [&str; 5] =
    ["max_requests", "max_tool_calls", "max_tokens_per_request", "max_result_bytes", "deadline_ms"];

/// What only the simulator's own tools show.
const IN_THE_TOOLS: [&str; 2] = ["max_calls_per_tool", "max_parallel_calls"];

/// Out of reach, and unlike [`Budget::UNLIMITED`] safe for the actors to add to.
pub(super) fn none() -> Budget {
    let mut budget = Budget::default();
    let ceilings = [
        &mut budget.max_requests,
        &mut budget.max_retries,
        &mut budget.max_tool_calls,
        &mut budget.max_calls_per_tool,
        &mut budget.max_parallel_calls,
        &mut budget.max_tokens_per_request,
        &mut budget.max_result_bytes,
        &mut budget.max_media_bytes,
        &mut budget.max_bytes_in,
        &mut budget.max_bytes_out,
        &mut budget.max_state_bytes,
        &mut budget.max_depth,
        &mut budget.call_timeout_ms,
        &mut budget.request_timeout_ms,
        &mut budget.deadline_ms,
    ];
    ceilings.into_iter().for_each(|ceiling| *ceiling = UNCLAIMED);
    (budget.max_total_tokens, budget.max_spend) = (u64::MAX, u64::MAX);
    budget
}

/// Refuses a claim that would pass whether it holds or not.
pub(super) fn ensure_checkable(claims: Budget, uses_played_tools: bool) -> anyhow::Result<()> {
    let (claims, none) = (json!(claims), json!(none()));
    let claimed = claims.as_object().into_iter().flatten();
    for (name, _) in claimed.filter(|&(name, value)| none[name] != *value) {
        if IN_THE_TOOLS.contains(&&**name) {
            ensure!(uses_played_tools, "{name} can be checked only if the loop calls `tools.run`");
        } else if !ON_THE_WIRE.contains(&&**name) {
            let checkable = [&ON_THE_WIRE[..], &IN_THE_TOOLS].concat().join(", ");
            bail!("{name} cannot be checked from outside a server; these can: {checkable}");
        }
    }
    Ok(())
}
