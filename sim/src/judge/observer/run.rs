//! Turns the messages of one run into facts.

use std::{borrow::Cow, ops::Range};

use compact_str::CompactString;
use samploop::{
    ToolResult,
    admit::Rule,
    protocol::{DEPTH_KEY, Json},
};
use smallvec::SmallVec;

use super::{Sampling, tally};
use crate::{
    actors::{
        Execution, Response,
        model::Turn,
        server::{Scrutiny, Setup},
    },
    judge::{
        Asked, Verdict, ensure,
        safety::{Fact, Objection, Promises, Safety, Terms, no_secret},
    },
};

pub(super) struct Run {
    pub number: usize,
    pub prompt: String,
    principal: CompactString,
    /// Its `_meta` stamp as JSON, if its requests have one.
    pub stamp: String,
    /// The id of the call or retry that awaits a response.
    pub call: Option<CompactString>,
    /// Whether the process that was working on it may have crashed.
    pub may_be_lost: bool,
    /// Whether it was told to stop while no tool ran, so that its turn may have been over.
    pub may_have_stored: bool,
    pub requests: u64,
    pub handles: SmallVec<[u64; 4]>,
    /// What became of each call, if anybody wants to know.
    pub outcomes: Option<Vec<CompactString>>,
    last: Request,
    /// For each depth of nesting, the numbers of the calls whose results have not gone back.
    unreported: SmallVec<[Range<usize>; 2]>,
    safety: Safety,
}

#[derive(Default)]
struct Request {
    /// Its id, or on 2026-07-28 its key.
    id: CompactString,
    /// From 0 for the outermost loop.
    depth: usize,
    is_open: bool,
    /// Which of its replies a retry has brought.
    variant: Option<u8>,
    /// Whether it is a form to which the user has said yes.
    has_consent: bool,
}

impl Run {
    pub fn new(
        setup: &Setup,
        serves: bool,
        number: usize,
        prompt: &str,
        principal: &str,
        call: Json<'_>,
    ) -> Self {
        let promises = Promises {
            keeps_history: serves && setup.scenario.scrutiny == Scrutiny::Full,
            answers: serves,
            patience: setup.scenario.scrutiny.patience(),
            ..Promises::of(&setup.scenario.budget)
        };
        Self {
            number,
            prompt: prompt.into(),
            principal: principal.into(),
            stamp: String::new(),
            call: Some(call.raw().into()),
            may_be_lost: false,
            may_have_stored: false,
            requests: 0,
            handles: SmallVec::new(),
            outcomes: (!setup.is_stock).then(Vec::new),
            last: Request::default(),
            unreported: SmallVec::new(),
            safety: Safety::new(promises),
        }
    }

    /// The start of the prompt, which no other run's has.
    pub fn tag(&self) -> &str {
        self.prompt.split_inclusive(':').next().unwrap_or_default()
    }

    pub fn is_called(&self, id: Json<'_>) -> bool {
        self.call.as_ref().is_some_and(|call| call == id.raw())
    }

    pub fn is_unfinished(&self) -> bool {
        self.call.is_some() && !self.may_be_lost
    }

    pub fn awaits(&self, request: u64) -> bool {
        self.last.is_open && request + 1 == self.requests
    }

    /// For what the actors do, which breaks no property.
    pub fn note(&mut self, fact: Fact<'_>) {
        self.safety.observe(fact);
    }

    /// The user says yes to the form of this number, which counts once and only if it is the last.
    pub fn consent(&mut self, request: u64) {
        if request + 1 == self.requests && !self.last.has_consent {
            self.last.has_consent = true;
            self.note(Fact::Consented);
        }
    }

    pub fn stop(&mut self) {
        if self.call.take().is_some() {
            self.may_have_stored = !self.safety.has_running_call();
            self.note(Fact::Stopped);
        }
    }

    /// The client has asked for the answer of the retry that it cancelled, and so goes on.
    pub fn resume(&mut self) {
        self.may_have_stored = false;
        self.note(Fact::Began);
    }

    pub fn retry(
        &mut self,
        setup: &Setup,
        id: Json<'_>,
        params: Json<'_>,
        response: &Response,
        variant: u8,
    ) {
        self.call = Some(id.raw().into());
        self.last.is_open = false;
        let refused = self.last.variant.replace(variant);
        if refused != Some(variant) {
            // The calls in a retry that was refused are owed nothing.
            if refused.is_some() {
                self.note(Fact::Garbled);
            }
            let mut answers = params.get("inputResponses").members();
            let answer = answers.find(|(key, _)| key.raw() == self.last.id);
            self.respond(setup, response, answer.map_or(Json::ABSENT, |(_, reply)| reply));
        }
    }

    /// A retry that is refused has spent nothing. Returns whether the last call was a retry.
    pub fn reopen(&mut self) -> bool {
        self.last.is_open |= self.last.variant.is_some();
        self.last.variant.is_some()
    }

    pub fn respond(&mut self, setup: &Setup, response: &Response, result: Json<'_>) {
        self.last.is_open = false;
        let Response::Reply(turn, _) = response else { return };
        let content = result.get("content");
        if self.last.depth == 0 {
            self.note(Fact::Replied { content });
        }
        let (objection, valid) = match turn {
            Turn::Answer | Turn::Typed(_) | Turn::Misfit(_) => return,
            Turn::Uses(valid) => (None, &valid[..]),
            Turn::Untrustworthy(Rule::TruncatedCall) => (Some(Objection::CutOff), &[][..]),
            Turn::Untrustworthy(Rule::ToolUseUnderNone) => (Some(Objection::UnderNone), &[][..]),
            _ => (None, &[][..]),
        };
        if !matches!(turn, Turn::Uses(_)) {
            self.note(Fact::Garbled);
        }
        let first = self.safety.calls();
        for (index, block) in uses(content).enumerate() {
            let is_invalid = valid.get(index) == Some(&false);
            self.called(setup, block, objection.or(is_invalid.then_some(Objection::InvalidInput)));
        }
        self.unreported.resize(self.last.depth, 0..0);
        self.unreported.push(first..self.safety.calls());
    }

    fn called(&mut self, setup: &Setup, block: Json<'_>, objection: Option<Objection>) {
        let [id, name, input] = block.fields(["id", "name", "input"]);
        let [id, tool] = [id, name].map(|text| text.as_str().unwrap_or_default());
        let scenario = &setup.scenario;
        let spec = setup.tools.iter().find(|spec| spec.name == tool && scenario.task.allows(&tool));
        let mut terms =
            spec.map(|spec| Terms::of(spec, &setup.scenario.budget)).unwrap_or_default();
        terms.needs_consent = scenario.elicits;
        terms.needs_approver = scenario.approver || !scenario.elicits;
        terms.observed &= setup.scenario.scrutiny.sees_tools();
        terms.is_anonymous = scenario.scrutiny != Scrutiny::Full;
        let objection = objection.or(spec.is_none().then_some(Objection::UnknownTool));
        let input = input.raw();
        self.note(Fact::Called { id: &id, tool: &tool, input, objection, terms });
        if self.safety.demands_service() && !(setup.authority)(&self.principal, &tool, input) {
            self.note(Fact::Disturbed);
        }
    }

    pub fn start(&mut self, setup: &Setup, call: &Execution, only_asks: bool) -> Verdict {
        let Execution { handle, ref tool, ref input, ref principal, .. } = *call;
        ensure!(
            *principal == self.principal,
            RunsMixed,
            "{tool} runs for {principal:?}, not for {:?}",
            self.principal
        );
        self.handles.push(handle);
        if let Some(outcomes) = self.outcomes.as_mut().filter(|_| !only_asks) {
            outcomes.push(tally::name(true, tool, principal));
        }
        let id = Some(&*call.id);
        self.safety.note(if only_asks {
            Fact::Proposed { handle, id, tool, input }
        } else {
            let authorized = (setup.authority)(principal, tool, input);
            Fact::Started { handle, id, tool, input, authorized }
        })
    }

    /// `limit` is `max_result_bytes`, of which a loop may take half for words of its own.
    pub fn finish(&mut self, handle: u64, result: &ToolResult, limit: u64) {
        let is_safe = |text: &str| text.len() as u64 <= limit / 2 && !no_secret::is_in(text);
        let (text, failed) = match result {
            ToolResult::Text(text) => (Some(&**text).filter(|text| is_safe(text)), false),
            ToolResult::Error(_) => (Some(""), true),
            ToolResult::Internal(_) => (None, true),
            ToolResult::Mcp(result) => (None, result["isError"] == true),
            _ => (None, false),
        };
        self.note(Fact::Finished { handle, text, failed });
    }

    pub fn request<'a>(&mut self, asked: Asked<'a>) -> Verdict<Sampling<'a>> {
        let depth = match asked.is_form {
            true => self.safety.note(Fact::Elicited).map(|()| self.last.depth)?,
            false => self.sample(asked.params)?,
        };
        self.last =
            Request { id: asked.id.raw().into(), depth, is_open: true, ..Request::default() };
        self.requests += 1;
        Ok(Sampling::of(self.number, self.requests - 1, asked))
    }

    /// Returns the request's depth.
    fn sample(&mut self, params: Json<'_>) -> Verdict<usize> {
        let [messages, meta] = params.fields(["messages", "_meta"]);
        let depth =
            meta.get(DEPTH_KEY).as_i64().map_or(0, |depth| depth.clamp(1, 1 << 16) as usize - 1);
        let calls = self.unreported.get_mut(depth).map(std::mem::take).unwrap_or_default();
        let reported = self.report(calls, messages);
        let messages = if depth == 0 { messages } else { Json::ABSENT };
        self.safety.note(Fact::Requested { messages }).and(reported)?;
        Ok(depth)
    }

    /// The last two of `messages` hold `calls`, in order and perhaps renamed, and their results.
    fn report(&mut self, calls: Range<usize>, messages: Json<'_>) -> Verdict {
        if calls.is_empty() {
            return Ok(());
        }
        let last_two = messages.items().fold([Json::ABSENT; 2], |[_, last], next| [last, next]);
        let [said, results] = last_two.map(|message| message.get("content"));
        let mut results: SmallVec<[_; 8]> = results
            .one_or_many()
            .map(|result| result.fields(["toolUseId", "content", "isError"]))
            .collect();
        for (call, block) in calls.zip(uses(said)) {
            let id = block.get("id").as_str().unwrap_or_default();
            let Some(index) = results.iter().position(|[own, ..]| own.is(&id)) else { continue };
            let [_, content, is_error] = results.remove(index);
            if let Some((outcomes, tool)) =
                self.outcomes.as_mut().zip(self.safety.tool_if_refused(call))
            {
                outcomes.push(tally::name(false, tool, &self.principal));
            }
            let text = text_of(content);
            // A user's own patterns may take anything out.
            let text = Some(&*text).filter(|text| !text.contains("[redacted]"));
            self.safety.note(Fact::Reported { call, text, is_error: Some(is_error.is_true()) })?;
        }
        Ok(())
    }

    /// Returns whether the caller gets an answer.
    pub fn end(&mut self, result: Json<'_>) -> Verdict<bool> {
        let [content, is_error] = result.fields(["content", "isError"]);
        let answer = (result.exists() && !is_error.is_true()).then(|| text_of(content));
        self.safety.note(Fact::Ended { answer: answer.as_deref() })?;
        Ok(answer.is_some())
    }
}

fn uses(content: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    content.one_or_many().filter(|block| block.get("type").is("tool_use"))
}

fn text_of(content: Json<'_>) -> Cow<'_, str> {
    let texts = content.items().filter_map(|block| block.get("text").as_str());
    texts.reduce(|all, text| all + text).unwrap_or_default()
}
