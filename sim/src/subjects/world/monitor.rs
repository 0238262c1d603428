//! Gives steps to the subject, while the audit of the wire and the judge look on.

use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

use samploop::{
    admit::Party,
    machine::Millis,
    protocol::{Document, Json, SAMPLING_METHOD},
};
use twox_hash::XxHash3_64;

use super::OwnCode;
use crate::{
    actors::{
        Exchange, Input, Output, Step,
        server::{Scenario, Setup},
    },
    engine::Violation,
    judge::{Demand, Invariant, Judge, Sampling, unparsable, wire::Audit},
    mark::{Counts, Mark},
    subjects::machine::Subject,
};

pub(super) struct Monitor<'a> {
    pub setup: Rc<Setup>,
    pub own: &'a OwnCode,
    subject: Box<dyn Subject>,
    audit: &'a mut Audit,
    judge: Judge,
    counts: &'a mut Counts,
    outputs: Vec<Output>,
    care: Care,
    trace: Trace,
}

/// How closely a run is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Care {
    /// Without digests or the audit of the wire, if the exact model says what each message has to be.
    Cursory,
    Thorough,
    /// Thorough, and the trace keeps what happened.
    Kept,
}

/// What one seed came to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    pub violation: Option<Violation>,
    /// A hash of everything that went in and came out.
    pub digest: u64,
    pub sampling_requests: u64,
    pub steps: usize,
    /// Whether the actors had nothing more to send.
    pub whole: bool,
    /// Whether there was a fault that belongs to no step.
    pub disturbed: bool,
    /// Each call that ran or was refused, in a user's own catalog.
    pub calls: Vec<compact_str::CompactString>,
    /// The rest is only there if it was kept.
    pub scenario: Scenario,
    pub exchanges: Vec<Exchange>,
    /// Each `requestState` that the subject gave out, as JSON.
    pub states: Vec<String>,
    /// The output of the last exchange that is at fault, if one is.
    pub culprit: Option<usize>,
}

impl Trace {
    pub(super) fn of_violation(scenario: &Scenario, violation: Violation) -> Self {
        Self { violation: Some(violation), scenario: scenario.clone(), ..Self::default() }
    }

    fn absorb(&mut self, value: u64) {
        self.digest = (self.digest.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}

impl<'a> Monitor<'a> {
    pub fn new(
        (subject, exact): (Box<dyn Subject>, bool),
        setup: Rc<Setup>,
        own: &'a OwnCode,
        audit: &'a mut Audit,
        counts: &'a mut Counts,
        care: Care,
    ) -> Self {
        let care = if care == Care::Cursory && !exact { Care::Thorough } else { care };
        audit.finish();
        let (policy, stated) = (audit.policy_mut(), setup.config.policy());
        policy.redactor.clone_from(&stated.redactor);
        policy.budget = setup.scenario.budget;
        // A tool's own ceiling and a provider's usage do not show on the wire. The judge has both.
        (policy.budget.max_calls_per_tool, policy.budget.max_total_tokens) = (u64::MAX, u64::MAX);
        let judge = Judge::new(&setup, exact, care != Care::Cursory);
        Self {
            setup,
            own,
            subject,
            audit,
            judge,
            counts,
            outputs: Vec::with_capacity(8),
            care,
            trace: Trace::default(),
        }
    }

    pub fn wake_at(&self) -> Option<Millis> {
        self.subject.wake_at()
    }

    /// Whether the subject is held to the exact model of samploop's loop.
    pub fn is_exact(&self) -> bool {
        self.judge.is_exact()
    }

    pub fn steps(&self) -> usize {
        self.trace.steps
    }

    /// Counts faults that belong to no step.
    pub fn count(&mut self, marks: impl IntoIterator<Item = Mark>) {
        for mark in marks {
            self.disturb();
            self.counts.add([mark]);
        }
    }

    /// Notes that there is such a fault, after which a run may rightly have no answer.
    pub fn disturb(&mut self) {
        self.trace.disturbed = true;
        self.judge.note_fault();
    }

    pub fn can_follow(&self, step: &Step) -> bool {
        self.judge.can_follow(step)
    }

    /// `step` with the states that the subject gave out this time in place of the `recorded` ones.
    pub fn with_current_states(&self, step: &Step, recorded: &[String]) -> Step {
        let mut step = step.clone();
        if let Input::Wire { text, .. } = &mut step.action.input
            && let Some((old, new)) =
                recorded.iter().zip(&self.trace.states).find(|(old, _)| text.contains(*old))
        {
            *text = text.replace(old, new);
        }
        step
    }

    /// Delivers `step`, and passes on each demand while nothing is wrong.
    pub fn perform(
        &mut self,
        mut step: Step,
        mut demand: impl FnMut(Demand<'_>, &mut Counts) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        self.subject.prepare(&mut step.action.input);
        self.setup.clock.store(step.action.at, Relaxed);
        self.trace.steps += 1;
        self.counts.add(step.marks.iter().copied());
        let text =
            if let Input::Wire { text, .. } = &step.action.input { text.as_str() } else { "" };
        self.trace.absorb(step.action.at ^ XxHash3_64::oneshot(text.as_bytes()));
        let document = step.action.input.document();
        let message = document.as_ref().map_or(Json::ABSENT, Document::root);
        // Whatever this finds is the actor's doing.
        self.observe(Party::Client, message);
        self.judge.input(&step, message);

        // Kept first, so that a step that panics is in the trace.
        if self.care == Care::Kept {
            self.trace.exchanges.push(Exchange { step: step.clone(), outputs: Vec::new() });
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        self.subject.handle_read(step.action.at, &step.action.input, message, &mut outputs);
        if let Some(exchange) = self.trace.exchanges.last_mut() {
            exchange.outputs.clone_from(&outputs);
        }

        let mut verdict = Ok(());
        for (index, output) in outputs.iter().enumerate() {
            let document =
                if let Output::Wire(text) = output { Some(Document::parse(text)) } else { None };
            let document = document.transpose().map_err(unparsable);
            let message = document.iter().flatten().next().map_or(Json::ABSENT, Document::root);
            self.absorb(output, message);
            // A broken rule of the wire is the plainer way to say the same thing, so it wins.
            let on_wire =
                document.as_ref().err().cloned().or_else(|| self.observe(Party::Server, message));
            if let Some(violation) = on_wire {
                verdict = Err(violation);
                self.trace.culprit = Some(index);
                break;
            }
            if verdict.is_ok() {
                verdict = self.pass_on(output, message, &mut demand);
                self.trace.culprit = verdict.is_err().then_some(index);
            }
        }
        outputs.clear();
        self.outputs = outputs;
        self.judge.count_reached(self.counts);
        verdict?;
        self.judge.settled(self.subject.wake_at())?;
        self.subject.check(false)
    }

    /// Adds `output` to the trace's digest and counts.
    fn absorb(&mut self, output: &Output, message: Json<'_>) {
        let hash = |bytes: &[u8]| XxHash3_64::oneshot(bytes);
        self.trace.absorb(match output {
            Output::Wire(text) => hash(text.as_bytes()),
            Output::Execute(call) | Output::Approve(call) => {
                call.handle ^ hash(call.input.as_bytes())
            }
            Output::Record(record) => hash(&record.transcript_sha256.0) ^ record.counters.spend,
            Output::Abort(handle) | Output::Sources(handle, _) => *handle,
            Output::Audit(_) => 1,
        });
        let [method, result] = message.fields(["method", "result"]);
        let samples = method.is(SAMPLING_METHOD) || result.get("inputRequests").exists();
        self.trace.sampling_requests += u64::from(samples);
    }

    /// Judges `output`, and gives the actors what it demands of them.
    fn pass_on(
        &mut self,
        output: &Output,
        message: Json<'_>,
        answer: &mut impl FnMut(Demand<'_>, &mut Counts) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let demand = self.judge.output(output, message)?;
        if let Output::Record(record) = output {
            self.own.check_record(record)?;
        }
        let Some(demand) = demand else { return Ok(()) };
        if let Demand::Sample(Sampling { state, .. }) = demand
            && self.care == Care::Kept
            && state.exists()
        {
            self.trace.states.push(state.raw().into());
        }
        answer(demand, self.counts)
    }

    /// The first rule that the server has broken.
    fn observe(&mut self, from: Party, message: Json<'_>) -> Option<Violation> {
        if !message.exists() || self.care == Care::Cursory {
            return None;
        }
        let failure = self.audit.observe(self.trace.steps as u64, Some(from), message).err();
        let finding = self.audit.findings().find(|finding| finding.party == Party::Server);
        finding.map(Violation::from).or(failure.map(|error| Invariant::NeverEnds.broken(error)))
    }

    pub fn finish(&mut self) -> Result<(), Violation> {
        self.trace.whole = true;
        self.judge.finish()?;
        self.subject.check(true)
    }

    pub fn into_trace(mut self, violation: Option<Violation>) -> Trace {
        if self.care == Care::Kept {
            self.trace.scenario = self.setup.scenario.clone();
        }
        Trace { violation, calls: self.judge.take_calls(), ..self.trace }
    }
}
