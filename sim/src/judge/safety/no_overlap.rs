//! Calls overlap only as far as their tools and the promised ceiling allow.

use super::{Call, Fact, Seen};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Started { tool, .. }, Some(call)) = (fact, call) else { return Ok(()) };
    let running = || seen.calls.iter().filter(|other| other.is_running());
    let is_full = running().count() as u64 >= seen.promises.max_parallel_calls;
    let clashes = running().any(|other| other.terms.runs_alone || call.terms.runs_alone);
    ensure!(
        !is_full && !clashes,
        Overlapped,
        "{tool} starts while other calls have to finish first"
    );
    Ok(())
}
