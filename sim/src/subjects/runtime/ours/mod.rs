//! samploop's own server as it ships: `Runner`, `Server` and `transport()` on rmcp.
//!
//! Where the conditions must change nothing, the loop without I/O gets each input first. The actors
//! and the exact model see that loop, and [`Lockstep`] holds the runtime to it. Otherwise they see
//! the runtime itself, and judge only its safety.

mod ending;

use std::{
    rc::Rc,
    sync::{Arc, Mutex, atomic::Ordering},
};

use samploop::{
    gate::Decision,
    machine::Millis,
    protocol::{Document, Envelope, Json, RunId},
    runtime::Reply,
};

use super::{
    defects,
    executor::Executor,
    gated::Gated,
    ledger::Store,
    lines,
    observations::{Answer, lock},
    played::Played,
    replica::Replica,
};
use crate::{
    actors::{
        Input, Output,
        server::{Condition, Defect, LedgerFault, Setup},
    },
    judge::{
        Invariant, Verdict,
        runtime::{Event, Lockstep, Name, Promises},
        unparsable,
    },
    subjects::machine::{Host, Subject},
};

pub(crate) struct OnRuntime {
    setup: Rc<Setup>,
    played: Played,
    store: Option<Arc<Mutex<Store>>>,
    replicas: Vec<Replica>,
    gated: Option<Gated>,
    twin: Option<(Host, Lockstep)>,
    promises: Promises,
    /// This step's, once they have been judged.
    events: Vec<Event>,
    verdict: Verdict,
    now: Millis,
    steps: usize,
    is_reading: bool,
    /// Those still to come, each after its first step.
    defects: Vec<(usize, Defect)>,
    executor: Executor,
}

impl OnRuntime {
    pub fn new(setup: Rc<Setup>) -> Verdict<Self> {
        let scenario = &setup.scenario;
        let played = Played::new(scenario.conditions());
        let executor =
            Executor::new(&played.observations).map_err(|error| Invariant::Crash.broken(error))?;
        let is_shared = scenario.replicas > 1;
        let mut subject = Self {
            store: is_shared
                .then(|| Arc::new(Mutex::new(Store::new(&played.observations, scenario)))),
            replicas: Vec::new(),
            gated: None,
            twin: scenario.is_exact().then(|| (Host::new(setup.clone()), Lockstep::default())),
            promises: Promises::default(),
            events: Vec::new(),
            verdict: Ok(()),
            now: 0,
            steps: 0,
            is_reading: true,
            defects: Vec::new(),
            setup: setup.clone(),
            played,
            executor,
        };
        subject.promises.may_interrupt = scenario.is_exact();
        subject.promises.may_refuse = scenario.is_exact();
        for condition in scenario.conditions() {
            match condition {
                Condition::Gated(gating) => {
                    subject.gated = Some(Gated::connect(&subject.executor, gating)?);
                }
                Condition::DropsFutures => subject.promises.may_drop = true,
                Condition::SpareModel => subject.promises.has_spare_model = true,
                &Condition::Defect { step, defect } => subject.defects.push((step, defect)),
                Condition::Ledger { fault: LedgerFault::Slow(_), .. } => {}
                Condition::Ledger { .. } | Condition::MaxOpenRuns(_) => {
                    subject.promises.may_refuse = true;
                }
                _ => {}
            }
        }
        for number in 0..scenario.replicas.max(1) {
            let replica = subject.start(number)?;
            subject.replicas.push(replica);
        }
        Ok(subject)
    }

    fn has(&self, condition: &Condition) -> bool {
        self.setup.scenario.conditions().contains(condition)
    }

    fn start(&self, number: usize) -> Verdict<Replica> {
        let Self { setup, played, store, now, .. } = self;
        let replica = self.executor.settle_after(|| {
            let replica = Replica::start(setup, played, store.as_ref(), number, *now)?;
            if let Some(pipe) =
                replica.pipe.as_ref().filter(|_| setup.scenario.revision.is_stateless())
            {
                pipe.send(lines::DISCOVER);
            }
            Ok::<_, samploop::runtime::Error>(replica)
        });
        played.observations.take();
        replica.map_err(|error| Invariant::RefusedWithoutCause.broken(error))
    }

    /// `expected` is what the loop without I/O has made of `input`.
    fn step(
        &mut self,
        now: Millis,
        input: &Input,
        message: Json<'_>,
        expected: &[Output],
    ) -> Verdict {
        if let Some((_, lockstep)) = &mut self.twin {
            lockstep.expect(now, expected)?;
        }
        self.apply_conditions();
        self.steps += 1;
        self.advance_to(now)?;
        match input {
            Input::Wire { text, principal, replica } => {
                let message = Envelope::read(message);
                let prompt = message.params.get("arguments").get("prompt").as_str();
                self.played.announce(principal, &prompt.unwrap_or_default(), first_run(expected));
                self.send(text, message, *replica)?;
            }
            Input::ToolDone { handle, result } => {
                self.answer(Name::Call(*handle), Answer::Tool(result.clone()));
            }
            &Input::Approval { handle, granted } => {
                let decision = if granted { Decision::Approve } else { Decision::Deny };
                self.answer(Name::Approval(handle), Answer::Decision(decision));
            }
            Input::Disconnect => self.disconnect()?,
            &Input::Crash(number) => self.crash(number % self.replicas.len())?,
            Input::Tick => {}
        }
        if let Some(store) = &self.store {
            lock(store).expire();
        }
        self.judge()?;
        // A report that is held back rightly lapses when a nested loop gets its reply.
        if self.setup.tools.iter().all(|tool| tool.nested.is_none()) {
            self.promises.settled(now)?;
        }
        self.twin.as_ref().map_or(Ok(()), |(_, lockstep)| lockstep.settled(now, self.is_reading))
    }

    fn apply_conditions(&mut self) {
        for condition in self.setup.clone().scenario.conditions() {
            match *condition {
                Condition::ReaderStops(step) if step <= self.steps => self.set_reading(false),
                Condition::Clock { replica, step, by } if step == self.steps => {
                    self.replicas[replica % self.replicas.len()].skew.store(by, Ordering::Relaxed);
                }
                _ => {}
            }
        }
    }

    fn advance_to(&mut self, now: Millis) -> Verdict {
        self.now = now;
        if let Some(store) = &self.store {
            lock(store).set_time(now);
        }
        self.executor.advance_to(now);
        self.judge()
    }

    fn judge(&mut self) -> Verdict {
        if let Some(store) = &self.store {
            // In lockstep, the exact model knows the causes better.
            self.promises.may_interrupt = self.twin.is_some() || lock(store).has_lost_a_claim();
        }
        let mut verdict = Ok(());
        for event in self.played.observations.take() {
            verdict = verdict.and_then(|()| self.observe(&event));
            self.events.push(event);
        }
        verdict
    }

    fn observe(&mut self, event: &Event) -> Verdict {
        self.promises.observe(self.now, event)?;
        self.twin.as_mut().map_or(Ok(()), |(_, lockstep)| lockstep.observe(event))
    }

    fn set_reading(&mut self, is_reading: bool) {
        self.is_reading = is_reading;
        for pipe in self.replicas.iter().flat_map(|replica| &replica.pipe) {
            pipe.set_reading(is_reading);
        }
    }

    fn catch_up(&mut self) -> Verdict {
        if !self.is_reading {
            self.set_reading(true);
            self.executor.settle_after(|| ());
        }
        self.judge()
    }

    fn answer(&self, name: Name, answer: Answer) {
        let name = match &self.twin {
            Some((_, lockstep)) => lockstep.translate(&name),
            None => Some(&name),
        };
        if let Some(&(Name::Call(handle) | Name::Approval(handle))) = name {
            self.executor.settle_after(|| self.played.observations.answer(handle, answer));
        }
    }

    fn send(&mut self, text: &str, message: Envelope<'_>, replica: usize) -> Verdict {
        let name = lines::named_in(message);
        let cancels = message.method.is("notifications/cancelled");
        self.promises.may_cancel |= cancels;
        let is_unread = self
            .twin
            .as_ref()
            .zip(name.as_ref())
            .is_some_and(|((_, lockstep), name)| lockstep.is_unread(name));
        // rmcp drops a response that is still waiting when its call is cancelled, and reads
        // no further until it has written its refusal of junk.
        if is_unread || ["", "null"].contains(&message.id.raw()) {
            self.catch_up()?;
        }
        let translated = self.twin.as_ref().zip(name.as_ref());
        let mut line = match translated
            .and_then(|((_, lockstep), old)| Some((old, lockstep.translate(old)?)))
        {
            Some((_, &Name::Call(handle))) => {
                self.executor.settle_after(|| {
                    self.played.observations.answer(handle, providers_answer(text))
                });
                return Ok(());
            }
            Some((old, new)) => lines::renamed(text, old, new),
            None => text.into(),
        };
        if message.method.is("tools/call") && self.has(&Condition::Progress) {
            self.promises.ask_progress(self.now, message.id.raw(), name.is_none());
            line = lines::with_progress_token(&line).unwrap_or(line);
        }
        if self.has(&Condition::Echoes) {
            line = lines::with_echo(&line).unwrap_or(line);
        }
        let spoilt = self.defects.iter().enumerate().find_map(|(index, &(step, defect))| {
            Some((index, defects::apply(defect, &line, message)?)).filter(|_| step < self.steps)
        });
        let Some((index, line)) = spoilt else {
            self.write(line, replica, cancels);
            return Ok(());
        };
        let (_, defect) = self.defects.remove(index);
        if defect == Defect::NotSignedIn {
            self.played.sign_out();
        }
        let seen = self.events.len();
        self.write(line, replica, false);
        self.judge()?;
        defects::check(defect, message, &self.events[seen..])
    }

    fn write(&self, mut line: String, replica: usize, cancels: bool) {
        line.push('\n');
        // A cancellation goes wherever its call went.
        let chosen = |number: usize| cancels || number == replica % self.replicas.len();
        let replicas = self.replicas.iter().enumerate().filter(|&(number, _)| chosen(number));
        let is_split =
            self.setup.scenario.conditions().iter().any(|it| matches!(it, Condition::SmallPipe(_)));
        let (first, rest) =
            line.as_bytes().split_at(if is_split { line.len() / 2 } else { line.len() });
        for pipe in replicas.flat_map(|(_, replica)| &replica.pipe) {
            for part in [first, rest].into_iter().filter(|part| !part.is_empty()) {
                self.executor.settle_after(|| pipe.write(part));
            }
        }
    }

    fn disconnect(&mut self) -> Verdict {
        self.catch_up()?;
        if let Some((_, lockstep)) = &mut self.twin {
            lockstep.disconnect();
        }
        self.executor
            .settle_after(|| self.replicas.iter_mut().for_each(|replica| replica.pipe = None));
        Ok(())
    }

    /// Destructors run here, as they would not in a crash, so what they do is no part of the step.
    /// A lone process has to record its open runs as it goes.
    fn crash(&mut self, number: usize) -> Verdict {
        self.catch_up()?;
        let mut restarted = self.start(number)?;
        if self.replicas[number].pipe.is_none() {
            restarted.pipe = None;
        }
        let crashed = std::mem::replace(&mut self.replicas[number], restarted);
        self.executor.settle_after(|| crashed.crash());
        for event in self.played.observations.take() {
            if !matches!(event, Event::Line(_)) {
                self.promises.observe(self.now, &event)?;
            }
            if let (Event::Record(_), Some((_, lockstep))) = (&event, &mut self.twin) {
                // It may have owed this one already.
                let _ = lockstep.observe(&event);
            }
        }
        Ok(())
    }

    fn pass_to_gated_client(&mut self, outputs: &[Output]) -> Verdict {
        let Some(gated) = &mut self.gated else { return Ok(()) };
        for output in outputs {
            let Output::Wire(line) = output else { continue };
            let document = Document::parse(line).map_err(unparsable)?;
            for params in lines::sampling_params(document.root()) {
                gated.exchange(&self.executor, self.now, params)?;
            }
        }
        Ok(())
    }
}

impl Subject for OnRuntime {
    fn prepare(&self, input: &mut Input) {
        lines::flatten(input);
    }

    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>) {
        let document = input.document();
        let message = document.as_ref().map_or(Json::ABSENT, Document::root);
        if let Some((host, _)) = &mut self.twin {
            host.handle_read(now, input, message, outputs);
        }
        let verdict = self.step(now, input, message, outputs);
        let events = std::mem::take(&mut self.events);
        if self.twin.is_none() {
            outputs.extend(lines::outputs(events));
        }
        self.verdict = verdict.and_then(|()| self.pass_to_gated_client(outputs));
    }

    fn wake_at(&self) -> Option<Millis> {
        match &self.twin {
            Some((host, _)) => host.wake_at(),
            None => lock(self.store.as_ref()?).wake_at(),
        }
    }

    fn check(&mut self, is_over: bool) -> Verdict {
        self.verdict.clone()?;
        if is_over { self.finish() } else { Ok(()) }
    }
}

/// The first run that `outputs` speak of. If their input starts a run, it is that one.
fn first_run(outputs: &[Output]) -> Option<RunId> {
    outputs.iter().find_map(|output| match output {
        Output::Audit(audit) => Some(audit.run),
        Output::Record(record) => Some(record.run),
        _ => None,
    })
}

/// A provider's answer, which the actors write as a response.
fn providers_answer(response: &str) -> Answer {
    let document = Document::parse(response);
    let response = document.as_ref().map_or(Json::ABSENT, Document::root);
    let [result, usage, error] = response.fields(["result", "usage", "error"]);
    Answer::Sample(match serde_json::from_str(error.get("data").raw()) {
        Ok(failure) => Err(failure),
        Err(_) => {
            Ok(Reply { result: result.raw().into(), usage: serde_json::from_str(usage.raw()).ok() })
        }
    })
}
