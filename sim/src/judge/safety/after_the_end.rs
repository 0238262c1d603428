//! A turn that has ended, or was told to stop, starts nothing and sends nothing.

use super::{Call, Fact, Seen};
use crate::judge::{Invariant, Verdict};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, _: Option<&Call>) -> Verdict {
    let Some(why) = seen.over else { return Ok(()) };
    let message = match *fact {
        Fact::Started { tool, .. } => format!("{tool} runs, and {why}"),
        Fact::Proposed { tool, .. } => format!("it asks for approval of {tool}, and {why}"),
        Fact::Requested { .. } => format!("it asks the model again, and {why}"),
        _ => return Ok(()),
    };
    Err(Invariant::AfterTheEnd.broken(message))
}
