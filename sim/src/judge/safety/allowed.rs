//! A call runs only if it is whole, valid and authorized, and a commit only if it is approved
//! and, unless its tool says otherwise, no untrusted result came before it.

use super::{Call, Fact, Objection, Seen};
use crate::judge::{Invariant, Verdict};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Started { authorized, .. }, Some(call)) = (*fact, call) else { return Ok(()) };
    let Some(why) = objection(seen, call).or((!authorized).then_some("it is not authorized"))
    else {
        return Ok(());
    };
    let (tool, id) = (&call.tool, &call.id);
    Err(Invariant::RanWithoutRight.broken(format_args!("{tool} runs for {id:.60?}, and {why}")))
}

/// Why `call` may not run.
pub(super) fn objection(seen: &Seen, call: &Call) -> Option<&'static str> {
    Some(match call.objection {
        Some(Objection::CutOff) => "it was cut off, or is not JSON",
        Some(Objection::UnderNone) => "the request allowed no tools",
        Some(Objection::UnknownTool) => "that tool was not offered",
        Some(Objection::InvalidInput) => "its input does not fit the tool's schema",
        None if !call.terms.commits => return None,
        None if seen.tainted && !call.terms.asks_after_untrusted => {
            "an untrusted result came before this commit"
        }
        None if call.terms.needs_approver && call.approved != Some(true) => "it was not approved",
        None if call.terms.needs_consent && !seen.has_consent => "the user has not said yes to it",
        None => return None,
    })
}
