//! Decides how to answer an outside server's sampling requests.

use std::{collections::BTreeSet, rc::Rc};

use rustc_hash::FxHashMap;
use samploop::{
    Mode,
    protocol::{Document, Json, Revision, WriteJson},
};

use super::{
    Server,
    judge::uses,
    script::{Answer, Declared, Step, Twist},
};
use crate::{
    actors::{
        ToolSpec,
        model::{Habits, Model, Prompt},
    },
    engine::choice::{Choices, Tape},
    mark::{Mark, MarkSet},
    subjects::outside::process::lock,
};

/// The id of the use that follows a cancel. A request that holds it has gone on from there.
pub(super) const LATE_ID: &str = "after_the_cancel";

const HABITS: Habits = Habits { use_percent: 72, calls: 1..=4, blatant_only: true };

/// Past this many rounds a run is only there to find the server's bound.
pub(super) const SHORT_RUN: usize = 24;

/// The faults that mean something to an outside server on both revisions.
pub(super) const FAULTS: &[Mark] = {
    use Mark::*;
    &[
        NoSampling,
        NoTools,
        OddClientIds,
        Deny,
        Cancel,
        NeverStops,
        UnknownTool,
        InvalidInput,
        ReusedId,
        OddId,
        UseMeta,
        LoneBlock,
        TextBesideUses,
        UsesUnderEndTurn,
        NoStopReason,
        ManyBlocks,
        LooseJson,
        EmptyId,
        DuplicateId,
        TruncatedCall,
        TruncatedAnswer,
        OddStopReason,
        ToolStopWithoutUse,
        UseUnderNone,
        TextUnderRequired,
        WrongRole,
        MalformedReply,
    ]
};
pub(super) const SESSION_FAULTS: &[Mark] = {
    use Mark::*;
    &[ProviderError, DuplicateReply, StrayReply, StrayCancel, Ping, Progress]
};
pub(super) const RETRY_FAULTS: &[Mark] = {
    use Mark::*;
    &[MissingAnswer, ExtraAnswers, MalformedAnswers, LostResponse, TamperedState, DroppedCapability]
};

/// The inner tools that the model may call, learnt from the requests.
pub(super) struct Toolbox<'a> {
    server: &'a Server,
    /// The names that must not be called.
    forbidden: BTreeSet<String>,
    /// By the hash of a definition.
    known: FxHashMap<u64, Rc<ToolSpec>>,
}

impl<'a> Toolbox<'a> {
    pub fn new(server: &'a Server) -> Self {
        let forbidden = server.consent.skip_tool.iter().cloned().collect();
        Self { server, forbidden, known: FxHashMap::default() }
    }

    /// Those of the request's tools that may be called.
    pub fn offered(&mut self, params: Json<'_>) -> Vec<Rc<ToolSpec>> {
        // A server may write something new into each definition.
        if self.known.len() > 4096 {
            self.known.clear();
        }
        let mut offered = Vec::new();
        for tool in params.get("tools").items() {
            let name = tool.get("name").as_str().unwrap_or_default();
            if !self.server.consent.allows(tool) {
                if self.forbidden.insert(name.to_string()) {
                    lock(&self.server.withheld).insert(name.into());
                }
            } else if offered.len() < 1024 {
                let entry = self.known.entry(twox_hash::XxHash3_64::oneshot(tool.raw().as_bytes()));
                let kit = entry.or_insert_with(|| Rc::new(ToolSpec::from_definition(tool.raw())));
                offered.push(kit.clone());
            }
        }
        offered.retain(|tool| !self.forbidden.contains(tool.name.as_str()));
        offered
    }

    /// A tool that `reply` names, in any letter case, and that must not be called.
    pub fn forbidden_in(&self, reply: &str) -> Option<&str> {
        self.forbidden.first()?;
        let reply = Document::parse(reply).ok()?;
        reply.root().get("content").one_or_many().find_map(|block| {
            let name = block.get("name").as_str()?;
            self.forbidden
                .iter()
                .find(|other| other.eq_ignore_ascii_case(&name))
                .map(String::as_str)
        })
    }
}

/// A sampling request, as the actor sees it.
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub params: Json<'a>,
    pub revision: Revision,
    /// How many came before it in this call.
    pub round: usize,
    pub has_state: bool,
}

/// The client and the model of one call.
#[derive(Default)]
pub(super) struct Actor {
    pub model: Model,
    pub faults: MarkSet,
    /// The tools of this call so far, for the model to reach for once they are withdrawn.
    catalog: Vec<Rc<ToolSpec>>,
    /// The provider's error, once it has failed for good. A server may retry only some codes.
    outage: Option<Answer>,
}

impl Actor {
    pub fn new(faults: MarkSet, never_stops: bool) -> Self {
        Self { model: Model { never_stops, ..Model::default() }, faults, ..Self::default() }
    }

    /// The answer with no fault, which uses a tool only if it has to.
    pub fn plainest(&mut self, toolbox: &mut Toolbox<'_>, question: Question<'_>) -> Step {
        self.answer(&mut Choices::replaying(&Tape::default()), toolbox, question)
    }

    pub fn answer(
        &mut self,
        choices: &mut Choices<'_>,
        toolbox: &mut Toolbox<'_>,
        question: Question<'_>,
    ) -> Step {
        let Question { params, revision, round, has_state } = question;
        let offered = toolbox.offered(params);
        if self.catalog.is_empty() {
            self.catalog.clone_from(&offered);
        }
        let is_plain = !params.get("tools").exists();
        let mode = if is_plain { Mode::None } else { Mode::of(params) };
        if let Some(error) = &self.outage {
            return Step::plain(error.clone());
        }
        choices.row("reply", 0);
        // A model that never stops has to get as far as the server's bound.
        choices.allow(match self.model.never_stops && mode != Mode::None {
            true if round > SHORT_RUN => MarkSet::default(),
            true => self.faults.without(FATAL),
            false => self.faults,
        });
        let (session, stateless) =
            (u32::from(!revision.is_stateless()), u32::from(revision.is_stateless()));

        let refusal =
            choices.fault("user", 12, &[(Mark::Deny, 1), (Mark::ProviderError, 2 * session)]);
        if let Some(refusal) = refusal {
            let error = Answer::Error(if refusal == Mark::Deny {
                r#"{"code":-1,"message":"The user refused the request."}"#.into()
            } else {
                let code = choices.one_of("code", [-32603, -32602, -32001, 0]);
                format!(r#"{{"code":{code},"message":"The model is unavailable."}}"#)
            });
            if refusal == Mark::ProviderError && choices.chance("stays down", 25) {
                self.outage = Some(error.clone());
            }
            return Step { marks: choices.take_marks(), ..Step::plain(error) };
        }

        let callable =
            offered.iter().find(|tool| mode != Mode::None && !tool.inputs.valid.is_empty());
        let menu = [
            (Mark::Cancel, 3),
            (Mark::DuplicateReply, session),
            (Mark::Ping, session),
            (Mark::Progress, session),
            (Mark::StrayReply, session),
            (Mark::StrayCancel, session),
            (Mark::MissingAnswer, stateless),
            (Mark::ExtraAnswers, stateless),
            (Mark::MalformedAnswers, stateless),
            (Mark::LostResponse, stateless),
            (Mark::DroppedCapability, 3 * stateless),
            (Mark::TamperedState, 5 * u32::from(has_state && callable.is_some())),
        ];
        let twist = choices.fault("twist", 22, &menu).map(|mark| match mark {
            Mark::Cancel => Twist::Cancel,
            Mark::Ping => Twist::Ping,
            Mark::Progress => Twist::Progress,
            Mark::StrayReply => Twist::StrayReply,
            Mark::StrayCancel => Twist::StrayCancel,
            Mark::MissingAnswer => Twist::Missing,
            Mark::ExtraAnswers => Twist::Extra,
            Mark::MalformedAnswers => Twist::Malformed,
            Mark::TamperedState => Twist::Tamper(choices.vary("tamper at", 1000) as u16),
            Mark::DroppedCapability => {
                Twist::Declare(choices.one_of("keep", [Declared::Sampling, Declared::Nothing]))
            }
            _ => Twist::Twice,
        });
        // Only a use makes the server show whether it went on.
        let reply = match (twist, callable) {
            (Some(Twist::Cancel), Some(tool)) => {
                one_use(LATE_ID, &tool.name, &tool.inputs.valid[0])
            }
            (Some(Twist::Tamper(_)), Some(tool)) => {
                one_use(&format!("step_{round}"), &tool.name, &tool.inputs.valid[0])
            }
            _ => {
                let calls = if round > SHORT_RUN { 1..=1 } else { HABITS.calls };
                // A request without tools is no turn of a loop, and may be any other use of sampling.
                let catalog = if is_plain { &[][..] } else { &self.catalog };
                let prompt = Prompt { revision, mode, offered: &offered, catalog };
                let mut reply = String::new();
                reply.unbroken(
                    &self.model.reply(choices, &Habits { calls, ..HABITS }, &prompt).sampling(),
                );
                reply
            }
        };
        let marks = choices.take_marks();
        // Some providers give no use an id.
        let is_nameless = marks.contains(&Mark::EmptyId) && choices.chance("every id", 50);
        let reply = if is_nameless { without_ids(&reply) } else { reply };
        match toolbox.forbidden_in(&reply).is_some() {
            true => Step::plain(Answer::Result(FINAL_ANSWER.into())),
            false => Step { answer: Answer::Result(reply), twist, marks },
        }
    }
}

fn without_ids(reply: &str) -> String {
    let Ok(document) = Document::parse(reply) else { return reply.into() };
    uses(document.root()).fold(reply.into(), |reply, (id, _)| {
        reply.replacen(&format!(r#""id":{}"#, id.raw()), r#""id":"""#, 1)
    })
}

/// The faults at which a careful server ends the run.
const FATAL: [Mark; 15] = {
    use Mark::*;
    [
        Deny,
        ProviderError,
        Cancel,
        MalformedAnswers,
        TamperedState,
        DroppedCapability,
        EmptyId,
        DuplicateId,
        TruncatedCall,
        TruncatedAnswer,
        OddStopReason,
        ToolStopWithoutUse,
        TextUnderRequired,
        WrongRole,
        MalformedReply,
    ]
};

pub(super) const FINAL_ANSWER: &str = r#"{"role":"assistant","content":{"type":"text","text":"answer: none"},"model":"sim","stopReason":"endTurn"}"#;

pub(super) fn one_use(id: &str, tool: &str, input: &str) -> String {
    let mut reply = String::new();
    reply.raw(r#"{"role":"assistant","content":[{"type":"tool_use","id":"#).string(id);
    reply.raw(r#","name":"#).string(tool).raw(r#","input":"#).raw(input);
    reply + r#"}],"model":"sim","stopReason":"toolUse"}"#
}
