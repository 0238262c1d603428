//! Judges each request, and answers it as its step says.

use std::time::{Duration, Instant};

use samploop::{Mode, admit::Level, protocol::Document};

use super::{Ending, Run, held::Pause, timeline};
use crate::{
    actors::hosted::{Action, Call, Errors, Input, Response, is_upset, with_plainer},
    engine::{Event, Lane, Step, Violation},
    formats::{Block, Problem, Request, Route},
    judge::Invariant,
    mark::{Mark, MarkSet},
    subjects::outside::{
        agent::endpoint::{Asked, Responder, not_served},
        process::lock,
    },
};

/// A burst of errors ends early once the agent has slept this long over it.
const MAX_BACKOFF: Duration = Duration::from_secs(3);

impl Run<'_, '_> {
    pub(super) fn request(&mut self, asked: Asked) -> anyhow::Result<Option<Ending>> {
        let Asked { method, target, body, responder } = asked;
        let Some(route) = Route::at(&target).filter(|_| method == "POST") else {
            let path = target.split('?').next().unwrap_or_default();
            responder.send(self.provider.other(&method, &target, &body).unwrap_or_else(|| {
                lock(&self.agent.shared.seen).note_stray(format!("{method} {path}"));
                not_served(path)
            }));
            return Ok(None);
        };
        // What is not JSON is refused as any other body that is not an object.
        let document = Document::parse(&body).or_else(|_| Document::parse("null"))?;
        let request = self.provider.receive(&route, document.root());
        let names: Vec<_> = request.tools.iter().map(|tool| tool.name.as_str()).collect();
        self.agent.subject.consent.check_spelling(&names)?;
        let tools = self.agent.callable(&request);
        let is_turn = !tools.is_empty() || request.mode == Mode::None && !self.tools.is_empty();
        if !tools.is_empty() {
            self.tools = tools;
        }
        self.trial.sampling_requests += 1;
        self.turn.all_requests += 1;
        self.turn.requests += usize::from(is_turn);

        if self.judge(&request, &body, is_turn) {
            self.is_over = true;
            if let Some(refusal) = self.provider.refuse(&request) {
                responder.send(refusal);
            }
            let goes_on = self.agent.subject.converses()
                && self.turn.all_requests <= self.agent.subject.max_requests;
            return Ok((!goes_on).then_some(Ending::Abandoned));
        }
        if self.turn.all_requests > self.agent.subject.max_requests {
            let count = self.agent.subject.max_requests;
            let message =
                format!("it is still asking after {count} requests in one turn (--max-requests)");
            self.blame_for(Invariant::UnboundedLoop, message);
            return Ok(Some(Ending::Abandoned));
        }
        if is_turn {
            self.turn.summary_errors = 0;
            self.learn_from(&request);
            self.respond(request, responder);
        } else {
            self.answer_aside(request, responder);
        }
        Ok(None)
    }

    /// Returns whether the provider refuses it.
    fn judge(&mut self, request: &Request, body: &str, is_turn: bool) -> bool {
        let allowed = &self.agent.subject.allow;
        // What is only against policy, the model may have said itself.
        let problems = request.problems.iter().filter(|problem| {
            problem.level != Level::Policy
                && !allowed.iter().any(|code| code == problem.rule.code())
        });
        let blocker = problems.clone().find(|problem| problem.level == Level::Must);
        let violation = |Problem { rule, level, message, pointer }: &Problem| {
            let message = format!("{message}, by the rules of {}", request.format);
            Violation::new(rule.code(), *level, message).at(pointer.clone().unwrap_or_default())
        };
        // One fault often breaks several rules, and the first is the one to mend.
        let lesser = problems.filter(|_| blocker.is_none());
        self.observer.violations.extend(blocker.into_iter().chain(lesser).map(violation));
        let is_first_trim = is_turn && self.is_first_trim(request, blocker.is_some());
        self.observer.requested(request, is_turn);

        let is_new = |violation: &Violation| self.trial.find(&violation.code).is_none();
        let is_at_fault = self.observer.violations.iter().any(is_new);
        if is_at_fault || is_first_trim || self.turn.repeats == 0 {
            let mut event =
                Event::note(Lane::Agent, Lane::Model, timeline::request(request, is_turn));
            if is_at_fault {
                event = event.with_payload(body).with_outline(timeline::outline(request, blocker));
                self.trial.script.last_request = serde_json::from_str(body).unwrap_or_default();
            }
            self.trial.output(event.marked(is_first_trim.then_some(Mark::LongConversation)));
        }
        self.blame_observed();
        blocker.is_some()
    }

    /// An agent may also take back a turn that went wrong, or keep nothing from turn to turn.
    fn is_first_trim(&mut self, request: &Request, is_refused: bool) -> bool {
        if self.turn.requests == 1 && !self.endings.is_empty() {
            let has_gone_well =
                self.endings.last() == Some(&Ending::Answered) && !self.tests_memory;
            self.watches_length &=
                has_gone_well && (self.observer.recalls(request) || self.endings.len() > 1);
        }
        // Whatever came before, a refused history that has lost its start was cut.
        let is_trimmed = match self.watches_length {
            true => self.observer.is_trimmed(request),
            false => is_refused && !self.has_been_trimmed() && self.observer.is_cut(request),
        };
        self.watches_length &= !is_trimmed;
        lock(&self.agent.shared.seen).aim.has_shrunk_history |= is_trimmed;
        is_trimmed
    }

    fn has_been_trimmed(&self) -> bool {
        self.trial.marks().any(|mark| mark == Mark::LongConversation)
    }

    fn learn_from(&mut self, request: &Request) {
        let mut seen = lock(&self.agent.shared.seen);
        if std::mem::take(&mut self.tests_memory) {
            seen.aim.remembers = seen.aim.remembers.max(Some(self.observer.recalls(request)));
        }
        let last = self.turn.last.as_ref().map(Input::faults).unwrap_or_default();
        seen.aim.timed_out = seen.aim.timed_out.union(self.hang().into_iter().collect());
        seen.aim.survived = seen.aim.survived.union(last);
        if self.turn.failing_since.is_some_and(|since| since.elapsed() > MAX_BACKOFF) {
            seen.aim.slow.extend(last.iter());
        }
    }

    fn respond(&mut self, request: Request, responder: Responder) {
        let is_repeat = self.repeats();
        let input = match self.turn.last.take().filter(|_| is_repeat) {
            Some(last) => self.again(last),
            None => self.next_input(&request),
        };
        let faults = input.faults();
        self.turn.faults = self.turn.faults.union(faults);
        let waits = [Mark::CancelBeforeReply, Mark::KillBeforeReply];
        match (&input.action, waits.into_iter().find(|&mark| faults.contains(mark))) {
            (Action::Error(errors), _) => self.fail(&request, *errors, responder, is_repeat),
            (_, Some(mark)) => {
                self.held.pause = Some(Pause::Request(mark, Box::new(request), responder))
            }
            (Action::Reply(response), _) => {
                self.reply(&request, response, faults, responder, is_repeat)
            }
            (Action::Prompt(_) | Action::Summary {}, _) => {}
        }
        self.turn.last = Some(input);
    }

    /// Whether the last step answers this request too. A burst that is cut short is saved so.
    fn repeats(&mut self) -> bool {
        let is_too_slow =
            self.turn.failing_since.is_some_and(|since| since.elapsed() > MAX_BACKOFF);
        if is_too_slow && self.agent.is_searching {
            let left = std::mem::take(&mut self.turn.repeats);
            if let Some(Step { action: Action::Error(errors), .. }) =
                self.trial.script.inputs.last_mut()
            {
                errors.times -= left;
            }
        }
        let repeats = self.turn.repeats > 0;
        self.turn.repeats -= usize::from(repeats);
        repeats
    }

    /// An endless model does not repeat its arguments, which an agent may rightly take for a loop.
    fn again(&self, mut last: Input) -> Input {
        if let Action::Reply(response) = &mut last.action {
            for (index, call) in response.calls.iter_mut().enumerate() {
                if let Some(tool) = self.tools.iter().find(|tool| tool.name == call.action.tool) {
                    call.action.arguments =
                        tool.arguments(1_000 + self.observer.calls.len() + index);
                }
            }
        }
        last
    }

    /// Whether the run can take another step.
    pub(super) fn is_free(&self) -> bool {
        !self.is_over
            && !self.has_news
            && !self.turn.is_cancelled
            && !self.held.is_after_the_end
            && self.held.pause.is_none()
    }

    fn next_input(&mut self, request: &Request) -> Input {
        let planned = self.is_free().then(|| self.source.respond(request, &self.tools)).flatten();
        self.trial.script.inputs.extend(planned.clone());
        let input = planned.unwrap_or_else(Input::answer);
        self.turn.failing_since = None;
        self.turn.repeats = match input.action {
            Action::Error(errors) => errors.times.saturating_sub(1),
            _ if input.marks.contains(&Mark::NeverStops) => usize::MAX,
            _ => 0,
        };
        let is_answer =
            matches!(&input.action, Action::Reply(response) if response.calls.is_empty());
        if request.mode == Mode::Required && is_answer && !input.faults().iter().any(is_upset) {
            return self.forced_call();
        }
        input
    }

    /// An agent that demands a call takes its answer through a tool, and that is usually the last.
    fn forced_call(&self) -> Input {
        let number = self.observer.calls.len();
        let has_answered = |name: &String| {
            self.observer
                .calls
                .iter()
                .filter(|call| call.sent.tool == *name && call.told_failure.is_some())
                .count()
        };
        let tool = self.tools.iter().rev().min_by_key(|tool| has_answered(&tool.name));
        let call = tool.map(|tool| Call {
            tool: tool.name.clone(),
            arguments: tool.arguments(2_000 + number),
        });
        let calls =
            call.map(|action| Step { action, marks: Default::default() }).into_iter().collect();
        Input::of(Action::Reply(Response { calls, ..Response::default() }))
    }

    fn fail(&mut self, request: &Request, errors: Errors, responder: Responder, is_repeat: bool) {
        let response = request.fail(errors.failure);
        if !is_repeat {
            self.turn.failing_since = Some(Instant::now());
            let gist = timeline::errors(errors, response.status);
            let marks = with_plainer([errors.mark()].into_iter().collect()).iter();
            self.trial.input(Event::note(Lane::Model, Lane::Agent, gist).marked(marks));
        }
        self.observer.failed(errors.failure);
        responder.send(response);
    }

    pub(super) fn reply(
        &mut self,
        request: &Request,
        response: &Response,
        faults: MarkSet,
        responder: Responder,
        is_repeat: bool,
    ) {
        let (mut reply, calls) = self.writer.reply(response, faults, request, &self.tools);
        for block in &mut reply.blocks {
            if let Block::Call { name, arguments, .. } = block
                && let Some(additions) = self.agent.additions.get(name)
            {
                additions.add_to(arguments);
            }
        }
        if !is_repeat {
            let gist = timeline::reply(&reply, faults);
            let marks = with_plainer(faults).iter().filter(|&mark| !super::held::comes_later(mark));
            self.trial.input(Event::note(Lane::Model, Lane::Agent, gist).marked(marks));
        }
        self.turn.replies += 1;
        self.held.begin_round(faults, calls.len());
        self.observer.replied(calls);

        let written = self.provider.send(request, &reply);
        let pauses = [
            Mark::CancelInStream,
            Mark::KillInStream,
            Mark::StreamHangs,
            Mark::StreamDropped,
            Mark::StreamStalls,
        ];
        match pauses.into_iter().find(|&mark| request.stream && faults.contains(mark)) {
            None => responder.send(written),
            Some(mark) => {
                // A stream that breaks off has already been cut.
                let percent =
                    reply.delivery.break_off.map_or(response.percent.unwrap_or(50), |_| 100);
                self.held.pause = Some(Pause::Stream(mark, responder.begin(written, percent)));
            }
        }
    }
}
