//! An exact model of samploop's own loop: every request, refusal, audit event and record has to
//! have its cause. What holds for any loop is in [`safety`](super::safety).
//!
//! Its expectations come from the steps that the actors took, never from the loop's counters or
//! from `admit`.

mod answer;
mod audit;
mod blocks;
mod calls;
mod cut;
mod form;
mod history;
mod prompt;
mod record;
mod request;
mod response;
mod results;
mod retry;
mod run;
mod sealed;
mod turn;

use std::rc::Rc;

use compact_str::CompactString;
use run::Run;
use samploop::{
    Ending,
    machine::Millis,
    protocol::{Envelope, Json, RUN_KEY, RunId},
};

use super::{Asked, Invariant, Verdict, ensure, same_json};
use crate::{
    actors::{Act, Delivery, Input, Output, server::Setup},
    engine::Violation,
    mark::{Mark, Marks},
};

pub(super) struct Model {
    runs: Vec<Run>,
    shared: Shared,
    /// The run that the current step starts.
    newest: Option<usize>,
    /// A response that is due within this step, by the id of its request.
    expected: Option<(CompactString, retry::Expected)>,
}

/// What every run's checks need.
struct Shared {
    setup: Rc<Setup>,
    now: Millis,
    reached: Marks,
    /// The start of each sealed state so far.
    nonces: Vec<sealed::Header>,
    /// A wrong audit event is reported only if nothing worse follows from its cause.
    wrong_audit: Option<Violation>,
    checks_digests: bool,
}

impl Shared {
    /// The SHA-256 of `text`, unless digests go unchecked.
    fn digest(&self, text: &str) -> Option<[u8; 32]> {
        self.checks_digests.then(|| <sha2::Sha256 as sha2::Digest>::digest(text).into())
    }

    fn may_be_digest(&self, digest: [u8; 32], text: &str) -> bool {
        self.digest(text).is_none_or(|expected| expected == digest)
    }
}

impl Model {
    pub fn new(setup: Rc<Setup>, checks_digests: bool) -> Self {
        let shared = Shared {
            setup,
            now: 0,
            reached: Marks::new(),
            nonces: Vec::new(),
            wrong_audit: None,
            checks_digests,
        };
        Self { runs: Vec::new(), shared, newest: None, expected: None }
    }

    /// The loop's decisions and endings since the last call.
    pub fn reached(&mut self) -> impl Iterator<Item = Mark> {
        self.shared.reached.drain(..)
    }

    /// Notes what is about to reach the loop.
    pub fn input(&mut self, step: &Delivery, Envelope { id, params, result, .. }: Envelope<'_>) {
        let Self { runs, shared, .. } = self;
        shared.now = step.at;
        runs.iter_mut().for_each(|run| run.pass_time(shared));
        self.newest = None;
        let mut expected = None;
        match (&step.act, &step.input) {
            (&Some(Act::Call { run, peer }), Input::Wire { principal, replica, .. }) => {
                if runs.iter().any(Run::is_live) {
                    shared.reached.push(Mark::RanBesideAnother);
                }
                let prompt = params.get("arguments").get("prompt").as_str().unwrap_or_default();
                let mut run = Run::new(shared, run, &prompt, principal, peer, id.raw(), *replica);
                expected = run.refused_at_once(shared);
                self.newest = Some(runs.len());
                runs.push(run);
            }
            (Some(Act::Respond { run, request, response }), _) => {
                if let Some(run) = runs.iter_mut().find(|known| known.number == *run) {
                    run.respond(shared, *request, response, result);
                }
            }
            (Some(act @ Act::Retry { run, .. }), Input::Wire { replica, .. }) => {
                let run = runs.iter_mut().find(|known| known.number == *run);
                expected = run.and_then(|run| run.retry(shared, act, id, params, *replica));
            }
            (Some(Act::Cancel), _) => {
                for run in runs.iter_mut().filter(|run| run.is_called(params.get("requestId"))) {
                    run.withdraw(shared, Ending::Cancelled);
                }
            }
            (_, Input::ToolDone { handle, result }) => {
                runs.iter_mut().for_each(|run| run.tool_done(shared, *handle, result));
            }
            (_, Input::Approval { handle, granted }) => {
                runs.iter_mut().for_each(|run| run.approval(*handle, *granted));
            }
            (_, Input::Disconnect) => {
                for run in runs.iter_mut().filter(|run| run.call.is_some()) {
                    run.withdraw(shared, Ending::Disconnected);
                }
            }
            (_, Input::Crash(replica)) => {
                runs.iter_mut().for_each(|run| run.crash(shared, *replica))
            }
            _ => {}
        }
        self.expected = expected.map(|expected| (id.raw().into(), expected));
    }

    /// Judges one thing that the loop did. `message` is its JSON, if it went on the wire.
    pub fn output(&mut self, output: &Output, message: Envelope<'_>) -> Verdict {
        match output {
            Output::Wire(_) if message.method.exists() => match Asked::within(message) {
                Some(asked) => self.request(asked),
                None => self.notification(message),
            },
            Output::Wire(_) => self.response(message),
            Output::Execute(call) | Output::Approve(call) => {
                let only_asks = matches!(output, Output::Approve(_));
                let run = self.runs.iter_mut().find(|run| run.prompt == *call.prompt);
                run.map_or(Ok(()), |run| run.start(&mut self.shared, call, only_asks))
            }
            Output::Sources(handle, sources) => {
                let is_owed = self.runs.iter_mut().any(|run| run.named_sources(*handle, sources));
                ensure!(is_owed, WrongRequest, "a call names {sources:?} as what the run has read");
                Ok(())
            }
            Output::Abort(handle) => {
                let is_owed = self.runs.iter_mut().any(|run| run.aborted(*handle));
                ensure!(is_owed, RefusedWithoutCause, "a call is aborted for no reason");
                Ok(())
            }
            Output::Audit(audit) => {
                let index = self.stamped(audit.run)?;
                self.runs[index].audit(&mut self.shared, &audit.event)
            }
            Output::Record(record) => {
                let index = self.stamped(record.run)?;
                self.runs[index].record(&mut self.shared, record)
            }
        }
    }

    /// Checks that the loop has done all that the step called for.
    pub fn settled(&mut self, wake_at: Option<Millis>) -> Verdict {
        ensure!(
            self.expected.is_none(),
            NeverEnds,
            "a request that needs no waiting is not answered"
        );
        self.runs.iter_mut().try_for_each(|run| run.settled(&mut self.shared, wake_at))
    }

    /// Checks the end, when the actors have nothing left to send and the loop nothing to wait for.
    pub fn finish(&mut self) -> Verdict {
        if let Some(Run { number, .. }) = self.runs.iter().find(|run| !run.ended) {
            return Err(Invariant::NeverEnds
                .broken(format_args!("run {number} has been sent everything, and has no record")));
        }
        self.shared.wrong_audit.take().map_or(Ok(()), Err)
    }

    /// The run with this id. A new id belongs to the call that has just come in.
    fn stamped(&mut self, id: RunId) -> Verdict<usize> {
        let fresh = self.newest.filter(|&index| self.runs[index].id.is_none());
        let index = self.runs.iter().position(|run| run.id == Some(id)).or(fresh);
        let index = index.ok_or_else(|| {
            Invariant::RunsMixed.broken(format_args!("the run {id} was never called for"))
        })?;
        self.runs[index].id = Some(id);
        Ok(index)
    }

    fn request(&mut self, asked: Asked<'_>) -> Verdict {
        let stamp = run_id(asked.params.get("_meta").get(RUN_KEY));
        let run = self.runs.iter_mut().find(|run| stamp.is_some() && run.id == stamp);
        let run =
            run.ok_or_else(|| Invariant::RunsMixed.broken("a request lacks its run's stamp"))?;
        run.ask(&mut self.shared, asked)
    }

    fn notification(&mut self, Envelope { method, params, .. }: Envelope<'_>) -> Verdict {
        let id = params.get("requestId").raw();
        let owing = self.runs.iter_mut().find(|run| run.owed_cancel.as_deref() == Some(id));
        let Some(run) = owing.filter(|_| method.is("notifications/cancelled")) else {
            return Err(Invariant::RefusedWithoutCause
                .broken(format_args!("the server sends {} for no reason", method.raw())));
        };
        run.owed_cancel = None;
        Ok(())
    }

    fn response(&mut self, message: Envelope<'_>) -> Verdict {
        let Envelope { id, result, .. } = message;
        if let Some((_, expected)) = self.expected.take_if(|(awaited, _)| awaited == id.raw()) {
            return expected.check(&mut self.shared, message);
        }
        let Some(run) = self.runs.iter_mut().find(|run| run.is_called(id)) else {
            let is_withdrawn =
                self.runs.iter().any(|run| run.withdrawn.as_deref() == Some(id.raw()));
            ensure!(!is_withdrawn, AfterTheEnd, "a call that was cancelled is answered");
            return Ok(());
        };
        run.answered_with(&self.shared, result);
        match Asked::within(message) {
            Some(asked) => {
                run.ask(&mut self.shared, asked)?;
                run.issued(&mut self.shared, asked.state)
            }
            None => run.outer_response(&self.shared, message),
        }
    }
}

fn run_id(stamp: Json<'_>) -> Option<RunId> {
    const_hex::decode_to_array(&*stamp.as_str()?).ok().map(samploop::protocol::Hex)
}
