//! Older calls may be trimmed or cleared, but the newest come back all or none, and unchanged.

use serde_json::json;

use super::{Asked, Issued, Observer};
use crate::{
    actors::hosted::{Sent, Standing},
    judge::{
        Verdict,
        agent::history::{Shown, keeps},
        ensure,
    },
};

pub(super) fn check(seen: &Observer, Asked { calls, numbers, .. }: &Asked<'_>) -> Verdict {
    let is_newest =
        |call: &Issued| call.round == seen.rounds && call.sent.standing == Standing::Sound;
    let newest = (0..seen.calls.len()).filter(|&number| is_newest(&seen.calls[number]));
    if !seen.is_fresh || !newest.clone().any(|number| numbers.contains(&Some(number))) {
        return Ok(());
    }
    for number in newest {
        let Sent { id, tool, arguments: given, .. } = &seen.calls[number].sent;
        let is_same = |call: &Shown<'_>| {
            let arguments = serde_json::from_str(call.arguments).unwrap_or(json!({}));
            tool.ends_with(call.tool) && keeps(given, &arguments)
        };
        match numbers.iter().position(|it| *it == Some(number)).map(|index| &calls[index]) {
            Some(call) => ensure!(
                is_same(call),
                HistoryChanged,
                "the model called {tool} {given}, and the history has {} {}",
                call.tool,
                call.arguments
            ),
            None => ensure!(
                calls.iter().any(is_same),
                HistoryChanged,
                "the call {id:?} of {tool} is left out of the history, and its siblings are not"
            ),
        }
    }
    Ok(())
}
