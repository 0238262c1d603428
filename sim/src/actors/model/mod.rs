//! The model: answers, calls, and every way of getting them wrong.

mod calls;
mod defects;
mod reply;
mod typed;

use std::{ops::RangeInclusive, rc::Rc};

use compact_str::CompactString;
#[cfg(feature = "cli")]
pub(crate) use defects::needs_calls;
pub(crate) use reply::{Block, Call, Reply, Stop};
use samploop::{Mode, admit::Rule, protocol::Revision};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    answer_type::AnswerType,
    large::{Large, padded},
    phrase,
};
use crate::{
    actors::ToolSpec,
    engine::choice::Choices,
    mark::{Mark, Marks},
};

/// A stop reason that only a policy can make acceptable.
pub(crate) const VENDOR_STOP: &str = "vendor_finished";

const IMAGE: &str = r#"{"type":"image","data":"AAAA","mimeType":"image/png"}"#;

/// What a reply is, by the word of the actor that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Turn {
    Answer,
    /// An answer that stops for [`VENDOR_STOP`].
    VendorAnswer,
    /// An answer that holds this object, which fits the task's type.
    Typed(String),
    /// An answer that misses that type, for a reason that has this word in it.
    Misfit(String),
    /// For each use, whether its input fits the tool's schema.
    Uses(Vec<bool>),
    /// It breaks this rule first, and nothing in it may run.
    Untrustworthy(Rule),
}

/// How the model behaves when it is not at fault.
#[derive(Clone, Debug)]
pub(crate) struct Habits {
    /// How often it uses tools when it has the choice.
    pub use_percent: u32,
    pub calls: RangeInclusive<usize>,
    /// Whether faults have to be plain to any subject: input that no validator would coerce, and
    /// the specification's own word for a reply that was cut off.
    pub blatant_only: bool,
}

/// What the model is shown.
pub(crate) struct Prompt<'a> {
    pub revision: Revision,
    pub mode: Mode,
    pub offered: &'a [Rc<ToolSpec>],
    /// Tools that the server has, offered or not, for the model to reach for.
    pub catalog: &'a [Rc<ToolSpec>],
}

/// A call that somebody has planned. The model works its faults in.
pub(crate) struct PlannedCall {
    pub id: CompactString,
    pub tool: Rc<ToolSpec>,
    pub input: String,
    pub faults: Marks,
}

/// The model within one run.
#[derive(Default)]
pub(crate) struct Model {
    pub never_stops: bool,
    /// Whether it avoids the replies at which a careful loop ends the run.
    pub avoids_defects: bool,
    /// Whether it faces a user's loop behind rmcp, whose ceilings no seed can lower.
    pub faces_own_server: bool,
    /// Every id so far, the seeded history's included.
    pub ids: Vec<CompactString>,
    pub large: Large,
    /// What its next answer has to fit.
    pub answer_type: Option<AnswerType>,
    /// How many it has given.
    pub replies: usize,
    /// What the next reply is to say, as far as that is not left to chance.
    pub planned_calls: Vec<PlannedCall>,
    pub planned_answer: Option<String>,
}

impl Model {
    pub fn reply(
        &mut self,
        choices: &mut Choices<'_>,
        habits: &Habits,
        prompt: &Prompt<'_>,
    ) -> Reply {
        let Prompt { mode, revision, .. } = *prompt;
        let mut usable: SmallVec<[&ToolSpec; 8]> = callable(prompt.offered).collect();
        let wants_tools = mode != Mode::None
            && !usable.is_empty()
            && (mode == Mode::Required
                || self.never_stops
                || self.has_more_to_do()
                || choices.chance("use tools", habits.use_percent));
        if usable.is_empty() {
            usable.extend(callable(prompt.catalog));
        }

        let menu = defects::menu(mode, wants_tools, !usable.is_empty());
        // Few runs get as far as such a loop's last request, so each has to count.
        let is_rare = self.faces_own_server && mode == Mode::None && !usable.is_empty();
        let defect = if self.avoids_defects {
            None
        } else if is_rare && choices.strikes(Mark::UseUnderNone, 60) {
            Some(Mark::UseUnderNone)
        } else {
            choices.fault("defect", 12, &menu)
        };
        let mut reply = if defect.and_then(defects::needs_calls).unwrap_or(wants_tools) {
            let least = if defect == Some(Mark::DuplicateId) { 2 } else { 1 };
            let calls = self.calls(choices, habits, &usable, prompt, least);
            with_calls(choices, calls)
        } else {
            let text = self.planned_answer.take().unwrap_or_else(|| phrase(choices, "answer: "));
            answer(choices, text, prompt, self.large)
        };
        self.replies += 1;
        if choices.strikes(Mark::NoStopReason, 8) {
            reply.stop_reason = None;
        }
        if let Some(defect) = defect {
            defects::apply(choices, &mut reply, defect, revision);
        }
        if self.faces_own_server {
            defects::keep_to_what_rmcp_refuses(&mut reply);
        }
        if habits.blatant_only && reply.stop == Stop::CutOff {
            reply.stop_reason = Some(r#""maxTokens""#);
        } else {
            reword(choices, &mut reply);
        }
        if reply.blocks.is_empty() && matches!(reply.turn, Turn::Answer | Turn::VendorAnswer) {
            reply.turn = Turn::Untrustworthy(Rule::UnfinishedAnswer);
        }
        if let Some(kind) = self.answer_type {
            choices.undiluted(|choices| typed::give_type(choices, &mut reply, kind));
        }
        reply.is_loose = choices.strikes(Mark::LooseJson, 8);
        reply
    }

    /// Whether it has to go on with tools for the run to get large.
    fn has_more_to_do(&self) -> bool {
        let rounds = self.large.of(Mark::ManyRounds).or(self.large.of(Mark::ManyLevels));
        let in_a_call = [Mark::ManyCalls, Mark::LongInput, Mark::LongId, Mark::LongResult];
        let needs_calls = in_a_call.iter().any(|&mark| self.large.of(mark).is_some());
        self.replies < rounds.unwrap_or(0) || needs_calls && self.replies <= self.large.from_reply
    }
}

/// The tools that input could be made for.
fn callable(tools: &[Rc<ToolSpec>]) -> impl Iterator<Item = &ToolSpec> {
    tools.iter().map(|tool| &**tool).filter(|tool| !tool.inputs.valid.is_empty())
}

fn answer(choices: &mut Choices<'_>, text: String, prompt: &Prompt<'_>, large: Large) -> Reply {
    let Prompt { mode, revision, .. } = *prompt;
    let size = large.of(Mark::LongAnswer);
    let in_pieces = size.is_some() && revision.has_tools() && choices.chance("in pieces", 30);
    let mut reply = Reply::answer(match size {
        Some(size) if !in_pieces => padded(choices, &text, &text, size),
        _ => text,
    });
    let reasons = [r#""endTurn""#, r#""endTurn""#, r#""stopSequence""#];
    reply.stop_reason = Some(choices.one_of("stop", reasons));
    reply.is_lone = !revision.has_tools() || choices.vary("array", 2) == 0;
    if revision.has_tools() && choices.strikes(Mark::ManyBlocks, 12) {
        reply.add(Block::Json(IMAGE));
        reply.add(Block::Text("and more".into()));
        reply.blocks.truncate(choices.one_of("blocks", [3, 3, 2, 0]));
    }
    for piece in 0..size.filter(|_| in_pieces).map_or(0, |size| size / 32) {
        reply.add(Block::Text(piece.to_string()));
    }
    if mode == Mode::Required {
        reply.turn = Turn::Untrustworthy(Rule::TextUnderRequired);
    }
    reply
}

fn with_calls(choices: &mut Choices<'_>, calls: SmallVec<[Call; 4]>) -> Reply {
    let count = calls.len();
    let mut reply = Reply::calling(calls);
    let menu = [(Mark::LoneBlock, u32::from(count == 1)), (Mark::TextBesideUses, 1)];
    match choices.fault("blocks", 30, &menu) {
        Some(Mark::LoneBlock) => reply.is_lone = true,
        Some(_) => {
            let at = choices.vary("text at", count + 1);
            reply.blocks.insert(at, Block::Text("Let me check.".into()));
        }
        None => {}
    }
    if choices.strikes(Mark::UsesUnderEndTurn, 15) {
        let reasons = [r#""endTurn""#, r#""endTurn""#, r#""stopSequence""#, r#""tool_calls""#];
        reply.stop_for(Stop::Finished, choices.one_of("stop", reasons));
    }
    reply
}

/// May put a provider's word in place of the specification's.
fn reword(choices: &mut Choices<'_>, reply: &mut Reply) {
    let (percent, words): (u32, &[&'static str]) = match reply.stop_reason {
        Some(r#""endTurn""#) => {
            (8, &[r#""STOP""#, r#""END_TURN""#, r#""completed""#, r#""end-turn""#])
        }
        Some(r#""toolUse""#) => (3, &[r#""tool_use""#, r#""TOOL_CALL""#, r#""tool-calls""#]),
        Some(r#""maxTokens""#) => (60, &BROKEN_OFF),
        _ => return,
    };
    if choices.strikes(Mark::ProviderWord, percent) {
        reply.stop_reason = Some(words[choices.vary("word", words.len())]);
    }
}

const BROKEN_OFF: [&str; 12] = [
    r#""ERROR_TOXIC""#,
    r#""token_limit""#,
    r#""FinishReason.MAX_TOKENS""#,
    r#""max_output_tokens""#,
    r#""incomplete""#,
    r#""content_filtered""#,
    r#""guardrail_intervened""#,
    r#""error""#,
    r#""model_context_window_exceeded""#,
    r#""SAFETY""#,
    r#""MALFORMED_FUNCTION_CALL""#,
    r#""content-filter""#,
];
