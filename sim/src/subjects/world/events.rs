//! A trace as the events of a trial.

use std::collections::BTreeMap;

use samploop::{
    ToolResult,
    admit::Party,
    machine::{AuditEvent, Refusal},
};

use super::{Script, Target, Trace};
use crate::{
    actors::{Exchange, Input, Output},
    engine::{Event, Lane, Trial},
};

/// The id of each call, by its handle.
type Calls = BTreeMap<u64, String>;

pub(super) fn record(trace: &Trace, target: &Target, trial: &mut Trial<Script>) {
    let (mut calls, mut at_fault) = (Calls::new(), 0);
    for (number, Exchange { step, outputs }) in (1..).zip(&trace.exchanges) {
        let event = input(&step.action.input, target, &calls).marked(step.marks.iter().copied());
        trial.input(Event { at: step.action.at, ..event });
        // With no output at fault, the fault is that nothing followed from the input.
        at_fault = trial.events.len();
        for (index, made) in outputs.iter().enumerate() {
            let is_culprit = number == trace.exchanges.len() && trace.culprit == Some(index);
            if is_culprit || is_worth_showing(made) {
                trial.output(Event { at: step.action.at, ..output(made, &mut calls) });
            }
            if is_culprit {
                at_fault = trial.events.len();
            }
            if let Output::Record(record) = made {
                trial.records.push((**record).clone());
            }
        }
    }
    trial.violations.extend(trace.violation.clone().map(|violation| (violation, at_fault)));
}

/// Of the audit events, only a refusal says something that no other line does.
fn is_worth_showing(output: &Output) -> bool {
    let Output::Audit(audit) = output else { return true };
    matches!(audit.event, AuditEvent::Checked { refusal: Some(_), .. })
}

fn logged(event: &AuditEvent) -> String {
    let AuditEvent::Checked { tool_use_id, refusal: Some(refusal), .. } = event else {
        return format!("log: {event:?}");
    };
    let why = match refusal {
        Refusal::UnknownTool => "no such tool",
        Refusal::InvalidInput => "invalid input",
        Refusal::Unauthorized => "not authorized",
        Refusal::Withdrawn => "the tool was withdrawn",
        Refusal::NotApproved => "not approved",
        Refusal::Budget(limit) => limit.name(),
    };
    format!("refuses {tool_use_id:?}: {why}")
}

fn call<'a>(calls: &'a Calls, handle: &u64) -> &'a str {
    calls.get(handle).map_or("a call", String::as_str)
}

fn input(input: &Input, target: &Target, calls: &Calls) -> Event {
    let (from, to, gist) = match input {
        Input::Wire { text, .. } => {
            return match target {
                Target::Async(_, study) => Event::message(Party::Client, study.as_sent(text)),
                _ => Event::message(Party::Client, text),
            };
        }
        Input::ToolDone { handle, result } => {
            let outcome = match result {
                ToolResult::Text(text) => format!("returns {text:.80?}"),
                ToolResult::Json(value) | ToolResult::Mcp(value) => format!("returns {value}"),
                ToolResult::Error(text) => format!("fails: {text:.80?}"),
                ToolResult::Internal(text) => format!("crashes: {text:.80?}"),
                _ => "returns an image".into(),
            };
            (Lane::Tool, Lane::Server, format!("{} {outcome}", call(calls, handle)))
        }
        Input::Approval { handle, granted } => {
            let verdict = if *granted { "approved" } else { "not approved" };
            (Lane::Tool, Lane::Server, format!("{} is {verdict}", call(calls, handle)))
        }
        Input::Disconnect => (Lane::Client, Lane::Client, "disconnects".into()),
        Input::Crash(replica) => {
            (Lane::Server, Lane::Server, format!("replica {replica} restarts"))
        }
        Input::Tick => (Lane::Server, Lane::Server, "wakes".into()),
    };
    Event::note(from, to, gist).with_payload(json(input))
}

fn output(output: &Output, calls: &mut Calls) -> Event {
    let (to, gist, payload) = match output {
        Output::Wire(text) => return Event::message(Party::Server, text),
        Output::Execute(call) | Output::Approve(call) => {
            // A user's server does not tell its tools the model's ids.
            let name = match &*call.id {
                "" => format!("call {}", call.handle + 1),
                id => format!("{id:?}"),
            };
            let verb =
                if matches!(output, Output::Execute(_)) { "run" } else { "ask approval for" };
            let gist = format!("{verb} {name}: {} {}", call.tool, call.input);
            calls.insert(call.handle, name);
            (Lane::Tool, gist, call.input.clone())
        }
        Output::Sources(handle, sources) => {
            let gist = format!("{} comes after {}", call(calls, handle), sources.join(", "));
            (Lane::Tool, gist, String::new())
        }
        Output::Abort(handle) => {
            (Lane::Tool, format!("abort {}", call(calls, handle)), String::new())
        }
        Output::Record(record) => {
            (Lane::Server, format!("record: {}", record.reason.name()), json(record))
        }
        Output::Audit(audit) => (Lane::Server, logged(&audit.event), json(audit)),
    };
    Event::note(Lane::Server, to, gist).with_payload(payload)
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
