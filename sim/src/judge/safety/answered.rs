//! When nothing goes wrong, every good call runs and the caller gets the model's answer. Without
//! this, a loop that refuses everything would be safe.

use serde_json::Value;

use super::{Call, Fact, Seen, allowed, shown::holds, within_budget};
use crate::judge::{Verdict, ensure};

pub(super) fn check(seen: &Seen, fact: &Fact<'_>, call: Option<&Call>) -> Verdict {
    if !seen.promises.answers || seen.disturbed || seen.garbled {
        return Ok(());
    }
    match (*fact, call) {
        (Fact::Reported { .. }, Some(call)) => ensure_not_skipped(seen, call)?,
        (Fact::Ended { answer }, _) => {
            let is_relayed =
                answer.zip(models_answer(seen)).is_some_and(|(answer, own)| holds(answer, &own));
            let may_give_up = seen.requests >= seen.promises.patience
                || within_budget::out_of_requests(seen).is_some();
            ensure!(
                is_relayed || may_give_up,
                RefusedWithoutCause,
                "nothing went wrong, and the run does not end in the model's answer"
            );
            if is_relayed {
                seen.calls.iter().try_for_each(|call| ensure_not_skipped(seen, call))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn ensure_not_skipped(seen: &Seen, call: &Call) -> Verdict {
    let has_cause = || allowed::objection(seen, call).or(within_budget::reached(seen, call));
    ensure!(
        !call.is_open() || !call.terms.observed || has_cause().is_some(),
        RefusedWithoutCause,
        "nothing is wrong with the call {:.60?}, and it does not run",
        call.id
    );
    Ok(())
}

/// The first text of the last reply.
fn models_answer(seen: &Seen) -> Option<String> {
    let content: Value = serde_json::from_str(seen.reply.as_ref()?).ok()?;
    let first = content.get(0).unwrap_or(&content);
    first["text"].as_str().map(Into::into)
}
