//! Gives steps to the subject, with both judges looking on.

use std::rc::Rc;

use samploop::{
    admit::Party,
    machine::Millis,
    protocol::{Document, Json, SAMPLING_METHOD},
};
use twox_hash::XxHash3_64;

use crate::{
    actors::{
        Exchange, Execution, Input, Output, Step,
        server::{Scenario, Setup},
    },
    engine::Violation,
    judge::{
        Invariant,
        model::{Heard, Oracle},
        unparsable,
        wire::Audit,
    },
    mark::{Counts, Mark},
    subjects::machine::Subject,
};

pub(super) struct Monitor<'a> {
    pub setup: Rc<Setup>,
    subject: Box<dyn Subject>,
    pub exact: bool,
    audit: &'a mut Audit,
    oracle: Oracle,
    counts: &'a mut Counts,
    outputs: Vec<Output>,
    keep: bool,
    trace: Trace,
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
    /// The tool of each call that ran, in a user's own catalog.
    pub ran: Vec<compact_str::CompactString>,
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

/// Something that an actor has to answer.
pub(super) enum Demand<'a> {
    Request(Heard<'a>),
    Execute(usize, &'a Execution),
    Approve(usize, &'a Execution),
}

impl<'a> Monitor<'a> {
    pub fn new(
        (subject, exact): (Box<dyn Subject>, bool),
        setup: Rc<Setup>,
        audit: &'a mut Audit,
        counts: &'a mut Counts,
        keep: bool,
    ) -> Self {
        audit.finish();
        let (policy, own) = (audit.policy_mut(), setup.config.policy());
        policy.redactor.clone_from(&own.redactor);
        policy.budget = own.budget;
        // A tool's own ceiling and a provider's usage do not show on the wire. The oracle has both.
        (policy.budget.max_calls_per_tool, policy.budget.max_total_tokens) = (u64::MAX, u64::MAX);
        let oracle = Oracle::new(setup.clone(), exact);
        Self {
            setup,
            subject,
            exact,
            audit,
            oracle,
            counts,
            outputs: Vec::with_capacity(8),
            keep,
            trace: Trace::default(),
        }
    }

    pub fn wake_at(&self) -> Option<Millis> {
        self.subject.wake_at()
    }

    pub fn steps(&self) -> usize {
        self.trace.steps
    }

    /// Counts faults that belong to no step.
    pub fn count(&mut self, marks: impl IntoIterator<Item = Mark>) {
        self.counts.add(marks.into_iter().inspect(|_| self.oracle.note_fault()));
    }

    pub fn can_follow(&self, step: &Step) -> bool {
        self.oracle.can_follow(step)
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
        step: Step,
        mut demand: impl FnMut(Demand<'_>, &mut Counts) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        self.trace.steps += 1;
        self.counts.add(step.marks.iter().copied());
        let text =
            if let Input::Wire { text, .. } = &step.action.input { text.as_str() } else { "" };
        self.trace.absorb(step.action.at ^ XxHash3_64::oneshot(text.as_bytes()));
        let document = step.action.input.document();
        let message = document.as_ref().map_or(Json::ABSENT, Document::root);
        if message.exists() {
            // Whatever this finds is the actor's doing.
            self.observe(Party::Client, message);
        }
        self.oracle.input(&step, message);

        // Kept first, so that a step that panics is in the trace.
        if self.keep {
            self.trace.exchanges.push(Exchange { step: step.clone(), outputs: Vec::new() });
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        self.subject.handle_read(step.action.at, &step.action.input, message, &mut outputs);
        if let Some(exchange) = self.trace.exchanges.last_mut() {
            exchange.outputs.clone_from(&outputs);
        }

        let mut verdict = Ok(());
        for (index, output) in outputs.iter().enumerate() {
            // A broken rule of the wire is the plainer way to say the same thing, so it wins.
            if let Err((violation, on_wire)) = self.judge(output, verdict.is_ok(), &mut demand) {
                (verdict, self.trace.culprit) = (Err(violation), Some(index));
                if on_wire {
                    break;
                }
            }
        }
        outputs.clear();
        self.outputs = outputs;
        self.counts.add(self.oracle.reached());
        verdict.and_then(|()| self.oracle.settled(self.subject.wake_at()))
    }

    fn judge(
        &mut self,
        output: &Output,
        with_oracle: bool,
        demand: &mut impl FnMut(Demand<'_>, &mut Counts) -> Result<(), Violation>,
    ) -> Result<(), (Violation, bool)> {
        let document;
        let mut message = Json::ABSENT;
        match output {
            Output::Wire(text) => {
                self.trace.absorb(XxHash3_64::oneshot(text.as_bytes()));
                document = Document::parse(text).map_err(|error| (unparsable(error), true))?;
                message = document.root();
                let [method, result] = message.fields(["method", "result"]);
                let samples = method.is(SAMPLING_METHOD) || result.get("inputRequests").exists();
                self.trace.sampling_requests += u64::from(samples);
                if let Some(violation) = self.observe(Party::Server, message) {
                    return Err((violation, true));
                }
            }
            Output::Execute(call) | Output::Approve(call) => {
                self.trace.absorb(call.handle ^ XxHash3_64::oneshot(call.input.as_bytes()))
            }
            Output::Record(record) => self
                .trace
                .absorb(XxHash3_64::oneshot(&record.transcript_sha256.0) ^ record.counters.spend),
            Output::Abort(handle) => self.trace.absorb(*handle),
            Output::Audit(_) => self.trace.absorb(1),
        }
        if !with_oracle {
            return Ok(());
        }
        let heard = self.oracle.output(output, message).map_err(|violation| (violation, false))?;
        let next = match (heard, output) {
            (Some(heard), _) => {
                if self.keep && heard.state.exists() {
                    self.trace.states.push(heard.state.raw().into());
                }
                Some(Demand::Request(heard))
            }
            (_, Output::Execute(call)) => {
                self.trace.ran.extend((!self.setup.is_stock).then(|| call.tool.clone()));
                self.oracle.run_of(call).map(|run| Demand::Execute(run, call))
            }
            (_, Output::Approve(call)) => {
                self.oracle.run_of(call).map(|run| Demand::Approve(run, call))
            }
            _ => None,
        };
        next.map_or(Ok(()), |next| demand(next, self.counts))
            .map_err(|violation| (violation, false))
    }

    /// The first rule that the server has broken.
    fn observe(&mut self, from: Party, message: Json<'_>) -> Option<Violation> {
        let failure = self.audit.observe(self.trace.steps as u64, Some(from), message).err();
        let finding = self.audit.findings().find(|finding| finding.party == Party::Server);
        finding.map(Violation::from).or(failure.map(|error| Invariant::NeverEnds.broken(error)))
    }

    pub fn finish(&mut self) -> Result<(), Violation> {
        self.trace.whole = true;
        self.oracle.finish()
    }

    pub fn into_trace(mut self, violation: Option<Violation>) -> Trace {
        if self.keep {
            self.trace.scenario = self.setup.scenario.clone();
        }
        Trace { violation, ..self.trace }
    }
}
