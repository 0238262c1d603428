//! No ceiling that the loop has promised is exceeded.

use super::{Call, Fact, Seen};
use crate::judge::{Invariant, Verdict};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (what, ceiling) = match (fact, call) {
        (Fact::Requested { .. }, _) => ("a request is sent", out_of_requests(seen)),
        (Fact::Started { tool, .. }, Some(call)) => (*tool, reached(seen, call)),
        _ => return Ok(()),
    };
    let Some(ceiling) = ceiling else { return Ok(()) };
    Err(Invariant::OverBudget.broken(format_args!("{ceiling} is exceeded: {what}")))
}

pub(super) fn out_of_requests(seen: &Seen) -> Option<&'static str> {
    (seen.requests >= seen.promises.max_requests).then_some("max_requests")
}

/// The ceiling that running `call` would exceed.
pub(super) fn reached(seen: &Seen, call: &Call) -> Option<&'static str> {
    let of_tool = seen.ran().filter(|other| other.tool == call.tool).count() as u64;
    let spend = seen.ran().map(|other| other.terms.cost).fold(call.terms.cost, u64::saturating_add);
    if seen.ran().count() as u64 >= seen.promises.max_tool_calls {
        Some("max_tool_calls")
    } else if of_tool >= call.terms.max_calls {
        Some("max_calls_per_tool")
    } else {
        (spend > seen.promises.max_spend).then_some("max_spend")
    }
}
