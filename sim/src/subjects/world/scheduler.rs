//! Decides what happens next, until nothing is left to happen.

use std::rc::Rc;

use compact_str::CompactString;
use samploop::{machine::Millis, protocol::WriteJson};

use super::{OwnCode, gate::Reviewer, monitor::Monitor};
use crate::{
    actors::{
        Act, Delivery, Input, Step,
        client::{self, Client, INITIALIZED, Identity, OUTER_TOOL},
        large::{Large, padded},
        model::Model,
        retry,
        server::{Profile, Scrutiny, Setup},
    },
    engine::{Violation, choice::Choices},
    judge::Invariant,
    mark::{Mark, Marks},
};

/// No budget that the simulator can use up needs this many.
const MAX_STEPS: usize = 20_000;

pub(super) struct Scheduler<'p, 's, 'c> {
    pub monitor: &'p mut Monitor<'s>,
    pub actors: Actors<'p, 'c>,
}

/// The actors, and what they are about to send.
pub(super) struct Actors<'p, 'c> {
    pub choices: &'p mut Choices<'c>,
    pub profile: &'p Profile,
    pub setup: Rc<Setup>,
    pub own: &'p OwnCode,
    pub large: Large,
    pub now: Millis,
    pub client: Client,
    pub connected: bool,
    pub callers: Vec<Caller>,
    /// On their way, in the order sent.
    pub ready: Vec<Pending>,
    /// Held back until nothing else can happen, or until an incident lets one through.
    pub late: Vec<Pending>,
    /// The id of every sampling request so far.
    pub request_ids: Vec<CompactString>,
}

/// The client's side of one run.
pub(super) struct Caller {
    pub identity: Identity,
    pub arguments: String,
    pub reviewer: Reviewer,
    pub model: Model,
    /// The id of its last call or retry.
    pub call: Option<CompactString>,
    /// How many of its requests it has heard.
    pub heard: u64,
    /// Its last genuine retry, to send again if the response is lost.
    pub retry: Option<(retry::Retry, Act)>,
    /// Whether that retry lacked its answer.
    pub left_out: bool,
    /// The number of the last form that it has heard, and its id or key.
    pub last_form: Option<(u64, CompactString)>,
}

/// A step that has not been given its time yet.
#[derive(Clone)]
pub(super) struct Pending {
    pub run: usize,
    pub input: Input,
    pub act: Option<Act>,
    pub marks: Marks,
    /// The id of the call or retry that it is.
    pub call: Option<CompactString>,
}

impl<'p, 's, 'c> Scheduler<'p, 's, 'c> {
    pub fn new(
        monitor: &'p mut Monitor<'s>,
        choices: &'p mut Choices<'c>,
        profile: &'p Profile,
        large: Large,
    ) -> Self {
        let (now, own) = (large.start(choices), monitor.own);
        let (setup, client) = (monitor.setup.clone(), Client::default());
        let (callers, ready, late, request_ids) = Default::default();
        Self {
            monitor,
            actors: Actors {
                choices,
                profile,
                setup,
                own,
                large,
                now,
                client,
                connected: true,
                callers,
                ready,
                late,
                request_ids,
            },
        }
    }

    pub fn run(mut self) -> Result<(), Violation> {
        let session = self.connect()?;
        let runs = self.actors.runs();
        let together = runs > 1 && self.actors.choices.chance("together", 70);
        while self.monitor.steps() < MAX_STEPS {
            let actors = &mut self.actors;
            if actors.connected
                && actors.callers.len() < runs
                && (together || actors.ready.is_empty())
            {
                actors.call(session);
                continue;
            }
            let wake_at = self.monitor.wake_at();
            if actors.ready.is_empty() && wake_at.is_none() {
                if actors.late.is_empty() {
                    return self.monitor.finish();
                }
                actors.ready.push(actors.late.remove(0));
            }
            let next = actors.next_move();
            if self.incident(next, wake_at)? {
                continue;
            }
            match wake_at.filter(|_| self.actors.ready.is_empty()) {
                Some(at) => self.tick(at)?,
                None => {
                    let next = self.actors.ready.remove(next);
                    self.deliver(next)?;
                }
            }
        }
        Err(Invariant::NeverEnds
            .broken(format_args!("the runs are still going after {MAX_STEPS} steps")))
    }

    /// Opens a session, on the revisions that have one, and returns the client that it is with.
    fn connect(&mut self) -> Result<Option<Identity>, Violation> {
        let actors = &mut self.actors;
        self.monitor.count(actors.choices.take_marks());
        actors.choices.row("connection", 0);
        actors.client.odd_ids = actors.choices.strikes(Mark::OddClientIds, 40);
        let revision = actors.setup.scenario.revision;
        if revision.is_stateless() {
            return Ok(None);
        }
        let identity = actors.identity();
        let (_, initialize) = actors.client.initialize(&identity);
        self.send(0, initialize, None)?;
        self.send(0, INITIALIZED.into(), None)?;
        Ok(Some(identity))
    }

    pub fn send(&mut self, run: usize, text: String, act: Option<Act>) -> Result<(), Violation> {
        let next = self.actors.wire(run, text, act);
        self.deliver(next)
    }

    pub fn tick(&mut self, at: Millis) -> Result<(), Violation> {
        self.actors.now = self.actors.now.max(at);
        self.happen(Input::Tick)
    }

    pub fn happen(&mut self, input: Input) -> Result<(), Violation> {
        let next = self.actors.local(0, input);
        self.deliver(next)
    }

    pub fn deliver(
        &mut self,
        Pending { run, input, act, marks, call }: Pending,
    ) -> Result<(), Violation> {
        let actors = &mut self.actors;
        if let Some((caller, call)) = actors.callers.get_mut(run).zip(call) {
            caller.call = Some(call);
        }
        let step = Step { action: Delivery { at: actors.now, input, act }, marks };
        self.monitor.perform(step, |demand, counts| actors.answer(demand, counts))?;
        // Only a tick or an incident takes time as far as a timeout.
        if self.monitor.wake_at().is_none_or(|at| actors.now + 1 < at) {
            actors.now += 1;
        }
        Ok(())
    }
}

impl Actors<'_, '_> {
    /// A message from `run`'s principal, with the faults chosen since the last move.
    pub fn wire(&mut self, run: usize, text: String, act: Option<Act>) -> Pending {
        let replica = self.choices.vary("replica", self.setup.scenario.replicas);
        Pending {
            act,
            ..self.local(run, Input::Wire { text, principal: self.setup.principal(run), replica })
        }
    }

    pub fn local(&mut self, run: usize, input: Input) -> Pending {
        Pending { run, input, act: None, marks: self.choices.take_marks(), call: None }
    }

    /// An index into `ready`, each as likely. The run comes first and then its move, so that a
    /// run keeps its own order when shrinking takes the others away.
    fn next_move(&mut self) -> usize {
        let Self { choices, ready, .. } = self;
        let Some(mut run) = ready.first().map(|first| first.run) else { return 0 };
        if ready.iter().any(|next| next.run != run) {
            choices.row("order", 0);
            run = ready[choices.below("next run", ready.len())].run;
        }
        let mut own = (0..ready.len()).filter(|&index| ready[index].run == run);
        let count = own.clone().count();
        if count > 1 {
            choices.row("own order", run);
        }
        own.nth(choices.below("next", count)).unwrap_or(0)
    }

    fn identity(&mut self) -> Identity {
        let scenario = &self.setup.scenario;
        let identity = Identity::choose(self.choices, scenario.revision);
        match self.profile.varies_server {
            true => identity.with_forms(self.choices, scenario.elicits),
            false => identity,
        }
    }

    /// How many calls the client makes.
    fn runs(&mut self) -> usize {
        let most = if self.large.is_costly() { 1 } else { self.profile.max_runs };
        let mut runs = self.large.of(Mark::ManyRuns).unwrap_or(1);
        while runs < most && self.choices.chance("one more run", 30) {
            runs += 1;
        }
        runs
    }

    fn arguments(&mut self, run: usize) -> String {
        let mut prompt = client::prompt(self.choices, run);
        if let Some(size) = self.large.of(Mark::LongPrompt) {
            prompt = padded(self.choices, &prompt, "and so on #0", size);
        }
        let mut arguments = String::with_capacity(prompt.len() + 64);
        arguments.raw(r#"{"prompt":"#).string(&prompt);
        let may_have_more =
            self.setup.scenario.revision.is_stateless() && self.profile.varies_server;
        if may_have_more && self.choices.chance("options", 50) {
            arguments.raw(",").raw(retry::OPTIONS);
        }
        arguments + "}"
    }

    fn call(&mut self, session: Option<Identity>) {
        let run = self.callers.len();
        self.choices.row("call", run);
        let identity = session.unwrap_or_else(|| self.identity());
        let arguments = self.arguments(run);
        let reviewer = Reviewer::choose(self.choices, identity.peer);
        let ids =
            self.setup.history.as_ref().map(|history| history.ids.clone()).unwrap_or_default();
        let never_stops = self.choices.strikes(Mark::NeverStops, 8);
        let faces_own_server = self.profile.scrutiny != Scrutiny::Full;
        let model =
            Model { never_stops, faces_own_server, ids, large: self.large, ..Model::default() };
        let (id, text) = self.client.call(&identity, OUTER_TOOL, &arguments, &[]);
        self.callers.push(Caller {
            identity,
            arguments,
            reviewer,
            model,
            call: None,
            heard: 0,
            retry: None,
            left_out: false,
            last_form: None,
        });
        let next = self.wire(run, text, Some(Act::Call { run, peer: identity.peer }));
        self.ready.push(Pending { call: Some(id), ..next });
    }
}
