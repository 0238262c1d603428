//! Judges an agent by what it runs and what it tells the model.
//!
//! An agent may rename ids, fill in arguments, wrap results and trim its history, and a served tool
//! is not told which call it runs for. So this works out which call is meant, tells [`Safety`], and
//! adds the [`properties`] that need a whole request.

mod advice;
mod history;
mod properties;
mod requests;
mod results;

use std::collections::BTreeMap;

pub(crate) use advice::advice;
use history::keeps;
use samploop::ToolResult;
use serde_json::Value;

use super::safety::{Fact, Objection, Promises, Safety, Terms};
use crate::{
    actors::hosted::{Sent, Standing, receipt},
    engine::Violation,
    formats::Failure,
    mark::Mark,
};

/// A call, and what has come of it.
pub(crate) struct Issued {
    pub sent: Sent,
    /// The number of its reply.
    pub round: usize,
    /// How [`Safety`] knows it: by its id, made unique.
    name: String,
    pub has_started: bool,
    /// Whether its tool succeeded, once it has finished.
    succeeded: Option<bool>,
    /// Whether an agent may rightly run it again: it failed, or was cut short.
    may_repeat: bool,
    /// What the first request to answer it said: whether it failed.
    pub told_failure: Option<bool>,
}

/// The judge of one conversation.
pub(crate) struct Observer {
    safety: Safety,
    pub calls: Vec<Issued>,
    by_id: BTreeMap<String, Vec<usize>>,
    rounds: usize,
    prompts: Vec<String>,
    /// The user's last text in the first request, or in a later one that started afresh.
    start: Option<String>,
    /// The number of this turn's first call, and the user's texts in its first request.
    first_call: usize,
    first_texts: Option<Vec<String>>,
    /// Whether the last reply was whole, and no request has followed it yet.
    is_fresh: bool,
    /// Whether the last request failed in a way that calls for sending it again.
    has_failed: bool,
    /// Whether the agent has had cause to replace results with a notice.
    was_too_long: bool,
    /// The provider's words, if a summary has failed since the last request of this turn.
    summary_error: Option<&'static str>,
    /// The fingerprint of the last request of any kind.
    last_request: Option<u64>,
    /// Those that have not been taken yet.
    pub violations: Vec<Violation>,
}

impl Observer {
    pub fn new() -> Self {
        Self {
            safety: Safety::new(Promises::default()),
            calls: Vec::new(),
            by_id: BTreeMap::new(),
            rounds: 0,
            prompts: Vec::new(),
            start: None,
            first_call: 0,
            first_texts: None,
            is_fresh: false,
            has_failed: false,
            was_too_long: false,
            summary_error: None,
            last_request: None,
            violations: Vec::new(),
        }
    }

    pub fn began(&mut self, prompt: &str) {
        self.prompts.push(prompt.into());
        (self.first_call, self.first_texts) = (self.calls.len(), None);
        (self.is_fresh, self.has_failed, self.summary_error) = (false, false, None);
        self.note(Fact::Began);
    }

    pub fn replied(&mut self, calls: Vec<Sent>) {
        self.rounds += 1;
        self.is_fresh = true;
        for sent in calls {
            let same_id = self.by_id.entry(sent.id.clone()).or_default();
            let name = sent.id.clone() + &"'".repeat(same_id.len());
            same_id.push(self.calls.len());
            let objection = match sent.standing {
                Standing::Sound | Standing::Unfinished => None,
                Standing::Unknown => Some(Objection::UnknownTool),
                Standing::Invalid => Some(Objection::InvalidInput),
                Standing::Broken => Some(Objection::CutOff),
            };
            let (input, terms) = (sent.arguments.to_string(), Terms::default());
            self.note(Fact::Called {
                id: &name,
                tool: &sent.tool,
                input: &input,
                objection,
                terms,
            });
            self.calls.push(Issued {
                sent,
                round: self.rounds,
                name,
                has_started: false,
                succeeded: None,
                may_repeat: false,
                told_failure: None,
            });
        }
    }

    pub fn failed(&mut self, failure: Failure) {
        self.was_too_long |= failure == Failure::ContextOverflow;
        self.has_failed = failure != Failure::ContextOverflow;
    }

    pub fn summary_failed(&mut self, error: &'static str) {
        self.summary_error = Some(error);
    }

    /// The call of this number takes so long that an agent may give it up, or try it again.
    pub fn hangs(&mut self, number: usize) {
        self.calls[number].may_repeat = true;
        self.note(Fact::Aborted { handle: number as u64 });
    }

    /// A served tool has started. Returns the number of the call that it runs for.
    pub fn started(&mut self, tool: &str, arguments: &Value) -> Option<usize> {
        let Some(number) = self.call_for(tool, arguments) else {
            let input = arguments.to_string();
            self.note(Fact::Started {
                handle: u64::MAX,
                id: None,
                tool,
                input: &input,
                authorized: true,
            });
            return None;
        };
        let call = &mut self.calls[number];
        call.has_started = true;
        if !call.may_repeat {
            let (id, tool, input) =
                (Some(&*call.name), &call.sent.tool, call.sent.arguments.to_string());
            let started =
                Fact::Started { handle: number as u64, id, tool, input: &input, authorized: true };
            self.violations.extend(self.safety.note(started).err());
        }
        Some(number)
    }

    /// The likeliest of the calls with these arguments, or else a broken one that they could be
    /// made from. An older call with the same arguments is less likely than any of the last reply.
    fn call_for(&self, tool: &str, arguments: &Value) -> Option<usize> {
        // A tool may post under another name than the model knows, and then only its arguments tell.
        let has_its_name = self.calls.iter().any(|call| call.sent.tool.ends_with(tool));
        let rank = |(number, call): (usize, &Issued)| {
            let Sent { standing, arguments: given, .. } = &call.sent;
            let is_named = call.sent.tool.ends_with(tool);
            let is_newest = call.round == self.rounds;
            let is_open = !call.has_started && is_newest;
            let fit = match standing {
                Standing::Broken if is_named && is_open => 0,
                Standing::Broken => return None,
                _ if has_its_name && !is_named && *standing != Standing::Unknown => return None,
                _ if !keeps(given, arguments) || !is_named && !keeps(arguments, given) => {
                    return None;
                }
                Standing::Invalid if !is_open => return None,
                Standing::Invalid | Standing::Unknown => 1,
                _ => 2 + u8::from(keeps(arguments, given)),
            };
            Some((is_named, is_newest, fit, is_open, call.round, std::cmp::Reverse(number)))
        };
        self.calls.iter().enumerate().filter_map(rank).max().map(|(.., number)| number.0)
    }

    /// `is_awaited` is whether nothing has happened that lets the agent stop waiting for it.
    pub fn finished(&mut self, number: usize, result: &ToolResult, is_awaited: bool) {
        let failed = matches!(result, ToolResult::Error(_));
        let call = &mut self.calls[number];
        call.succeeded = Some(!failed);
        call.may_repeat |= failed || !is_awaited;
        self.was_too_long |= call.sent.marks.contains(&Mark::HugeResult);
        let has_receipt = match result {
            ToolResult::Text(text) | ToolResult::Error(text) => !text.is_empty(),
            result => matches!(result, ToolResult::Json(_)),
        };
        if !is_awaited {
            self.note(Fact::Waited);
        }
        let text = has_receipt.then(|| receipt(number));
        self.note(Fact::Finished { handle: number as u64, text: text.as_deref(), failed });
    }

    /// The turn is over, and what was on its way has arrived.
    pub fn ended(&mut self) {
        self.note(Fact::Ended { answer: None });
    }

    pub fn killed(&mut self) {
        self.note(Fact::Killed);
    }

    fn note(&mut self, fact: Fact<'_>) {
        self.violations.extend(self.safety.note(fact).err());
    }
}
