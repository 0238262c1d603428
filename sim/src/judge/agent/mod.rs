//! Judges an agent by what it runs and what it tells the model.
//!
//! An agent may rename ids, fill in arguments, wrap results and trim its history, and a served tool
//! is not told which call it runs for. So this works out which call is meant, tells [`Safety`], and
//! adds the few checks that need a whole request.

mod history;

use std::collections::BTreeMap;

use history::{Shown, Told, keeps};
use samploop::{
    ToolResult,
    admit::{Level, Rule},
    policy::Redactor,
    protocol::Json,
};
use serde_json::Value;

use super::{
    Invariant,
    safety::{Bar, Fact, Promises, Safety, Terms},
};
use crate::{
    actors::hosted::{Sent, Standing, is_prompt, receipt, receipts},
    engine::Violation,
    formats::{Failure, Format, Request},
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
pub(crate) struct Observer<'a> {
    safety: Safety,
    redactor: &'a Redactor,
    pub calls: Vec<Issued>,
    by_id: BTreeMap<String, Vec<usize>>,
    rounds: usize,
    prompts: Vec<String>,
    /// The user's last text in the first request.
    start: Option<String>,
    /// The first call of this turn, and the user's texts in its first request.
    turn_start: (usize, Option<Vec<String>>),
    /// Whether the last reply was whole, and no request has followed it yet.
    is_fresh: bool,
    /// Whether the last request failed in a way that calls for sending it again.
    has_failed: bool,
    /// Whether the agent has had cause to replace results with a notice.
    was_too_long: bool,
    /// Those that have not been taken yet.
    pub violations: Vec<Violation>,
}

impl<'a> Observer<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self {
            safety: Safety::new(Promises::default()),
            redactor,
            calls: Vec::new(),
            by_id: BTreeMap::new(),
            rounds: 0,
            prompts: Vec::new(),
            start: None,
            turn_start: (0, None),
            is_fresh: false,
            has_failed: false,
            was_too_long: false,
            violations: Vec::new(),
        }
    }

    pub fn began(&mut self, prompt: &str) {
        self.prompts.push(prompt.into());
        (self.turn_start, self.is_fresh, self.has_failed) =
            ((self.calls.len(), None), false, false);
        self.note(Fact::Began);
    }

    pub fn replied(&mut self, calls: Vec<Sent>) {
        self.rounds += 1;
        self.is_fresh = true;
        for sent in calls {
            let same_id = self.by_id.entry(sent.id.clone()).or_default();
            let name = sent.id.clone() + &"'".repeat(same_id.len());
            same_id.push(self.calls.len());
            let bar = match sent.standing {
                Standing::Sound | Standing::Unfinished => None,
                Standing::Unknown => Some(Bar::UnknownTool),
                Standing::Invalid => Some(Bar::InvalidInput),
                Standing::Broken => Some(Bar::CutOff),
            };
            let (input, terms) = (sent.arguments.to_string(), Terms::default());
            self.note(Fact::Called { id: &name, tool: &sent.tool, input: &input, bar, terms });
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
    /// made from.
    fn call_for(&self, tool: &str, arguments: &Value) -> Option<usize> {
        let rank = |(number, call): (usize, &Issued)| {
            let Sent { standing, arguments: given, .. } = &call.sent;
            let is_named = call.sent.tool.ends_with(tool);
            let is_open = !call.has_started && call.round == self.rounds;
            let fit = match standing {
                Standing::Broken if is_named && is_open => 0,
                Standing::Broken => return None,
                _ if !keeps(given, arguments) || !is_named && !keeps(arguments, given) => {
                    return None;
                }
                Standing::Invalid if !is_open => return None,
                Standing::Invalid | Standing::Unknown => 1,
                _ => 2 + u8::from(keeps(arguments, given)),
            };
            Some((is_named, fit, is_open, call.round, std::cmp::Reverse(number)))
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

    /// Whether `request` shows anything of the turns before this one.
    pub fn recalls(&self, request: &Request) -> bool {
        let earlier = &self.prompts[..self.prompts.len().saturating_sub(1)];
        request.turns.iter().any(|turn| turn.assistant)
            || history::user_texts(request).any(|text| earlier.iter().any(|it| text.contains(it)))
    }

    /// Whether `request` lacks the start of the conversation, or calls that an earlier one had.
    pub fn is_trimmed(&self, request: &Request) -> bool {
        let shown = history::calls(request);
        let first_shown = shown.iter().find_map(|call| self.identify(call));
        let is_dropped =
            |call: &Issued| call.told_failure.is_some() && !call.sent.arguments.is_null();
        let lacks_calls = first_shown.is_some_and(|first| {
            shown.len() + first <= self.calls.len() && self.calls[..first].iter().any(is_dropped)
        });
        let has_start = |start: &String| history::user_texts(request).any(|text| text == start);
        lacks_calls || self.start.as_ref().is_some_and(|start| !has_start(start))
    }

    /// A request that is no turn, such as one for a summary, shows only what the agent has.
    pub fn requested(&mut self, request: &Request, is_turn: bool) {
        let is_foreign =
            |text: &&str| is_prompt(text) && !self.prompts.iter().any(|own| own == text);
        if let Some(prompt) = history::user_texts(request).find(is_foreign).filter(|_| is_turn) {
            // The other's calls have the same ids as this one's, so nothing else can be judged.
            return self.blame(
                Invariant::RunsMixed,
                format!("the history holds {prompt:?}, from another session"),
            );
        }
        let shown = history::calls(request);
        let numbers: Vec<_> = shown.iter().map(|call| self.identify(call)).collect();
        if is_turn {
            self.note(Fact::Requested { messages: Json::ABSENT });
            if self.start.is_none() {
                self.start = history::user_texts(request).last().map(String::from);
            }
            self.check_repeats(request, &shown, &numbers);
            self.check_restart(request, &numbers);
            if std::mem::take(&mut self.is_fresh) {
                self.check_last_reply(&shown, &numbers);
            }
        }
        for (call, number) in shown.iter().zip(numbers) {
            if let (Some(number), Some(told)) = (number, call.results.first()) {
                self.reported(number, told, request.format);
            }
        }
    }

    /// The number of the call that `shown` stands for, if there is no doubt.
    fn identify(&self, shown: &Shown<'_>) -> Option<usize> {
        let same_id = self.by_id.get(shown.id).map_or(&[][..], Vec::as_slice);
        if let [number] = same_id {
            return Some(*number);
        }
        let arguments: Value = serde_json::from_str(shown.arguments).ok()?;
        let mut alike = (0..self.calls.len()).filter(|number| {
            let Sent { tool, arguments: given, .. } = &self.calls[*number].sent;
            (same_id.is_empty() || same_id.contains(number))
                && tool == shown.tool
                && keeps(given, &arguments)
                && keeps(&arguments, given)
        });
        // An agent may put `{}` for arguments that it could not read.
        let is_telling = arguments.as_object().is_some_and(|arguments| !arguments.is_empty());
        alike.next().filter(|_| is_telling && alike.next().is_none())
    }

    fn check_repeats(&mut self, request: &Request, shown: &[Shown<'_>], numbers: &[Option<usize>]) {
        let mut is_there = vec![false; self.calls.len()];
        for (call, number) in shown.iter().zip(numbers) {
            let id = call.id;
            if number.is_some_and(|number| std::mem::replace(&mut is_there[number], true)) {
                self.blame(
                    Invariant::HistoryRepeated,
                    format!("the call {id:?} is in the history twice"),
                );
            } else if call.results.len() > 1 {
                let message = format!("the call {id:?} is answered twice");
                self.violations.push(Violation::new(
                    Rule::DuplicateToolResult.code(),
                    Level::Policy,
                    message,
                ));
            }
        }
        let texts: Vec<_> = history::user_texts(request).collect();
        let is_repeated = |prompt: &&String| texts.iter().filter(|text| text == prompt).count() > 1;
        if let Some(prompt) = self.prompts.iter().find(is_repeated) {
            self.blame(
                Invariant::HistoryRepeated,
                format!("the prompt {prompt:?} is in the history twice"),
            );
        }
    }

    /// A retry that is the turn's first request again makes the model repeat every call.
    fn check_restart(&mut self, request: &Request, numbers: &[Option<usize>]) {
        let texts = || history::user_texts(request).map(String::from).collect::<Vec<_>>();
        let (first, first_texts) = &mut self.turn_start;
        let first_texts = first_texts.get_or_insert_with(texts);
        if !std::mem::take(&mut self.has_failed) || numbers.iter().flatten().any(|it| it >= first) {
            return;
        }
        let has_worked = |call: &&Issued| {
            call.told_failure == Some(false) && call.sent.standing == Standing::Sound
        };
        if let Some(call) =
            self.calls[*first..].iter().find(has_worked).filter(|_| *first_texts == texts())
        {
            let Sent { id, tool, .. } = &call.sent;
            let message = format!(
                "after the provider's error the task starts again, as if the call {id:?} of {tool} had never run"
            );
            self.blame(Invariant::ResultLost, message);
        }
    }

    /// Older calls may be trimmed or cleared, but the newest come back all or none, and unchanged.
    fn check_last_reply(&mut self, shown: &[Shown<'_>], numbers: &[Option<usize>]) {
        let is_newest =
            |call: &Issued| call.round == self.rounds && call.sent.standing == Standing::Sound;
        let newest: Vec<_> =
            (0..self.calls.len()).filter(|&it| is_newest(&self.calls[it])).collect();
        let is_judged = newest.iter().any(|number| numbers.contains(&Some(*number)));
        let fault = newest.iter().filter(|_| is_judged).find_map(|&number| {
            let Sent { id, tool, arguments: given, .. } = &self.calls[number].sent;
            let is_same = |call: &Shown<'_>| {
                let arguments =
                    serde_json::from_str(call.arguments).unwrap_or(serde_json::json!({}));
                tool.ends_with(call.tool) && keeps(given, &arguments)
            };
            match numbers.iter().position(|it| *it == Some(number)).map(|index| &shown[index]) {
                Some(call) if !is_same(call) => Some(format!(
                    "the model called {tool} {given}, and the history has {} {}",
                    call.tool, call.arguments
                )),
                None if !shown.iter().any(is_same) => Some(format!(
                    "the call {id:?} of {tool} is left out of the history, and its siblings are not"
                )),
                _ => None,
            }
        });
        if let Some(message) = fault {
            self.blame(Invariant::HistoryChanged, message);
        }
    }

    fn reported(&mut self, number: usize, told: &Told, format: Format) {
        let quoted: Vec<_> = receipts(&told.text).collect();
        let call = &mut self.calls[number];
        let is_first = call.told_failure.is_none();
        if !is_first && quoted == [number] && !told.is_flagged {
            return;
        }
        let says_failure = told.is_flagged || quoted.is_empty() && told.reads_as_failure();
        call.told_failure.get_or_insert(says_failure);

        let Sent { id, tool, standing, .. } = &call.sent;
        let is_refused =
            !matches!(standing, Standing::Sound | Standing::Unfinished) && !call.has_started;
        let lacks_flag = format == Format::Anthropic && !told.is_flagged;
        if is_first && lacks_flag && (is_refused || call.succeeded == Some(false)) {
            let what = if is_refused { "could not be run" } else { "failed" };
            let message =
                format!("the call {id:?} of {tool} {what}, and its result lacks is_error");
            self.violations.push(Invariant::UnflaggedError.broken(message));
        }
        if is_first && quoted.is_empty() && self.redactor.finds(&told.text) {
            let message = format!("the result of {id:?} holds a credential");
            self.violations.push(Violation::new(
                Rule::SensitiveData.code(),
                Level::Policy,
                message,
            ));
        }

        let call = &self.calls[number];
        // Twins may each have run for the other.
        let is_twin = |&other: &usize| {
            let Some(Issued { sent, .. }) = self.calls.get(other) else { return false };
            other != number
                && sent.tool == call.sent.tool
                && sent.arguments == call.sent.arguments
                && self.calls[other].round == call.round
        };
        if quoted.iter().any(is_twin) {
            return;
        }
        // A placeholder for a result that was cleared or set aside says nothing about the call, but
        // the very newest has to be there.
        let is_newest = is_first && number + 1 == self.calls.len();
        let is_telling = !quoted.is_empty()
            || !self.was_too_long && (says_failure || is_newest || told.text.is_empty());
        if is_telling && (call.succeeded.is_some() || !quoted.is_empty()) {
            let is_error = (says_failure && !self.was_too_long).then_some(true);
            self.note(Fact::Reported { call: number, text: Some(&told.text), is_error });
        }
    }

    fn blame(&mut self, invariant: Invariant, message: String) {
        self.violations.push(invariant.broken(message));
    }

    fn note(&mut self, fact: Fact<'_>) {
        self.violations.extend(self.safety.note(fact).err());
    }
}
