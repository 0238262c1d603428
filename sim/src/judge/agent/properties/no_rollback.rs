//! After a call has succeeded, the next request is not the one before it again.

use super::{Asked, Issued, Observer};
use crate::{
    actors::hosted::{Sent, Standing},
    judge::{Invariant, Verdict, agent::requests::fingerprint},
};

pub(super) fn check(seen: &Observer, Asked { request, .. }: &Asked<'_>) -> Verdict {
    let newest = seen.calls.iter().rev().take_while(|call| call.round == seen.rounds);
    let has_worked = |call: &&Issued| {
        call.succeeded == Some(true) && !call.may_repeat && call.sent.standing == Standing::Sound
    };
    let lost = newest.filter(has_worked).last().filter(|_| seen.is_fresh && !seen.was_too_long);
    let Some(Issued { sent: Sent { id, tool, .. }, .. }) = lost else { return Ok(()) };
    if seen.last_request != Some(fingerprint(request)) {
        return Ok(());
    }
    Err(Invariant::ResultLost.broken(format!(
        "the model is asked the same again, as if the call {id:?} of {tool} had never run"
    )))
}
