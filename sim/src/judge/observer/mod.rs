//! Follows any loop in virtual time: says which run each message belongs to, and tells that run's
//! [`Safety`](super::safety::Safety) what happened.

mod run;
pub(super) mod tally;

use std::rc::Rc;

use compact_str::CompactString;
use memchr::memmem;
use run::Run;
use samploop::{
    machine::Millis,
    protocol::{Envelope, Json, RUN_KEY},
};

use super::{Asked, Invariant, Verdict, ensure, safety::Fact};
use crate::actors::{
    Act, Delivery, Execution, Input, Output, Response, Step, retry::Flaw, server::Setup,
};

/// Something that an actor has to answer.
pub(crate) enum Demand<'a> {
    Sample(Sampling<'a>),
    Execute(usize, &'a Execution),
    Approve(usize, &'a Execution),
}

/// A sampling request or a form, as the client needs it.
pub(crate) struct Sampling<'a> {
    pub run: usize,
    /// Its number within the run.
    pub request: u64,
    pub params: Json<'a>,
    /// The request's id, or on 2026-07-28 its key.
    pub id: Json<'a>,
    pub state: Json<'a>,
    pub is_form: bool,
}

impl<'a> Sampling<'a> {
    fn of(run: usize, request: u64, Asked { id, params, state, is_form }: Asked<'a>) -> Self {
        Self { run, request, params, id, state, is_form }
    }
}

pub(super) struct Observer {
    setup: Rc<Setup>,
    /// Whether to demand service as well as safety, as the exact model otherwise does.
    demands_service: bool,
    runs: Vec<Run>,
    is_disturbed: bool,
    /// When the subject last asked to be woken.
    wake_at: Option<Millis>,
    /// The client's requests that await a response and drive no run, by id.
    asides: Vec<(CompactString, Aside)>,
    /// The runs that have handed their caller an answer.
    pub answers: usize,
}

enum Aside {
    Ping,
    /// A retry whose state is not genuine.
    Forgery,
    /// A retry on a spent state. It may get this request of this run again.
    Repeat {
        run: usize,
        request: u64,
    },
}

impl Observer {
    pub fn new(setup: Rc<Setup>, demands_service: bool) -> Self {
        Self {
            setup,
            demands_service,
            runs: Vec::new(),
            is_disturbed: false,
            wake_at: None,
            asides: Vec::new(),
            answers: 0,
        }
    }

    pub fn note_fault(&mut self) {
        if !std::mem::replace(&mut self.is_disturbed, true) {
            self.runs.iter_mut().for_each(|run| run.note(Fact::Disturbed));
        }
    }

    /// Whether what `step` answers has been asked, as it may not have been if the loop has changed.
    pub fn can_follow(&self, step: &Delivery) -> bool {
        match (&step.act, &step.input) {
            (Some(Act::Respond { run, request, .. } | Act::Retry { run, request, .. }), _) => {
                self.runs.iter().any(|known| known.number == *run && known.requests > *request)
            }
            (_, Input::ToolDone { handle, .. } | Input::Approval { handle, .. }) => {
                self.runs.iter().any(|run| run.handles.contains(handle))
            }
            _ => true,
        }
    }

    /// Notes what is about to reach the subject. `message` is its JSON, if it has any.
    pub fn input(&mut self, step: &Step, message: Envelope<'_>) {
        let Delivery { at, input, act } = &step.action;
        // Time only runs out on something that has been held back.
        let has_waited = *input == Input::Tick || self.wake_at.is_some_and(|due| due <= *at);
        let scrutiny = self.setup.scenario.scrutiny;
        if has_waited || step.marks.iter().any(|&mark| scrutiny.excuses(mark)) {
            self.note_fault();
        }
        if has_waited {
            self.runs.iter_mut().for_each(|run| run.note(Fact::Waited));
        }
        match (act, input) {
            (Some(act), Input::Wire { principal, .. }) => self.act(act, principal, message),
            (_, Input::ToolDone { handle, result }) => {
                let limit = self.setup.scenario.budget.max_result_bytes;
                self.owner(*handle).into_iter().for_each(|run| run.finish(*handle, result, limit));
            }
            (_, &Input::Approval { handle, granted }) => {
                self.owner(handle)
                    .into_iter()
                    .for_each(|run| run.note(Fact::Decided { handle, granted }));
            }
            (_, Input::Disconnect) => self.runs.iter_mut().for_each(Run::stop),
            (_, Input::Crash(_)) => self.runs.iter_mut().for_each(|run| run.may_be_lost = true),
            _ => {}
        }
    }

    fn act(
        &mut self,
        act: &Act,
        principal: &str,
        Envelope { id, params, result, .. }: Envelope<'_>,
    ) {
        let (setup, runs) = (&self.setup, &mut self.runs);
        // Whichever of two answers the subject takes, it has heard this one.
        if let Act::Respond { run, request, response: Response::Form(true) }
        | Act::Retry { run, request, response: Response::Form(true), flaw: None, .. } = *act
        {
            runs.iter_mut().filter(|known| known.number == run).for_each(|it| it.consent(request));
        }
        let aside = match *act {
            Act::Call { run, .. } => {
                let prompt = params.get("arguments").get("prompt").as_str().unwrap_or_default();
                let mut run = Run::new(setup, self.demands_service, run, &prompt, principal, id);
                if self.is_disturbed {
                    run.note(Fact::Disturbed);
                }
                return runs.push(run);
            }
            Act::Respond { run, request, ref response } => {
                let run = runs.iter_mut().find(|known| known.number == run);
                if let Some(run) = run.filter(|run| run.awaits(request)) {
                    run.respond(setup, response, result);
                }
                return;
            }
            Act::Cancel => {
                let cancelled =
                    runs.iter_mut().filter(|run| run.is_called(params.get("requestId")));
                return cancelled.for_each(Run::stop);
            }
            Act::Ping => Aside::Ping,
            Act::Retry { flaw: Some(Flaw::NotGenuine), .. } => Aside::Forgery,
            Act::Retry { flaw: Some(_), .. } => return,
            Act::Retry { run, request, ref response, variant, .. } => {
                match runs.iter_mut().find(|known| known.number == run) {
                    Some(run) if run.awaits(request) => {
                        return run.retry(setup, id, params, response, variant);
                    }
                    _ => Aside::Repeat { run, request: request + 1 },
                }
            }
        };
        self.asides.push((id.raw().into(), aside));
    }

    /// Judges one thing that the subject did. `message` is its JSON, if it went on the wire.
    pub fn output<'a>(
        &mut self,
        output: &'a Output,
        message: Envelope<'a>,
    ) -> Verdict<Option<Demand<'a>>> {
        Ok(match output {
            Output::Wire(_) => self.wire(message)?.map(Demand::Sample),
            Output::Execute(call) => Some(Demand::Execute(self.start(call, false)?, call)),
            Output::Approve(call) => Some(Demand::Approve(self.start(call, true)?, call)),
            &Output::Abort(handle) => {
                self.owner(handle).into_iter().for_each(|run| run.note(Fact::Aborted { handle }));
                None
            }
            Output::Sources(..) | Output::Audit(_) | Output::Record(_) => None,
        })
    }

    /// Checks that the subject has done all that the step called for.
    pub fn settled(&mut self, wake_at: Option<Millis>) -> Verdict {
        self.wake_at = wake_at;
        let is_pinged = self.asides.iter().any(|(_, aside)| matches!(aside, Aside::Ping));
        ensure!(!is_pinged, NeverEnds, "a request that needs no waiting is not answered");
        Ok(())
    }

    /// Checks the end, when the actors have nothing left to send and the subject nothing to wait for.
    pub fn finish(&self) -> Verdict {
        let Some(run) = self.runs.iter().find(|run| run.is_unfinished()) else { return Ok(()) };
        let number = run.number;
        Err(Invariant::NeverEnds
            .broken(format_args!("run {number} has been sent everything, and has not ended")))
    }

    /// What became of each call of a tool in a user's own catalog.
    pub fn take_calls(&mut self) -> Vec<CompactString> {
        self.runs.iter_mut().filter_map(|run| run.outcomes.take()).flatten().collect()
    }

    fn owner(&mut self, handle: u64) -> Option<&mut Run> {
        self.runs.iter_mut().rfind(|run| run.handles.contains(&handle))
    }

    /// Returns the number of the run.
    fn start(&mut self, call: &Execution, only_asks: bool) -> Verdict<usize> {
        let Some(run) = self.runs.iter_mut().find(|run| run.prompt == *call.prompt) else {
            return Err(Invariant::RunsMixed
                .broken(format_args!("{} is called for no known run", call.tool)));
        };
        run.start(&self.setup, call, only_asks)?;
        Ok(run.number)
    }

    fn wire<'a>(&mut self, message: Envelope<'a>) -> Verdict<Option<Sampling<'a>>> {
        let Envelope { id, method, result, error, .. } = message;
        // Nobody here can fill in a form of another loop's own.
        let asked = Asked::within(message).filter(|it| !it.is_form || self.setup.scenario.elicits);
        if method.exists() {
            return asked.map(|asked| self.sender(asked.params)?.request(asked)).transpose();
        }
        if let Some(index) = self.asides.iter().position(|(asked, _)| asked == id.raw()) {
            let (_, aside) = self.asides.swap_remove(index);
            return self.aside(aside, message, asked);
        }
        let Some(run) = self.runs.iter_mut().find(|run| run.is_called(id)) else { return Ok(None) };
        run.call = None;
        match asked {
            Some(asked) => return run.request(asked).map(Some),
            None if error.exists() && self.is_disturbed && run.reopen() => {}
            None => self.answers += usize::from(run.end(result)?),
        }
        Ok(None)
    }

    fn aside<'a>(
        &mut self,
        aside: Aside,
        Envelope { result, error, .. }: Envelope<'a>,
        again: Option<Asked<'a>>,
    ) -> Verdict<Option<Sampling<'a>>> {
        match aside {
            Aside::Ping => {
                ensure!(result.exists(), RefusedWithoutCause, "a ping is answered with an error")
            }
            Aside::Forgery => ensure!(
                error.exists() || result.get("isError").is_true(),
                StateMisused,
                "state that is altered or somebody else's is not refused"
            ),
            Aside::Repeat { run, request } => {
                // The stored answer can overtake the response of the attempt that stored it, or
                // stand in for one that was cancelled too late.
                let unanswered = self.runs.iter_mut().find(|known| {
                    let is_owed = known.call.is_some() || known.may_have_stored;
                    known.number == run && known.requests == request && is_owed
                });
                if let Some((asked, unanswered)) = again.zip(unanswered) {
                    match unanswered.call.take() {
                        Some(first) => self.asides.push((first, Aside::Repeat { run, request })),
                        None => unanswered.resume(),
                    }
                    return unanswered.request(asked).map(Some);
                }
                return Ok(again.map(|asked| Sampling::of(run, request, asked)));
            }
        }
        Ok(None)
    }

    /// The run of a request: by its stamp if that has been seen before, and otherwise by its prompt.
    fn sender(&mut self, params: Json<'_>) -> Verdict<&mut Run> {
        let stamp = params.get("_meta").get(RUN_KEY).raw();
        let has_prompt =
            |run: &Run| memmem::find(params.raw().as_bytes(), run.tag().as_bytes()).is_some();
        let stamped = self.runs.iter().position(|run| !stamp.is_empty() && run.stamp == stamp);
        let index = stamped.or_else(|| self.runs.iter().rposition(has_prompt));
        let index = index
            .ok_or_else(|| Invariant::RunsMixed.broken("a request holds the prompt of no run"))?;
        let run = &mut self.runs[index];
        if stamped.is_none() {
            run.stamp = stamp.into();
        }
        Ok(run)
    }
}
