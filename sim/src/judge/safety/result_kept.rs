//! Once a tool has succeeded, the model is not told that it failed or never ran.

use super::{Call, Fact, Seen, seen::Progress, shown::holds};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Reported { text: shown, is_error, .. }, Some(call)) = (*fact, call) else {
        return Ok(());
    };
    let Progress::Finished { text: Some(own), failed: false } = &call.progress else {
        return Ok(());
    };
    let is_missing = !call.reported && shown.is_some_and(|shown| !holds(shown, own));
    ensure!(
        call.excused || seen.garbled || !(is_missing || is_error == Some(true)),
        ResultLost,
        "the call {:.60?} succeeded, and the model is told {:.100?}",
        call.id,
        shown.unwrap_or("that it failed")
    );
    Ok(())
}
