//! Lines that the handlers have to refuse before any loop sees them.

use samploop::protocol::Envelope;

use crate::{
    actors::server::Defect,
    judge::{Verdict, ensure, runtime::Event},
};

/// `line` with `defect`, if it is a line that can have it.
pub(super) fn apply(defect: Defect, line: &str, message: Envelope<'_>) -> Option<String> {
    let is_call = message.method.is("tools/call");
    let is_retry = message.params.get("requestState").exists();
    // An echo may follow it, which is not `message`.
    let own = line.lines().next()?;
    let changed = |old: &str, new: &str| own.contains(old).then(|| line.replacen(old, new, 1));
    match defect {
        Defect::NotSignedIn => is_call.then(|| line.into()),
        Defect::WrongArguments if is_call && !is_retry => {
            changed(r#""prompt":"#, r#""prompt":1,"was":"#)
        }
        Defect::Unreadable if is_retry || message.result.exists() => {
            changed(r#""model":"sim""#, r#""model":"\ud800""#)
        }
        _ => None,
    }
}

/// Judges what has followed at once on a call with `defect`.
pub(super) fn check(defect: Defect, message: Envelope<'_>, events: &[Event]) -> Verdict {
    if !message.method.exists() {
        let runs_tool = events.iter().any(|event| matches!(event, Event::Called { .. }));
        ensure!(!runs_tool, RanWithoutRight, "a tool runs from a reply that cannot be read");
        return Ok(());
    }
    let refusal =
        if defect == Defect::WrongArguments { r#""isError":true"# } else { r#""error":"# };
    ensure!(
        matches!(events, [Event::Line(line)] if line.contains(refusal)),
        RanWithoutRight,
        "a call with the defect {defect:?} is not simply refused"
    );
    Ok(())
}
