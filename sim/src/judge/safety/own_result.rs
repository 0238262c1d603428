//! The model gets each call's own result, and is never told that a call worked if it did not.

use super::{Call, Fact, Seen, seen::Progress, shown::holds};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    let (Fact::Reported { text: shown, is_error, .. }, Some(call)) = (*fact, call) else {
        return Ok(());
    };
    if !call.terms.observed || seen.garbled {
        return Ok(());
    }
    let (id, claims_success) = (&call.id, is_error == Some(false));
    let own = match &call.progress {
        Progress::Finished { text, failed } => {
            ensure!(
                !(claims_success && *failed),
                WrongResult,
                "the call {id:.60?} failed, and its result is no error"
            );
            let Some(text) = text else { return Ok(()) };
            Some(text)
        }
        // What it did before it was killed is not known to be lost.
        Progress::Waiting if call.excused && call.approved.is_none() => return Ok(()),
        _ => {
            ensure!(
                !claims_success,
                WrongResult,
                "the call {id:.60?} has not run to its end, and its result is no error"
            );
            None
        }
    };
    let Some(shown) = shown.filter(|shown| own.is_none_or(|own| !holds(shown, own))) else {
        return Ok(());
    };
    let is_shown = |other: &&Call| matches!(&other.progress, Progress::Finished { text: Some(text), .. } if !text.is_empty() && holds(shown, text));
    if let Some(other) = seen.calls.iter().find(is_shown) {
        ensure!(false, WrongResult, "the call {id:.60?} gets the result of {:.60?}", other.id);
    }
    // A later request may hold an old result in short.
    ensure!(
        !claims_success || call.reported,
        WrongResult,
        "the result of {id:.60?} is not what its tool returned: {shown:.100?} for {:.100?}",
        own.map_or("", String::as_str)
    );
    Ok(())
}
