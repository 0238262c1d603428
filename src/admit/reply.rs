//! Admission of a sampling result.

use smallvec::SmallVec;

use super::{
    Context, Finding, History,
    finding::{Findings, report},
};
use crate::protocol::{Json, Kind, Mode, Revision, Stop};

/// Every rule that a sampling `result` breaks as the answer to a request under `mode`, first
/// blocker first.
pub fn reply(result: Json<'_>, mode: Mode, revision: Option<Revision>) -> Vec<Finding> {
    let mut findings = Findings::default();
    if !findings.required(result, "the result", result, Kind::Object) {
        return findings.sorted();
    }
    let context = Context { revision, ..Context::default() };
    let contents =
        History::default().message(result, &context, &mut SmallVec::new(), &mut findings);

    let [role, content, model, stop] = result.fields(["role", "content", "model", "stopReason"]);
    findings.required(result, "model", model, Kind::String);
    findings.optional("stopReason", stop, Kind::String);
    if contents.uses {
        if mode == Mode::None {
            report!(
                findings,
                ToolUseUnderNone,
                Must,
                content,
                "the model used a tool under toolChoice none"
            );
        }
        return findings.sorted();
    }
    if role.is("user") {
        report!(findings, WrongRole, Policy, role, "the model's answer comes under the user role");
    }
    let meaning = Stop::read(stop);
    // A model that was cut off has not finished, and might still have used a tool.
    if mode == Mode::Required && !meaning.is_some_and(Stop::is_cut_off) {
        report!(
            findings,
            TextUnderRequired,
            Must,
            if content.exists() { content } else { result },
            "the model finished without a tool use under toolChoice required"
        );
    }
    if meaning == Some(Stop::ToolUse) {
        report!(
            findings,
            ToolStopWithoutUse,
            Policy,
            stop,
            "stopReason is toolUse, but the reply holds no tool use"
        );
    }
    findings.sorted()
}
