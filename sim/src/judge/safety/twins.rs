//! Calls of one reply with the same tool and input. If the tool is not told their ids, nobody knows
//! which of them began first.

use super::{Call, Fact, Seen, seen::Progress, shown::holds};

/// Gives the call that `fact` reports on whichever of its twins' outcomes fits best.
pub(super) fn pair(seen: &mut Seen, fact: &Fact<'_>) {
    let Fact::Reported { call: index, text: shown, is_error } = *fact else { return };
    let Some(call) = seen.calls.get(index).filter(|call| call.terms.is_anonymous) else { return };
    let is_twin = |other: &Call| {
        let is_same = other.tool == call.tool && other.input == call.input;
        is_same && other.round == call.round && !other.reported
    };
    // A text that is not known fits anything, and a short one may be part of a longer.
    let fit = |other: &Call| match &other.progress {
        Progress::Finished { failed: false, .. } if is_error == Some(true) => None,
        Progress::Finished { failed: false, text: None } => Some(0),
        Progress::Finished { failed: false, text: Some(text) } => {
            shown.is_none_or(|shown| holds(shown, text)).then_some(1 + text.len())
        }
        _ => (is_error == Some(true)).then_some(0),
    };
    let twins = seen.calls.iter().enumerate().filter(|(_, other)| is_twin(other));
    let best = twins.filter_map(|(at, twin)| Some((fit(twin)?, at == index, at))).max();
    if let Some((.., at)) = best
        && let Ok([call, twin]) = seen.calls.get_disjoint_mut([index, at])
    {
        std::mem::swap(call, twin);
        std::mem::swap(&mut call.id, &mut twin.id);
    }
}
