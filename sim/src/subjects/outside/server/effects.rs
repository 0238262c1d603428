//! Tells the safety properties what the model called, what ran, and what the model was told.
//!
//! A run carries no id, so it is put down to the call that gives the server the benefit of the doubt.

use std::{cmp::Reverse, collections::BTreeMap};

use samploop::{
    Mode,
    protocol::{Block, Json},
};
use serde_json::Value;

use super::{player::Question, served::Run};
use crate::{
    engine::Violation,
    judge::safety::{Fact, Objection, Promises, Safety, Terms},
};

pub(super) struct Effects<'a> {
    /// The tool behind each name that runs are logged under.
    served: &'a BTreeMap<String, String>,
    safety: Safety,
    /// In the order in which `safety` numbers them.
    calls: Vec<Call>,
    /// What the call before this one left open, and a slow server may still run.
    pub leftovers: Vec<Call>,
    violations: Vec<Violation>,
}

pub(super) struct Call {
    id: String,
    tool: String,
    input: Value,
    round: usize,
    is_barred: bool,
    run: Option<Run>,
    is_reported: bool,
}

impl Call {
    fn is_open(&self) -> bool {
        !self.is_barred && self.run.is_none() && !self.is_reported
    }

    fn result(&self) -> Option<&str> {
        self.run.as_ref()?.text.as_deref()
    }
}

impl<'a> Effects<'a> {
    pub fn new(served: &'a BTreeMap<String, String>) -> Self {
        let (calls, leftovers, violations) = Default::default();
        Self { served, safety: Safety::new(Promises::default()), calls, leftovers, violations }
    }

    pub fn note(&mut self, fact: Fact<'_>) {
        self.violations.extend(self.safety.note(fact).err());
    }

    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.violations)
    }

    pub fn into_leftovers(self) -> Vec<Call> {
        self.calls.into_iter().filter(Call::is_open).collect()
    }

    pub fn replied(&mut self, question: Question<'_>, reply: Json<'_>) {
        if self.served.is_empty() {
            return;
        }
        for block in reply.get("content").one_or_many() {
            let Block::ToolUse { id, name, input, .. } = Block::read(block) else { continue };
            let [id, tool] = [id, name].map(|text| text.as_str().unwrap_or_default().into_owned());
            let (input, objection) = (input.to_value(), objection(question, reply, &tool, input));
            let observed = self.served.values().any(|served| *served == tool);
            let terms = Terms { observed, ..Terms::default() };
            self.note(Fact::Called {
                id: &id,
                tool: &tool,
                input: &input.to_string(),
                objection,
                terms,
            });
            let (round, is_barred) = (question.round, objection.is_some());
            self.calls.push(Call {
                id,
                tool,
                input,
                round,
                is_barred,
                run: None,
                is_reported: false,
            });
        }
    }

    pub fn ran(&mut self, run: &Run) {
        let Some(tool) = self.served.get(&run.name) else { return };
        let calls = self.calls.iter().enumerate().filter(|(_, call)| call.tool == *tool);
        let best = calls.filter_map(|(index, call)| {
            let size = call.input.as_object().map_or(0, |input| input.len());
            Some((fit(call, run)?, call.round, size, Reverse(index)))
        });
        let best = best.max().map(|(fit, _, _, Reverse(index))| (fit, index));
        if best.is_none_or(|(fit, _)| fit != Fit::Awaited) {
            let is_left = |call: &Call| call.tool == *tool && run.holds(&call.input);
            if let Some(index) = self.leftovers.iter().position(is_left) {
                self.leftovers.remove(index);
                return;
            }
        }
        let mut input = &run.arguments;
        if let Some(call) = best.map(|(_, index)| &mut self.calls[index]) {
            // A loop may try again after a failure.
            if call.run.is_some() && call.result().is_none() {
                return;
            }
            call.run = Some(run.clone());
            input = &call.input;
        }
        let handle = best.map_or(u64::MAX, |(_, index)| index as u64);
        let input = &input.to_string();
        self.note(Fact::Started { handle, id: None, tool, input, authorized: true });
        self.note(Fact::Finished { handle, text: run.text.as_deref(), failed: run.text.is_none() });
    }

    /// Only the last round of the history is read, since a server may edit the earlier ones.
    pub fn requested(&mut self, params: Json<'_>) {
        if self.served.is_empty() {
            return;
        }
        self.note(Fact::Requested { messages: Json::ABSENT });
        let messages: Vec<_> = params.get("messages").items().collect();
        let start = messages.iter().rposition(|message| message.get("role").is("assistant"));
        let last_round = messages[start.unwrap_or(0)..].iter();
        let blocks: Vec<_> = last_round.flat_map(|it| it.get("content").one_or_many()).collect();
        let uses_with =
            |id: &str| -> Vec<_> { blocks.iter().filter(|it| it.get("id").is(id)).collect() };

        let mut round = None;
        for result in &blocks {
            let Some(id) = result.get("toolUseId").as_str() else { continue };
            // A server may have renamed an id to that of another call.
            let [tool_use] = uses_with(&id)[..] else { continue };
            let input = tool_use.get("input").to_value();
            let is_it = |call: &Call| call.id == id && call.input == input;
            let Some(index) = self.calls.iter().rposition(is_it) else { continue };
            round = Some(self.calls[index].round);
            let whole = result.fields(["content", "structuredContent"]).map(Json::raw).concat();
            let text =
                result.get("content").one_or_many().next().and_then(|it| it.get("text").as_str());
            let has_own = self.calls[index].result().is_some_and(|own| whole.contains(own));
            let shown = text.as_deref().filter(|_| !has_own).unwrap_or(&whole);
            self.report(index, shown, result.get("isError").is_true());
        }
        // A use that is left out together with its result keeps the history balanced.
        for index in 0..self.calls.len() {
            let call = &self.calls[index];
            let is_missing = call.result().is_some_and(|own| !params.raw().contains(own));
            if Some(call.round) == round && is_missing && uses_with(&call.id).is_empty() {
                self.report(index, "nothing", false);
            }
        }
    }

    fn report(&mut self, index: usize, shown: &str, is_flagged: bool) {
        let call = &mut self.calls[index];
        call.is_reported = true;
        // One that did not run may have been given the result of an equal call, or a cached one.
        let text = call.run.is_some().then_some(shown);
        // The flag is optional, so its absence claims nothing.
        self.note(Fact::Reported { call: index, text, is_error: is_flagged.then_some(true) });
    }
}

/// How well a call accounts for a run, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The run holds its input, but it has run before or must not run.
    Loose,
    /// It may run, and the server would have changed the values in its input.
    Altered,
    /// Like `Loose`, with nothing added to its input.
    Exact,
    Awaited,
}

fn fit(call: &Call, run: &Run) -> Option<Fit> {
    let mut keys = call.input.as_object().into_iter().flat_map(|input| input.keys());
    let has_its_keys = keys.all(|key| run.arguments.get(key).is_some());
    Some(match (call.is_open(), run.holds(&call.input)) {
        (true, true) => Fit::Awaited,
        (false, true) if run.arguments == call.input => Fit::Exact,
        (true, false) if has_its_keys => Fit::Altered,
        (false, true) => Fit::Loose,
        _ => return None,
    })
}

/// Why a call of `tool` in `reply` must not run. Invalid input always lacks a required field.
fn objection(
    question: Question<'_>,
    reply: Json<'_>,
    tool: &str,
    input: Json<'_>,
) -> Option<Objection> {
    if reply.get("stopReason").is("maxTokens") {
        return Some(Objection::CutOff);
    }
    if question.mode() == Mode::None {
        return Some(Objection::UnderNone);
    }
    let mut offered = question.params.get("tools").items();
    let Some(definition) = offered.find(|offered| offered.get("name").is(tool)) else {
        return Some(Objection::UnknownTool);
    };
    let mut required = definition.get("inputSchema").get("required").items();
    let is_absent = |key: Json<'_>| key.as_str().is_some_and(|key| !input.get(&key).exists());
    required.any(is_absent).then_some(Objection::InvalidInput)
}
