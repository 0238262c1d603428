//! One call on one connection: what is sent, and what is made of what is heard.

use std::{collections::VecDeque, time::Instant};

use anyhow::ensure;
use compact_str::CompactString;
use samploop::{
    Mode,
    admit::{Level, Party, Rule},
    protocol::{Document, Envelope, Json, SAMPLING_METHOD},
};

use super::{
    Server,
    judge::Judge,
    pace::Role,
    player::{LATE_ID, Question},
    script::{Answer, Move, Opening, Script},
    served::Run,
    session::Session,
    toolbox::Toolbox,
};
use crate::{
    actors::{
        client::{STRAY_ANSWER, response, retyped},
        interruption::STRAY_ID,
    },
    engine::{Event, Lane, Step, Trial, Violation},
    judge::{Invariant, MAX_ROUNDS},
    mark::{Mark, Marks},
};

/// The most that a server may send in one call.
const MAX_CALL_BYTES: usize = 256 << 20;

pub(super) type Decide<'a> = dyn FnMut(Question<'_>) -> Step<Move> + 'a;

#[derive(Default)]
pub(super) struct Outcome {
    pub trial: Trial<Script>,
    pub was_sent_tools: bool,
    pub needs_restart: bool,
    /// Of the tools that we serve.
    pub runs: Vec<Run>,
    /// A tool that a step would have called without consent.
    pub forbidden: Option<String>,
}

pub(super) struct Call<'a, 's> {
    pub server: &'s Server,
    pub session: &'a mut Session,
    toolbox: &'a mut Toolbox<'s>,
    pub role: Role,
    pub judge: Judge<'a>,
    pub outcome: Outcome,
    pub state: State,
}

#[derive(Default)]
pub(super) struct State {
    /// Our call or retry, until it is answered.
    pub open: Option<CompactString>,
    /// Whether its response is kept from the judge, as the request was.
    pub is_aside: bool,
    /// Its response, unless HTTP refused it.
    pub response: Option<String>,
    /// The sampling requests that await an answer.
    pub asked: VecDeque<String>,
    /// Our ping, until it is answered.
    pub ping: Option<CompactString>,
    pub has_cancelled: bool,
    /// Whether the server may be waiting for something that it never got, or for its own timer.
    pub may_wait: bool,
    /// When the server last sent a notification.
    pub notified_at: Option<Instant>,
    bytes: usize,
}

impl<'a, 's> Call<'a, 's> {
    pub fn new(
        server: &'s Server,
        session: &'a mut Session,
        toolbox: &'a mut Toolbox<'s>,
        role: Role,
        judge: Judge<'a>,
    ) -> Self {
        let (outcome, state) = Default::default();
        Self { server, session, toolbox, role, judge, outcome, state }
    }

    pub fn play(mut self, opening: Opening, decide: &mut Decide<'_>) -> anyhow::Result<Outcome> {
        let senders = [Party::Client, Party::Server].into_iter();
        for (sender, text) in senders.zip(self.session.handshake.iter().flatten()) {
            self.judge.observe(sender, Document::parse(text)?.root());
        }
        if let Some(banner) = self.session.banner.clone() {
            self.junk(&banner);
        }
        self.judge.effects.leftovers = std::mem::take(&mut self.session.leftovers);
        let (id, text) = self.session.call(&opening);
        self.state.open = Some(id);
        self.send(text, opening.marks().collect());
        self.outcome.trial.script.opening = opening;
        if self.session.revision.is_stateless() {
            self.retry_to_the_end(decide)?;
        } else {
            self.answer_to_the_end(decide)?;
        }
        self.abandon();
        self.note_runs();
        self.session.leftovers = self.judge.effects.into_leftovers();
        Ok(Outcome { needs_restart: self.session.is_spent, ..self.outcome })
    }

    /// The next step, unless the loop has gone on for too long.
    pub fn step(
        &mut self,
        params: Json<'_>,
        has_state: bool,
        decide: &mut Decide<'_>,
    ) -> Option<Step<Move>> {
        let Outcome { trial, was_sent_tools, forbidden, .. } = &mut self.outcome;
        let (offered, revision) = (self.toolbox.offered(params), self.session.revision);
        let round = trial.script.answers.len();
        let question = Question { params, offered: &offered, revision, round, has_state };
        trial.sampling_requests += 1;
        *was_sent_tools |= question.has_tools();
        self.judge.note_request(params).into_iter().for_each(|fault| trial.blame(fault));
        // A bound of exactly that many may be followed by a last turn.
        if round >= MAX_ROUNDS + usize::from(question.mode() == Mode::None) {
            let message = format!("the server still asks after {MAX_ROUNDS} rounds");
            trial.blame(Invariant::UnboundedLoop.broken(message));
            self.session.is_spent |= !revision.is_stateless();
            return None;
        }
        let mut step = decide(question);
        if let Answer::Result(reply) = &step.action.answer
            && let Some(name) = self.toolbox.forbidden_in(reply)
        {
            *forbidden = Some(name);
            step = Answer::Result(STRAY_ANSWER.into()).into();
        }
        self.judge.note_step(question, &step);
        if let Some(served) = &self.session.served {
            served.begin_round(step.marks.contains(&Mark::ToolError));
        }
        trial.script.answers.push(step.clone());
        Some(step)
    }

    /// Judges what the tools that we serve have run since this was last called.
    fn note_runs(&mut self) {
        let Outcome { trial, runs, .. } = &mut self.outcome;
        for run in self.session.served.iter().flat_map(|served| served.take_runs()) {
            let result = run.text.as_deref().unwrap_or("it fails");
            let gist = format!("runs {} {}: {result}", run.name, run.arguments);
            trial.output(Event::note(Lane::Server, Lane::Tool, gist));
            self.judge.note_run(&run).into_iter().for_each(|fault| trial.blame(fault));
            runs.push(run);
        }
    }

    pub fn send(&mut self, text: String, marks: Marks) {
        if let Ok(document) = Document::parse(&text) {
            self.judge.observe(Party::Client, document.root());
        }
        self.send_aside(text, marks);
    }

    /// Sends something that the judge is not to go by.
    pub fn send_aside(&mut self, text: String, marks: Marks) {
        self.session.link.send(&text);
        self.outcome.trial.input(Event::message(Party::Client, text).marked(marks));
    }

    /// Stops waiting for the response to our call or retry.
    pub fn abandon(&mut self) {
        if let Some(id) = self.state.open.take() {
            self.session.abandon(id);
        }
    }

    /// Blames something that the server did, other than sending a message.
    pub fn blame(&mut self, gist: String, violation: Violation) {
        self.outcome.trial.output(Event::note(Lane::Server, Lane::Server, gist));
        self.outcome.trial.blame(violation);
    }

    fn junk(&mut self, text: &str) {
        let violation =
            Invariant::BadFraming.broken("the server writes a line that is not JSON-RPC");
        if !text.is_empty() && self.outcome.trial.find(&violation.code).is_none() {
            self.blame(format!("writes {text}"), violation);
        }
    }

    /// HTTP did not carry the request with this `id`, or else a message that is no request.
    pub fn refused(&mut self, id: Option<&str>, why: String) {
        let state = &mut self.state;
        if id.is_none() {
            state.may_wait |= !why.starts_with("HTTP 5");
        } else if id == state.open.as_deref() {
            state.open = None;
        } else {
            state.ping.take_if(|ping| id == Some(ping));
            return;
        }
        // The session has expired.
        self.session.is_spent |= why.starts_with("HTTP 404");
        self.outcome.trial.output(Event::note(Lane::Server, Lane::Client, why));
    }

    /// `is_unrelated` is whether it came on the HTTP stream that belongs to no call.
    pub fn receive(&mut self, text: &str, is_unrelated: bool) -> anyhow::Result<()> {
        self.note_runs();
        self.state.bytes += text.len();
        ensure!(
            self.state.bytes <= MAX_CALL_BYTES,
            "the server floods its output: over {} MiB came in one call",
            MAX_CALL_BYTES >> 20
        );
        let Ok(document) = Document::parse(text) else {
            self.junk(text);
            return Ok(());
        };
        let message = document.root();
        let Envelope { id, method, params, result, error, .. } = Envelope::read(message);
        if method.exists() && id.exists() {
            self.receive_request(message, is_unrelated)?;
        } else if method.exists() {
            self.state.notified_at = Some(Instant::now());
            self.judge_message(message, false);
            if method.is("notifications/cancelled") {
                let withdrawn = params.get("requestId").raw();
                self.state.asked.retain(|request| id_of(request) != withdrawn);
            }
        } else if !result.exists() && !error.exists() {
            self.judge_message(message, false);
        } else if self.answers_call(id, error) {
            if self.state.is_aside {
                self.outcome.trial.output(Event::message(Party::Server, text));
            } else if !self.judge_message(message, true) {
                return Ok(());
            }
            self.state.open = None;
            self.state.response = Some(text.into());
        } else if self.state.ping.as_deref().is_some_and(|ping| has_digits_of(ping, id)) {
            self.state.ping = None;
        } else if !self.is_irrelevant(id, error) {
            self.judge_message(message, false);
        }
        Ok(())
    }

    fn receive_request(&mut self, message: Json<'_>, is_unrelated: bool) -> anyhow::Result<()> {
        let [id, method] = message.fields(["id", "method"]);
        let is_sampling = method.as_str().is_some_and(|method| method.starts_with("sampling/"));
        let is_resumed = is_sampling && message.raw().contains(LATE_ID);
        if is_resumed && !self.state.has_cancelled {
            self.end_earlier_call(id);
            return Ok(());
        }
        let is_reused = !self.session.note_server_id(id);
        if !self.judge_message(message, is_sampling || is_reused) {
            return Ok(());
        }
        let trial = &mut self.outcome.trial;
        if is_reused {
            let why = "the server has already used this id in this session";
            trial.blame(Violation::new(Rule::DuplicateRequestId.code(), Level::Must, why));
        }
        if is_resumed {
            // That the tool ran first is the same failure.
            trial.violations.retain(|(it, _)| it.code != Invariant::AfterTheEnd.explain().code);
            let why = "this request goes on from a reply that came after the cancel";
            trial.blame(Violation::new(Rule::ResumedAfterCancel.code(), Level::Should, why));
        }
        if is_sampling && is_unrelated && self.state.open.is_some() {
            let why = "this request comes on the GET stream, so a client without one never gets it";
            trial.blame(Invariant::WrongStream.broken(why));
        }

        if method.is(SAMPLING_METHOD) {
            self.state.asked.push_back(message.raw().into());
            return Ok(());
        }
        let answer = match method.is("ping") {
            true => response(id.raw(), "result", "{}"),
            false => response(id.raw(), "error", r#"{"code":-32601,"message":"Method not found"}"#),
        };
        self.judge.observe(Party::Client, Document::parse(&answer)?.root());
        self.session.link.send(&answer);
        Ok(())
    }

    /// Puts it on record if it `is_shown` or at fault. Returns false if it is no message at all.
    fn judge_message(&mut self, message: Json<'_>, is_shown: bool) -> bool {
        let Some(faults) = self.judge.observe(Party::Server, message) else {
            self.junk(message.raw());
            return false;
        };
        let trial = &mut self.outcome.trial;
        if is_shown || faults.iter().any(|fault| trial.find(&fault.code).is_none()) {
            trial.output(Event::message(Party::Server, message.raw()));
            faults.into_iter().for_each(|fault| trial.blame(fault));
        }
        true
    }

    /// A response under the other type of id is the judge's to report, and is no hang besides.
    fn answers_call(&self, id: Json<'_>, error: Json<'_>) -> bool {
        let Some(open) = &self.state.open else { return false };
        let is_nameless = error.exists() && ["", "null"].contains(&id.raw());
        id.raw() == open
            || retyped(open).as_deref() == Some(id.raw())
            || is_nameless && self.session.revision.is_stateless()
    }

    /// Whether a response belongs to an earlier call, or objects to a stray message of ours.
    fn is_irrelevant(&self, id: Json<'_>, error: Json<'_>) -> bool {
        self.session.abandoned.iter().any(|own| has_digits_of(own, id))
            || error.exists() && (id.raw() == STRAY_ID || self.session.is_server_id(id))
    }
}

/// The `id` of a message, as JSON.
pub(super) fn id_of(message: &str) -> CompactString {
    let document = Document::parse(message);
    document.map(|document| document.root().get("id").raw().into()).unwrap_or_default()
}

fn has_digits_of(own: &str, id: Json<'_>) -> bool {
    id.exists() && own.trim_matches('"') == id.raw().trim_matches('"')
}

/// Takes `fault` out of `marks`, for the message that delivers it.
pub(super) fn take_mark(marks: &mut Marks, fault: Mark) -> Marks {
    marks.retain(|mark| *mark != fault);
    smallvec::smallvec![fault]
}
