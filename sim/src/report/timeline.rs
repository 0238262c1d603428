//! A run as a few lines between client, model, server and tool.

use std::{collections::BTreeMap, fmt};

use samploop::{Budget, Record, ToolResult, admit::Party, machine::Millis};

use super::{DIM, RED, WIDTH, YELLOW, describe};
use crate::{
    mark::Mark,
    subject::{Input, Output},
    text::{Plain, clip, thousands},
    world::{Exchange, Trace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Client,
    Model,
    Server,
    Tool,
}

impl Lane {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Model => "model",
            Self::Server => "server",
            Self::Tool => "tool",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// Its number, if it is an input to the subject.
    pub step: Option<usize>,
    pub at: Millis,
    /// The same lane twice for something that happens there.
    pub from: Lane,
    pub to: Lane,
    pub gist: String,
    /// The whole message.
    pub payload: String,
    /// The faults that were injected here.
    pub marks: Vec<Mark>,
    pub faulty: bool,
}

impl Line {
    /// A message from `sender`.
    pub fn wire(sender: Party, text: &str) -> Self {
        let (lane, gist) = describe(sender, text);
        let (from, to) =
            if sender == Party::Client { (lane, Lane::Server) } else { (Lane::Server, lane) };
        Self::new(from, to, gist, text.into())
    }

    pub fn new(from: Lane, to: Lane, gist: String, payload: String) -> Self {
        Self { step: None, at: 0, from, to, gist, payload, marks: Vec::new(), faulty: false }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    pub lines: Vec<Line>,
    /// The ceilings, where they are known, and the record of each run that ended.
    pub budget: Option<Budget>,
    pub records: Vec<Record>,
}

impl Timeline {
    pub fn of(trace: &Trace) -> Self {
        let mut timeline = Self { budget: Some(trace.scenario.budget), ..Self::default() };
        let mut calls = BTreeMap::new();
        for (index, Exchange { step, outputs }) in trace.exchanges.iter().enumerate() {
            let is_last = index + 1 == trace.exchanges.len() && trace.violation.is_some();
            let line = input(&step.input, &calls);
            let first = timeline.lines.len();
            timeline.lines.push(Line {
                step: Some(index + 1),
                at: step.at,
                marks: step.marks.to_vec(),
                ..line
            });
            for (index, output) in outputs.iter().enumerate() {
                let faulty = is_last && trace.culprit == Some(index);
                timeline.lines.extend(self::output(output, &mut calls, faulty).map(|line| Line {
                    at: step.at,
                    faulty,
                    ..line
                }));
                if let Output::Record(record) = output {
                    timeline.records.push((**record).clone());
                }
            }
            // With no output at fault, the fault is that nothing followed from the input.
            timeline.lines[first].faulty = is_last && trace.culprit.is_none();
        }
        timeline
    }
}

fn input(input: &Input, calls: &BTreeMap<u64, String>) -> Line {
    let call = |handle| calls.get(handle).map_or("a call", String::as_str);
    let (from, to, gist) = match input {
        Input::Wire { text, .. } => return Line::wire(Party::Client, text),
        Input::ToolDone { handle, result } => {
            let outcome = match result {
                ToolResult::Text(text) => format!("returns {text:.80?}"),
                ToolResult::Json(value) => format!("returns {value}"),
                ToolResult::Error(text) => format!("fails: {text:.80?}"),
                ToolResult::Internal(text) => format!("crashes: {text:.80?}"),
                _ => "returns an image".into(),
            };
            (Lane::Tool, Lane::Server, format!("{} {outcome}", call(handle)))
        }
        Input::Approval { handle, granted } => (
            Lane::Tool,
            Lane::Server,
            format!("{} is {}", call(handle), if *granted { "approved" } else { "not approved" }),
        ),
        Input::Disconnect => (Lane::Client, Lane::Client, "disconnects".into()),
        Input::Crash(replica) => {
            (Lane::Server, Lane::Server, format!("replica {replica} restarts"))
        }
        Input::Tick => (Lane::Server, Lane::Server, "wakes".into()),
    };
    Line::new(from, to, gist, serde_json::to_string(input).unwrap_or_default())
}

/// Audit events are left out, unless one is `faulty`.
fn output(output: &Output, calls: &mut BTreeMap<u64, String>, faulty: bool) -> Option<Line> {
    let (to, gist, payload) = match output {
        Output::Wire(text) => return Some(Line::wire(Party::Server, text)),
        Output::Execute(call) | Output::Approve(call) => {
            calls.insert(call.handle, format!("{:?}", call.id));
            let verb =
                if matches!(output, Output::Execute(_)) { "run" } else { "ask approval for" };
            (
                Lane::Tool,
                format!("{verb} {:?}: {} {}", call.id, call.tool, call.input),
                call.input.clone(),
            )
        }
        Output::Abort(handle) => (
            Lane::Tool,
            format!("abort {}", calls.get(handle).map_or("a call", String::as_str)),
            String::new(),
        ),
        Output::Record(record) => (
            Lane::Server,
            format!("record: {}", record.reason.name()),
            serde_json::to_string(record).ok()?,
        ),
        Output::Audit(audit) => (
            Lane::Server,
            format!("log: {:?}", audit.event),
            serde_json::to_string(audit).ok().filter(|_| faulty)?,
        ),
    };
    Some(Line::new(Lane::Server, to, gist, payload))
}

impl fmt::Display for Timeline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LEAD: usize = 24;
        let mut before = 0;
        for Line { step, at, from, to, gist, marks, faulty, .. } in &self.lines {
            if at.saturating_sub(before) > 1 {
                writeln!(out, "{:LEAD$}{DIM}({} ms pass){DIM:#}", "", thousands(at - before))?;
            }
            before = *at;
            let (style, cross) = if *faulty { (RED, '✗') } else { (anstyle::Style::new(), ' ') };
            let step = step.map(|step| step.to_string()).unwrap_or_default();
            let lanes = if from == to {
                from.name().into()
            } else {
                format!("{:6} → {}", from.name(), to.name())
            };
            // The line at fault may take a second line; the others are there for context.
            let gist = clip(&Plain(gist).to_string(), (WIDTH - LEAD) * if *faulty { 2 } else { 1 });
            let gist = textwrap::wrap(&gist, WIDTH - LEAD).join(&format!("\n{:LEAD$}", ""));
            writeln!(out, "{style}  {cross}{step:>3} {lanes:17}{gist}{style:#}")?;
            if !marks.is_empty() {
                let names: Vec<_> = marks.iter().map(|mark| mark.name()).collect();
                let indent = " ".repeat(LEAD);
                writeln!(
                    out,
                    "{YELLOW}{}{YELLOW:#}",
                    super::wrap(&names.join(", "), &format!("{indent}↳ injected: "), &indent)
                )?;
            }
        }
        Ok(())
    }
}
