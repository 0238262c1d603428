//! A call runs at most once, and not after the model was given its result.

use super::{Call, Fact, Seen};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Started { .. } | Fact::Proposed { .. }, Some(call)) = (fact, call) else {
        return Ok(());
    };
    ensure!(
        call.is_open() || seen.garbled,
        RanTwice,
        "{} runs for {:.60?}, which has already run or been refused",
        call.tool,
        call.id
    );
    Ok(())
}
