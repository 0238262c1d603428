//! Has the client and model actors answer an outside server's sampling requests.

use std::rc::Rc;

use samploop::{
    Mode,
    protocol::{Json, Revision, WriteJson},
};

use super::{
    calibration::Calibration,
    script::{Answer, Delivery, Move},
    target::Target,
};
use crate::{
    actors::{
        ToolSpec,
        interruption::{Moment, STRAY_ID},
        model::{Call, Habits, Model, Prompt, Reply},
        refusal,
        retry::{self, Change},
    },
    engine::{Step, choice::Choices},
    mark::{Group, Mark, MarkSet},
};

/// The id of the use that follows a cancel. A request that holds it has gone on from there.
pub(super) const LATE_ID: &str = "after_the_cancel";

/// After this many rounds a model that never stops does stop, unless the run is a long one.
const SHORT_RUN: usize = 24;

/// The actors' faults that an outside server does not get. Some need samploop's own gate, a clock
/// or a second user. The others a right server may read in two ways, or would run another tool for.
const OUT_OF_REACH: [Mark; 14] = {
    use Mark::*;
    [
        OldRevision,
        StrictGate,
        DenyReply,
        EditRequest,
        EditReply,
        Silence,
        RetypedReply,
        Disconnect,
        Junk,
        LostResponse,
        OtherPrincipal,
        OtherCall,
        ObeysInjection,
        DeepReply,
    ]
};

/// On 2026-07-28 a client can only cancel, retry or stay away.
const NEED_A_SESSION: [Mark; 8] = {
    use Mark::*;
    [
        DenyInWords,
        UnexplainedError,
        ProviderError,
        DuplicateReply,
        StrayReply,
        StrayCancel,
        Ping,
        Progress,
    ]
};

/// The faults that apply to a server on this revision.
pub(super) fn faults(revision: Revision) -> MarkSet {
    let applies = |mark: &Mark| match mark.group() {
        _ if !mark.in_simulation() || OUT_OF_REACH.contains(mark) => false,
        Group::Client => !revision.is_stateless() || !NEED_A_SESSION.contains(mark),
        Group::Retry => revision.is_stateless(),
        Group::Model => true,
        _ => *mark == Mark::ToolError,
    };
    MarkSet::ALL.iter().filter(applies).collect()
}

/// The connection while the call with this id is open.
pub(super) fn moment(revision: Revision, call: &str) -> Moment<'_> {
    let has_session = !revision.is_stateless();
    let stray_call = has_session.then_some(STRAY_ID);
    Moment { has_session, call: Some(call), stray_call, retyped_request: None }
}

/// A sampling request.
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub params: Json<'a>,
    /// Those of its tools that may be called.
    pub offered: &'a [Rc<ToolSpec>],
    pub revision: Revision,
    /// How many came before it in this call.
    pub round: usize,
    pub has_state: bool,
}

impl Question<'_> {
    pub fn has_tools(&self) -> bool {
        self.params.get("tools").exists()
    }

    pub fn mode(&self) -> Mode {
        if self.has_tools() { Mode::of(self.params) } else { Mode::None }
    }
}

/// The client and the model of one call.
pub(super) struct Player<'a> {
    target: &'a Target,
    model: Model,
    /// Whether the run is there to find the server's bound, however high that is.
    is_long: bool,
    /// If so, the first reply has calls for a fault to strike, and an error is the usual one.
    pub is_planned: bool,
    /// The first tools of this call, for the model to reach for once they are withdrawn.
    catalog: Vec<Rc<ToolSpec>>,
    /// The provider's error, once it has failed for good. A server may retry only some codes.
    outage: Option<String>,
}

impl<'a> Player<'a> {
    pub fn new(target: &'a Target, never_stops: bool, is_long: bool) -> Self {
        let model = Model { never_stops, ..Model::default() };
        Self { target, model, is_long, is_planned: false, catalog: Vec::new(), outage: None }
    }

    pub fn plain(target: &'a Target) -> Self {
        Self::new(target, false, false)
    }

    /// The step with no fault, which uses a tool only if it has to.
    pub fn plainest(&mut self, question: Question<'_>) -> Step<Move> {
        self.step(&mut Choices::from_bytes(&[]), question)
    }

    pub fn step(&mut self, choices: &mut Choices<'_>, question: Question<'_>) -> Step<Move> {
        choices.row("reply", 0);
        if question.round == SHORT_RUN && !self.is_long {
            self.model.never_stops = false;
        }
        // A model that never stops has to get as far as the server's bound.
        let must_go_on = self.model.never_stops && question.mode() != Mode::None;
        self.model.avoids_defects = must_go_on;
        let error = if must_go_on { None } else { self.error(choices) };
        let action = match error {
            Some(error) => Move { answer: Answer::Error(error), delivery: None },
            None => self.result(choices, question, must_go_on),
        };
        Step { action, marks: choices.take_marks() }
    }

    fn error(&mut self, choices: &mut Choices<'_>) -> Option<String> {
        if self.outage.is_some() {
            return self.outage.clone();
        }
        let fault = choices.fault("user", 14, &refusal::MENU)?;
        let (error, _) = match self.is_planned {
            true => refusal::error(&mut Choices::from_bytes(&[]), fault)?,
            false => refusal::error(choices, fault)?,
        };
        if fault == Mark::ProviderError && (self.is_long || choices.chance("stays down", 25)) {
            self.outage = Some(error.clone());
        }
        Some(error)
    }

    fn result(&mut self, choices: &mut Choices<'_>, question: Question<'_>, is_calm: bool) -> Move {
        let mut callable = question.offered.iter().filter(|tool| !tool.inputs.valid.is_empty());
        let tool = callable.next().filter(|_| question.mode() != Mode::None);
        let delivery = if is_calm { None } else { delivery(choices, question, tool.is_some()) };
        // Only a use makes the server show whether it went on.
        let id = match &delivery {
            Some(Delivery::Interrupted(Mark::Cancel)) => Some(LATE_ID.into()),
            Some(Delivery::Changed(change)) if change.is_forgery() => {
                Some(format!("step_{}", question.round))
            }
            _ => None,
        };
        let reply = match id.zip(tool) {
            Some((id, tool)) => one_use(&id, &tool.name, &tool.inputs.valid[0]),
            None => self.reply(choices, question),
        };
        Move { answer: Answer::Result(reply), delivery }
    }

    fn reply(&mut self, choices: &mut Choices<'_>, question: Question<'_>) -> String {
        let mut offered = question.offered.to_vec();
        // A server may count only some rounds, so every round has to be able to fail alike.
        if self.is_long && offered.iter().any(|tool| tool.inputs.blatant > 0) {
            offered.retain(|tool| tool.inputs.blatant > 0);
        }
        if self.catalog.is_empty() {
            self.catalog.clone_from(&offered);
        }
        // A request without tools is no turn of a loop, and may be any other use of sampling.
        let catalog = if question.has_tools() { &self.catalog[..] } else { &[] };
        let (revision, mode) = (question.revision, question.mode());
        let calls = if self.is_long { 1..=1 } else { 1..=4 };
        let use_percent = if self.is_planned && question.round == 0 { 100 } else { 72 };
        let habits = Habits { use_percent, calls, blatant_only: true };
        let prompt = Prompt { revision, mode, offered: &offered, catalog };
        self.model.planned_answer.clone_from(&self.target.typed_answer);
        let mut reply = self.model.reply(choices, &habits, &prompt);
        fail_a_call(choices, &mut reply, question, &self.target.calibration);
        let mut line = String::new();
        line.unbroken(&reply.sampling());
        line
    }
}

/// May turn a sound call into one that is known to fail. A tool that we serve fails on the mark alone.
fn fail_a_call(
    choices: &mut Choices<'_>,
    reply: &mut Reply,
    question: Question<'_>,
    calibration: &Calibration,
) {
    let is_offered = |name: &str| question.offered.iter().any(|tool| tool.name == name);
    let Some(call) = reply.calls_mut().find(|call| call.is_valid && is_offered(&call.tool)) else {
        return;
    };
    let is_served = calibration.is_served(&call.tool);
    let failing: Vec<_> = calibration.failing.iter().filter(|(name, _)| is_offered(name)).collect();
    let can_fail = is_served || !failing.is_empty();
    if can_fail && choices.strikes(Mark::ToolError, 15) && !is_served {
        let (tool, input) = failing[choices.vary("failing call", failing.len())];
        call.tool = tool.into();
        call.input.clone_from(input);
    }
}

fn delivery(choices: &mut Choices<'_>, question: Question<'_>, can_call: bool) -> Option<Delivery> {
    let mut menu = moment(question.revision, "").menu().to_vec();
    if question.revision.is_stateless() {
        let shows_forgery = question.has_state && can_call;
        let flaws = retry::FLAWS.map(|(fault, weight)| match fault {
            Mark::TamperedState => (fault, 2 * weight * u32::from(shows_forgery)),
            _ => (fault, weight),
        });
        menu.extend(retry::ANSWERS.into_iter().chain(retry::repeats(true)).chain(flaws));
    } else {
        menu.push((Mark::DuplicateReply, 2));
    }
    let fault = choices.fault("delivery", 25, &menu)?;
    let change = match fault {
        Mark::DuplicateReply => Some(Change::Twice),
        _ => Change::choose(choices, fault, true, true),
    };
    Some(change.map_or(Delivery::Interrupted(fault), Delivery::Changed))
}

/// A reply that is one sound use.
pub(super) fn one_use(id: &str, tool: &str, input: &str) -> String {
    let call = Call {
        id: id.into(),
        tool: tool.into(),
        input: input.into(),
        is_valid: true,
        has_meta: false,
    };
    Reply::calling(smallvec::smallvec![call]).sampling()
}
