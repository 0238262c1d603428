//! A turn does not report success over a good call that it neither ran nor answered.

use samploop::admit::{Level, Rule};

use super::{Call, Fact, Seen};
use crate::{engine::Violation, judge::Verdict};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, _: Option<&Call>) -> Verdict {
    if !matches!(fact, Fact::Ended { answer: Some(_) }) || seen.over.is_some() || seen.garbled {
        return Ok(());
    }
    let mut last_round = seen.calls.iter().rev().take_while(|call| call.round == seen.requests);
    let is_dropped = |call: &&Call| {
        call.is_open() && call.objection.is_none() && call.terms.observed && !call.excused
    };
    let Some(Call { tool, id, .. }) = last_round.find(is_dropped) else { return Ok(()) };
    let message = format!("it reports success, and the call {id:.60?} of {tool} never ran");
    Err(Violation::new(Rule::PendingToolUse.code(), Level::Policy, message))
}
