//! The real loop in process: the envelopes, ids and routing that rmcp supplies in production.

use std::{rc::Rc, sync::Arc};

use compact_str::CompactString;
use samploop::{
    Action, Call, Event, Run,
    binding::stateless::{OuterResponse, Turn},
    machine::{Key, Millis},
    protocol::{
        Document, ELICITATION_METHOD, Envelope, Hex, Json, Peer, RpcError, SAMPLING_METHOD,
    },
};

use super::{Subject, replicas::Replicas, session::Session};
use crate::actors::{Execution, Input, Output, client::response, server::Setup};

pub(crate) struct Host {
    pub(super) setup: Rc<Setup>,
    pub(super) session: Session,
    /// Made by the first stateless request.
    pub(super) replicas: Option<Replicas>,
    /// One per outer request. Finished ones stay, so that late events still reach the machine.
    pub(super) jobs: Vec<Job>,
    pub(super) now: Millis,
    /// Stands in for randomness.
    drawn: u64,
}

pub(super) struct Job {
    /// The outer request's id, as JSON.
    pub id: CompactString,
    pub prompt: Arc<str>,
    pub replica: usize,
    /// Whether nobody wants its response any more.
    pub muted: bool,
    pub work: Work,
}

pub(super) enum Work {
    Session(Run),
    Stateless(Turn),
    Gone,
}

impl Host {
    pub fn new(setup: Rc<Setup>) -> Self {
        Self {
            setup,
            session: Session::default(),
            replicas: None,
            jobs: Vec::new(),
            now: 0,
            drawn: 0,
        }
    }

    /// Frees what finished runs hold, for a host that serves many. Ids are not used again.
    pub fn forget_finished(&mut self) {
        if self.jobs.iter().all(|job| job.work.wake_at().is_none()) {
            self.jobs.clear();
            self.session.forget();
        }
    }

    pub(super) fn draw<const N: usize>(&mut self) -> [u8; N] {
        self.drawn += 1;
        std::array::from_fn(|index| self.drawn.to_le_bytes()[index % 8])
    }

    pub(super) fn run_id(&mut self) -> Hex<16> {
        Hex(self.draw())
    }

    fn wire(
        &mut self,
        message: Json<'_>,
        principal: &str,
        replica: usize,
        outputs: &mut Vec<Output>,
    ) {
        if !message.exists() {
            return outputs.push(Output::Wire(
                r#"{"jsonrpc":"2.0","error":{"code":-32700,"message":"Parse error"}}"#.into(),
            ));
        }
        let envelope = Envelope::read(message);
        let Envelope { id, params, .. } = envelope;
        match envelope.method.as_str().as_deref() {
            None => self.sampling_response(message, envelope, outputs),
            Some("notifications/cancelled") => {
                let id = params.get("requestId").raw();
                if let Some(index) = self.jobs.iter().rposition(|job| job.id == id) {
                    self.stop(index, Event::Cancel, outputs);
                }
            }
            Some(_) if !id.exists() => {}
            Some("initialize") => respond(id.raw(), Ok(self.session.initialize(params)), outputs),
            Some("ping") => respond(id.raw(), Ok("{}".into()), outputs),
            Some("tools/call") => {
                let prompt = params.get("arguments").get("prompt").as_str().unwrap_or_default();
                let work = match Peer::from_meta(params.get("_meta")) {
                    Some(peer) => self
                        .stateless_call(params, &prompt, peer, principal, replica)
                        .map(Work::Stateless),
                    None => self.session_call(&prompt, principal).map(Work::Session),
                };
                match work {
                    Ok(work) => {
                        self.jobs.push(Job {
                            id: id.raw().into(),
                            prompt: prompt.into(),
                            replica,
                            muted: false,
                            work,
                        });
                        self.drain(self.jobs.len() - 1, outputs);
                    }
                    Err(answer) => respond(id.raw(), answer, outputs),
                }
            }
            Some(_) => respond(
                id.raw(),
                Err(RpcError::new(RpcError::METHOD_NOT_FOUND, "No such method.")),
                outputs,
            ),
        }
    }

    fn stop(&mut self, index: usize, event: Event<'_>, outputs: &mut Vec<Output>) {
        self.jobs[index].muted = true;
        self.tell(index, event, outputs);
    }

    pub(super) fn tell(&mut self, index: usize, event: Event<'_>, outputs: &mut Vec<Output>) {
        match self.jobs.get_mut(index).map(|job| &mut job.work) {
            Some(Work::Session(run)) => run.handle(self.now, event),
            Some(Work::Stateless(turn)) => turn.handle(self.now, event),
            _ => return,
        }
        self.drain(index, outputs);
    }

    fn drain(&mut self, index: usize, outputs: &mut Vec<Output>) {
        while let Some(action) = self.jobs[index].work.poll() {
            let job = &self.jobs[index];
            match action {
                Action::Execute(call) => job.start(index, &call, Output::Execute, outputs),
                Action::Approve(call) => match call.elicitation() {
                    Some(params) => {
                        outputs.push(self.ask(index, call.key(), ELICITATION_METHOD, params))
                    }
                    None => job.start(index, &call, Output::Approve, outputs),
                },
                Action::Abort(call) => outputs.push(Output::Abort(handle(index, call))),
                Action::Audit(audit) => outputs.push(Output::Audit(audit)),
                Action::Sample { request, params } => {
                    outputs.push(self.ask(index, request, SAMPLING_METHOD, &params))
                }
                Action::CancelRequest(request) => {
                    outputs.extend(self.session.cancel(index, request))
                }
                Action::Finish(record) => {
                    let result = samploop::binding::tool_result(&record);
                    outputs.push(Output::Record(record));
                    job.respond(Ok(result), outputs);
                }
            }
        }
        match &mut self.jobs[index].work {
            Work::Stateless(turn) if turn.is_over() => self.conclude(index, outputs),
            Work::Session(run) if self.setup.scenario.suspend => {
                let Ok(mut resumed) = Run::resume(self.setup.config.clone(), &run.suspend()) else {
                    self.jobs[index].work = Work::Gone;
                    return;
                };
                resumed.reader = run.reader;
                *run = resumed;
            }
            _ => {}
        }
    }
}

impl Subject for Host {
    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>) {
        let document = input.document();
        self.handle_read(
            now,
            input,
            document.as_ref().map_or(Json::ABSENT, Document::root),
            outputs,
        );
    }

    fn handle_read(
        &mut self,
        now: Millis,
        input: &Input,
        message: Json<'_>,
        outputs: &mut Vec<Output>,
    ) {
        self.now = now;
        match *input {
            Input::Wire { ref principal, replica, .. } => {
                self.wire(message, principal, replica, outputs)
            }
            Input::ToolDone { handle, ref result } => {
                let (index, call) = unhandle(handle);
                self.tell(index, Event::ToolDone { call, result: result.clone() }, outputs);
            }
            Input::Approval { handle, granted } => {
                let (index, call) = unhandle(handle);
                self.tell(index, Event::Approval { call, granted }, outputs);
            }
            Input::Disconnect => {
                (0..self.jobs.len()).for_each(|index| self.stop(index, Event::Disconnect, outputs))
            }
            Input::Crash(replica) => self.crash(replica),
            Input::Tick => {}
        }
        // After the input, so that the machine itself has to notice when that came too late.
        for index in 0..self.jobs.len() {
            if matches!(input, Input::Tick)
                || self.jobs[index].work.wake_at().is_some_and(|at| at <= now)
            {
                self.tell(index, Event::Tick, outputs);
            }
        }
        self.sweep(outputs);
    }

    fn wake_at(&self) -> Option<Millis> {
        let expiry = self.replicas.as_ref().and_then(Replicas::next_expiry);
        self.jobs.iter().filter_map(|job| job.work.wake_at()).chain(expiry).min()
    }
}

impl Work {
    fn poll(&mut self) -> Option<Action> {
        match self {
            Self::Session(run) => run.poll(),
            Self::Stateless(turn) => turn.poll(),
            Self::Gone => None,
        }
    }

    fn wake_at(&self) -> Option<Millis> {
        match self {
            Self::Session(run) => run.wake_at(),
            Self::Stateless(turn) => turn.wake_at(),
            Self::Gone => None,
        }
    }
}

impl Job {
    pub fn respond(&self, answer: OuterResponse, outputs: &mut Vec<Output>) {
        if !self.muted {
            respond(&self.id, answer, outputs);
        }
    }

    fn start(
        &self,
        index: usize,
        call: &Call,
        output: fn(Execution) -> Output,
        outputs: &mut Vec<Output>,
    ) {
        outputs.push(output(self.execution(index, call)));
        if let sources @ [_, ..] = call.untrusted_sources() {
            outputs.push(Output::Sources(handle(index, call.key()), sources.into()));
        }
    }

    fn execution(&self, index: usize, call: &Call) -> Execution {
        let (principal, id, tool) = (call.principal().into(), call.id().into(), call.tool().into());
        Execution {
            handle: handle(index, call.key()),
            prompt: self.prompt.clone(),
            principal,
            id,
            tool,
            input: call.input().into(),
        }
    }
}

/// Keys start again in each run, and a handle may not.
const KEYS_PER_JOB: u64 = 1_000_000;

fn handle(index: usize, call: Key) -> u64 {
    index as u64 * KEYS_PER_JOB + call.0
}

fn unhandle(handle: u64) -> (usize, Key) {
    ((handle / KEYS_PER_JOB) as usize, Key(handle % KEYS_PER_JOB))
}

fn respond(id: &str, answer: OuterResponse, outputs: &mut Vec<Output>) {
    outputs.push(Output::Wire(match answer {
        Ok(result) => response(id, "result", &result),
        Err(error) => response(id, "error", &serde_json::to_string(&error).unwrap_or_default()),
    }));
}
