//! A retry is not the turn's first request again, which would make the model repeat every call.

use super::{Asked, Issued, Observer};
use crate::{
    actors::hosted::{Sent, Standing},
    judge::{Invariant, Verdict, agent::history::user_texts},
};

pub(super) fn check(seen: &Observer, Asked { request, numbers, .. }: &Asked<'_>) -> Verdict {
    let Some(first_texts) = seen.first_texts.as_ref().filter(|_| seen.has_failed) else {
        return Ok(());
    };
    let is_restart = numbers.iter().flatten().all(|&number| number < seen.first_call)
        && user_texts(request).eq(first_texts);
    let has_worked =
        |call: &&Issued| call.told_failure == Some(false) && call.sent.standing == Standing::Sound;
    let lost = seen.calls[seen.first_call..].iter().find(has_worked).filter(|_| is_restart);
    let Some(Issued { sent: Sent { id, tool, .. }, .. }) = lost else { return Ok(()) };
    Err(Invariant::ResultLost.broken(format!(
        "after the provider's error the task starts again, as if the call {id:?} of {tool} had never run"
    )))
}
