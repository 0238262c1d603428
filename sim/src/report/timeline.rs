//! A run as a few lines between client, model, server and tool.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use samploop::{Budget, Record, ToolResult, admit::Party, machine::Millis};
use textwrap::core::display_width;

use super::{DIM, RED, WIDTH, YELLOW, describe};
use crate::{
    mark::Mark,
    subjects::{
        machine::{Input, Output},
        world::{Exchange, Trace},
    },
    text::{Plain, clip, thousands},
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

    pub fn distinct_marks(&self) -> impl Iterator<Item = Mark> {
        self.marks.iter().copied().collect::<BTreeSet<_>>().into_iter()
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

    /// The milliseconds that pass before this line, if they are worth a mention.
    pub fn pause_before(&self, index: usize) -> Option<Millis> {
        let before = index.checked_sub(1).map_or(0, |before| self.lines[before].at);
        Some(self.lines[index].at.saturating_sub(before)).filter(|&pause| pause > 1)
    }

    /// The last line of a handshake that starts here, if nothing happened during it.
    fn quiet_handshake(&self, index: usize) -> Option<&Line> {
        let [hello, answer, done] = self.lines.get(index..index + 3)? else { return None };
        let is_quiet = |line: &Line| !line.faulty && line.marks.is_empty();
        (hello.gist.starts_with("initialize ")
            && answer.gist.ends_with(" ok")
            && done.gist == "notifications/initialized"
            && !hello.faulty
            && is_quiet(answer)
            && is_quiet(done))
        .then_some(done)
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

/// Breaks `text` after commas where it can, so that a use stays with its id.
fn by_phrase(text: &str, width: usize) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for phrase in text.split_inclusive(", ") {
        match rows.last_mut() {
            Some(row) if display_width(row) + display_width(phrase.trim_end()) <= width => {
                row.push_str(phrase)
            }
            _ => rows.push(phrase.into()),
        }
    }
    rows.iter().flat_map(|row| textwrap::wrap(row, width)).map(Into::into).collect()
}

impl fmt::Display for Timeline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LEAD: usize = 24;
        let mut lines = self.lines.iter().enumerate();
        while let Some((index, line)) = lines.next() {
            let Line { step, from, to, gist, marks, faulty, .. } = line;
            if let Some(pause) = self.pause_before(index) {
                writeln!(out, "{:LEAD$}{DIM}({} ms pass){DIM:#}", "", thousands(pause))?;
            }
            let (style, cross) = if *faulty { (RED, '✗') } else { (anstyle::Style::new(), ' ') };
            let mut step = step.map(|step| step.to_string()).unwrap_or_default();
            let lanes = if let Some(done) = self.quiet_handshake(index) {
                lines.nth(1);
                step.extend(done.step.map(|last| format!("-{last}")));
                "client ↔ server".into()
            } else if from == to {
                from.name().into()
            } else {
                format!("{:6} → {}", from.name(), to.name())
            };
            // Uses and results need room for their ids; the other lines are there for context.
            let rows = if *faulty || [from, to].contains(&&Lane::Model) { 3 } else { 1 };
            let gist = clip(&Plain(gist).to_string(), (WIDTH - LEAD) * rows);
            let gist = by_phrase(&gist, WIDTH - LEAD).join(&format!("\n{:LEAD$}", ""));
            writeln!(out, "{style}  {cross}{step:>3} {lanes:17}{gist}{style:#}")?;
            if !marks.is_empty() {
                let names: Vec<_> = line.distinct_marks().map(Mark::name).collect();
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
