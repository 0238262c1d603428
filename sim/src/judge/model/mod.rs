//! The judge that knows what only a simulation can: what ran, how often, with what, and when.
//!
//! Its expectations come from the steps that the actors took, never from the loop's counters or from
//! `admit`. Of samploop's own loop it demands exact behaviour, a cause for every refusal included.
//! Of any other subject it demands safety, an end to every run, and an answer when nothing failed.

mod calls;
mod history;
mod record;
mod request;
mod retry;
mod run;
mod trail;

use std::{rc::Rc, sync::LazyLock};

use compact_str::CompactString;
use memchr::memmem::{self, Finder};
use run::Run;
use samploop::{
    Ending,
    machine::Millis,
    protocol::{Envelope, Json, RUN_KEY, RunId, SAMPLING_METHOD},
};

use crate::{
    actors::{Act, Execution, Input, Output, Step, server::Setup, tools::SECRET_MARK},
    engine::Violation,
    judge::{Invariant, Verdict, ensure, same_json},
    mark::{Mark, Marks},
};

pub(crate) struct Oracle {
    runs: Vec<Run>,
    shared: Shared,
    /// The run that the current step is for.
    current: Option<usize>,
    /// A response that is due within this step, by the id of its request.
    expected: Option<(CompactString, retry::Expected)>,
}

/// What every run's checks need.
struct Shared {
    setup: Rc<Setup>,
    /// Whether the subject is samploop's loop.
    exact: bool,
    now: Millis,
    faulted: bool,
    reached: Marks,
    /// A wrong audit event is reported only if nothing worse follows from its cause.
    wrong_trail: Option<Violation>,
}

/// A sampling request, as the client needs it.
pub(crate) struct Heard<'a> {
    pub run: usize,
    /// Its number within the run.
    pub request: u64,
    pub params: Json<'a>,
    /// The request's id, or on 2026-07-28 its key.
    pub id: Json<'a>,
    pub state: Json<'a>,
}

impl Oracle {
    pub fn new(setup: Rc<Setup>, exact: bool) -> Self {
        let shared = Shared {
            setup,
            exact,
            now: 0,
            faulted: false,
            reached: Marks::new(),
            wrong_trail: None,
        };
        Self { runs: Vec::new(), shared, current: None, expected: None }
    }

    /// The loop's decisions and endings since the last call.
    pub fn reached(&mut self) -> impl Iterator<Item = Mark> {
        self.shared.reached.drain(..)
    }

    pub fn note_fault(&mut self) {
        self.shared.faulted = true;
    }

    pub fn run_of(&self, execution: &Execution) -> Option<usize> {
        self.runs.iter().find(|run| run.prompt == *execution.prompt).map(|run| run.number)
    }

    /// Whether what `step` answers has been asked, as it may not have been if the loop has changed.
    pub fn can_follow(&self, step: &Step) -> bool {
        match (&step.action.act, &step.action.input) {
            (Some(Act::Respond { run, request, .. } | Act::Retry { run, request, .. }), _) => {
                self.runs.iter().any(|known| known.number == *run && known.used.requests > *request)
            }
            (_, Input::ToolDone { handle, .. } | Input::Approval { handle, .. }) => {
                self.runs.iter().any(|run| run.handles.contains(handle))
            }
            _ => true,
        }
    }

    /// Notes what is about to reach the subject. `message` is its JSON, if it has any.
    pub fn input(&mut self, step: &Step, message: Json<'_>) {
        let shared = &mut self.shared;
        shared.now = step.action.at;
        // Time only runs out on something that has been held back.
        shared.faulted |= !step.marks.is_empty() || matches!(step.action.input, Input::Tick);
        self.runs.iter_mut().for_each(|run| run.pass_time(shared));
        let Envelope { id, params, result, .. } = Envelope::read(message);
        let find = |runs: &[Run], number| runs.iter().position(|run| run.number == number);
        self.current = None;
        match (&step.action.act, &step.action.input) {
            (&Some(Act::Call { run, peer }), Input::Wire { principal, replica, .. }) => {
                if self.runs.iter().any(Run::is_live) {
                    shared.reached.push(Mark::RanBesideAnother);
                }
                let prompt = params.get("arguments").get("prompt").as_str().unwrap_or_default();
                let mut run = Run::new(shared, run, &prompt, principal, peer, id.raw(), *replica);
                self.expected =
                    run.refused_at_once(shared).map(|expected| (id.raw().into(), expected));
                self.current = Some(self.runs.len());
                self.runs.push(run);
            }
            (Some(Act::Respond { run, request, response }), _) => {
                if let Some(index) = find(&self.runs, *run) {
                    self.runs[index].respond(shared, *request, response, result);
                }
            }
            (Some(act @ Act::Retry { run, .. }), Input::Wire { replica, .. }) => {
                let expected = find(&self.runs, *run)
                    .and_then(|index| self.runs[index].retry(shared, act, id, params, *replica));
                self.expected = expected.map(|expected| (id.raw().into(), expected));
            }
            (Some(Act::Cancel), _) => {
                let called = |run: &&mut Run| {
                    run.call.as_ref().is_some_and(|call| call == params.get("requestId").raw())
                };
                self.runs
                    .iter_mut()
                    .filter(called)
                    .for_each(|run| run.withdraw(shared, Ending::Cancelled));
            }
            (Some(Act::Ping), _) => self.expected = Some((id.raw().into(), retry::Expected::Pong)),
            (_, Input::ToolDone { handle, result }) => {
                self.runs.iter_mut().for_each(|run| run.tool_done(shared, *handle, result))
            }
            (_, Input::Approval { handle, granted }) => {
                self.runs.iter_mut().for_each(|run| run.approval(*handle, *granted))
            }
            (_, Input::Disconnect) => self
                .runs
                .iter_mut()
                .filter(|run| run.call.is_some())
                .for_each(|run| run.withdraw(shared, Ending::Disconnected)),
            (_, Input::Crash(replica)) => {
                self.runs.iter_mut().for_each(|run| run.crash(shared, *replica))
            }
            _ => {}
        }
    }

    /// Judges one thing that the subject did. `message` is its JSON, if it went on the wire.
    pub fn output<'a>(&mut self, output: &Output, message: Json<'a>) -> Verdict<Option<Heard<'a>>> {
        match output {
            Output::Wire(text) => {
                ensure!(
                    memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none(),
                    BadFraming,
                    "a message holds a line break"
                );
                ensure!(
                    !leaks(text),
                    SecretLeaked,
                    "a credential or an internal error's text is on the wire"
                );
                return self.wire(Envelope::read(message));
            }
            Output::Execute(call) | Output::Approve(call) => {
                let run = self.runs.iter_mut().find(|run| run.prompt == *call.prompt);
                let run = run.ok_or_else(|| {
                    Invariant::RunsMixed
                        .broken(format_args!("{} is called for no known run", call.tool))
                })?;
                run.start(&mut self.shared, call, matches!(output, Output::Approve(_)))?;
            }
            Output::Abort(handle) => {
                let owed = self.runs.iter_mut().any(|run| run.aborted(*handle));
                ensure!(
                    owed || !self.shared.exact,
                    RefusedWithoutCause,
                    "a call is aborted for no reason"
                );
            }
            Output::Audit(audit) if self.shared.exact => {
                let index = self.stamped(audit.run)?;
                self.runs[index].audit(&mut self.shared, &audit.event)?;
            }
            Output::Record(record) if self.shared.exact => {
                let index = self.stamped(record.run)?;
                self.runs[index].record(&mut self.shared, record)?;
            }
            Output::Audit(_) | Output::Record(_) => {}
        }
        Ok(None)
    }

    /// Checks that the subject has done all that the step called for.
    pub fn settled(&mut self, wake_at: Option<Millis>) -> Verdict {
        let unanswered = self
            .expected
            .take()
            .is_some_and(|(_, expected)| self.shared.exact || expected == retry::Expected::Pong);
        ensure!(!unanswered, NeverEnds, "a request that needs no waiting is not answered");
        self.runs.iter_mut().try_for_each(|run| run.settled(&mut self.shared, wake_at))
    }

    /// Checks the end, when the actors have nothing left to send and the subject nothing to wait for.
    pub fn finish(&mut self) -> Verdict {
        if let Some(run) = self.runs.iter().find(|run| run.is_unfinished(self.shared.exact)) {
            return Err(Invariant::NeverEnds.broken(format_args!(
                "run {} has been sent everything, and has not ended",
                run.number
            )));
        }
        self.shared.wrong_trail.take().map_or(Ok(()), Err)
    }

    /// The run with this id. A new id belongs to the call that has just come in.
    fn stamped(&mut self, id: RunId) -> Verdict<usize> {
        let fresh = self.current.filter(|&index| self.runs[index].id.is_none());
        let index = self.runs.iter().position(|run| run.id == Some(id)).or(fresh);
        let index = index.ok_or_else(|| {
            Invariant::RunsMixed.broken(format_args!("the run {id} was never called for"))
        })?;
        self.runs[index].id = Some(id);
        Ok(index)
    }

    fn wire<'a>(&mut self, envelope: Envelope<'a>) -> Verdict<Option<Heard<'a>>> {
        let Envelope { id, method, params, result, .. } = envelope;
        if method.is(SAMPLING_METHOD) {
            let stamp = params
                .get("_meta")
                .get(RUN_KEY)
                .as_str()
                .and_then(|stamp| const_hex::decode_to_array(&*stamp).ok());
            let by_stamp =
                self.runs.iter().position(|run| run.id.is_some_and(|id| Some(id.0) == stamp));
            let by_prompt = || {
                self.runs.iter().position(|run| {
                    memmem::find(params.raw().as_bytes(), run.tag().as_bytes()).is_some()
                })
            };
            let index = by_stamp.or_else(by_prompt).ok_or_else(|| {
                Invariant::RunsMixed.broken("a request holds the prompt of no run")
            })?;
            let run = &mut self.runs[index];
            ensure!(
                by_stamp.is_some() || !self.shared.exact,
                RunsMixed,
                "a request of run {} lacks its stamp",
                run.number
            );
            let request = run.request(&mut self.shared, params, id)?;
            return Ok(Some(Heard { run: run.number, request, params, id, state: Json::ABSENT }));
        }
        if method.exists() {
            let cancels = method.is("notifications/cancelled");
            let owed = cancels
                && self.runs.iter_mut().any(|run| {
                    run.owed_cancel.take_if(|owed| owed == params.get("requestId").raw()).is_some()
                });
            ensure!(
                owed || !self.shared.exact,
                RefusedWithoutCause,
                "the server sends {} for no reason",
                method.raw()
            );
            return Ok(None);
        }
        if let Some((_, expected)) = self.expected.take_if(|(awaited, _)| awaited == id.raw()) {
            return expected.check(&mut self.shared, envelope);
        }
        let Some(run) =
            self.runs.iter_mut().find(|run| run.call.as_ref().is_some_and(|call| call == id.raw()))
        else {
            let withdrawn = self
                .runs
                .iter()
                .any(|run| run.withdrawn.as_ref().is_some_and(|call| call == id.raw()));
            ensure!(
                !(withdrawn && self.shared.exact),
                AfterTheEnd,
                "a call that was cancelled is answered"
            );
            return Ok(None);
        };
        run.answered_with(&self.shared, result);
        match retry::embedded(result) {
            Some((key, params, state)) => {
                let request = run.request(&mut self.shared, params, key)?;
                run.issued(&self.shared, state)?;
                Ok(Some(Heard { run: run.number, request, params, id: key, state }))
            }
            None => run.outer_response(&mut self.shared, envelope).map(|()| None),
        }
    }
}

fn leaks(text: &str) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(SECRET_MARK));
    FINDER.find(text.as_bytes()).is_some()
}

fn sha256(text: &str) -> [u8; 32] {
    <sha2::Sha256 as sha2::Digest>::digest(text).into()
}
