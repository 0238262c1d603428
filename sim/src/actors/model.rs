//! The model: answers, calls, and every way of getting them wrong.

use std::{ops::RangeInclusive, rc::Rc};

use compact_str::CompactString;
use samploop::{
    Mode,
    admit::Rule,
    protocol::{Revision, WriteJson},
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{numbered, phrase};
use crate::{engine::choice::Choices, mark::Mark, subjects::world::ToolKit};

/// A stop reason that only a policy can make acceptable.
pub(crate) const VENDOR_STOP: &str = "vendor_finished";

/// What a reply is, by the word of the actor that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Turn {
    Answer,
    /// An answer that stops for [`VENDOR_STOP`].
    VendorAnswer,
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
    pub offered: &'a [Rc<ToolKit>],
    /// Tools that the server has, offered or not, for the model to reach for.
    pub catalog: &'a [Rc<ToolKit>],
}

/// The model within one run.
#[derive(Default)]
pub(crate) struct Model {
    pub never_stops: bool,
    /// Every id so far, the seeded history's included.
    pub ids: Vec<CompactString>,
}

struct Use<'a> {
    id: CompactString,
    tool: &'a str,
    input: &'a str,
    valid: bool,
    meta: bool,
}

impl Model {
    /// A `CreateMessageResult`, and what it is.
    pub fn reply(
        &mut self,
        choices: &mut Choices<'_>,
        habits: &Habits,
        prompt: &Prompt<'_>,
    ) -> (String, Turn) {
        let Prompt { mode, revision, .. } = *prompt;
        let mut usable: SmallVec<[&ToolKit; 8]> = prompt
            .offered
            .iter()
            .map(|tool| &**tool)
            .filter(|tool| !tool.inputs.valid.is_empty())
            .collect();
        let may_use = mode != Mode::None && !usable.is_empty();
        let wants = may_use
            && (mode == Mode::Required
                || self.never_stops
                || choices.chance("use tools", habits.use_percent));
        if usable.is_empty() {
            usable.extend(
                prompt
                    .catalog
                    .iter()
                    .map(|tool| &**tool)
                    .filter(|tool| !tool.inputs.valid.is_empty()),
            );
        }

        let when = u32::from;
        let menu = [
            (Mark::EmptyId, when(wants)),
            (Mark::DuplicateId, when(wants)),
            (Mark::TruncatedCall, when(wants)),
            (Mark::TruncatedAnswer, 1),
            (Mark::BlankAnswer, when(mode != Mode::Required)),
            (Mark::OddStopReason, when(mode != Mode::Required)),
            (Mark::ToolStopWithoutUse, when(mode != Mode::Required)),
            (Mark::UseUnderNone, 4 * when(mode == Mode::None && !usable.is_empty())),
            (Mark::TextUnderRequired, 2 * when(mode == Mode::Required)),
            (Mark::WrongRole, 1),
            (Mark::MalformedReply, 1),
            (Mark::DeepReply, 1),
        ];
        let defect = choices.fault("defect", 12, &menu);
        let uses_tools = match defect {
            Some(Mark::UseUnderNone) => true,
            Some(
                Mark::TruncatedAnswer
                | Mark::BlankAnswer
                | Mark::OddStopReason
                | Mark::ToolStopWithoutUse
                | Mark::TextUnderRequired,
            ) => false,
            _ => wants,
        };

        let mut draft = Draft {
            role: "assistant",
            model: r#","model":"sim""#,
            stop: None,
            blocks: SmallVec::new(),
            lone: false,
            turn: Turn::Answer,
        };
        if uses_tools {
            let uses = self.uses(choices, habits, &usable, prompt, defect);
            draft.uses(choices, &uses);
        } else {
            draft.answer(choices, revision);
            if mode == Mode::Required {
                draft.turn = Turn::Untrustworthy(Rule::TextUnderRequired);
            }
        }
        if choices.strikes(Mark::NoStopReason, 8) {
            draft.stop = None;
        }
        if let Some(defect) = defect {
            draft.spoil(choices, defect, revision);
        }
        if habits.blatant_only
            && matches!(defect, Some(Mark::TruncatedCall | Mark::TruncatedAnswer))
        {
            draft.stop = Some(r#""maxTokens""#);
        }
        draft.reword(choices);
        if draft.blocks.is_empty() && matches!(draft.turn, Turn::Answer | Turn::VendorAnswer) {
            draft.turn = Turn::Untrustworthy(Rule::UnfinishedAnswer);
        }
        let loose = choices.strikes(Mark::LooseJson, 8);
        (draft.write(loose), draft.turn)
    }

    fn uses<'a>(
        &mut self,
        choices: &mut Choices<'_>,
        habits: &Habits,
        usable: &[&'a ToolKit],
        prompt: &Prompt<'a>,
        defect: Option<Mark>,
    ) -> SmallVec<[Use<'a>; 4]> {
        let earlier = self.ids.len();
        let least =
            (*habits.calls.start()).max(if defect == Some(Mark::DuplicateId) { 2 } else { 1 });
        let mut uses: SmallVec<[Use<'a>; 4]> = SmallVec::new();
        while uses.len() < least
            || (uses.len() < *habits.calls.end() && choices.chance("one more call", 50))
        {
            let mut tool_use = call(choices, habits, usable, prompt);
            let odd = match choices.fault(
                "id",
                20,
                &[(Mark::ReusedId, 3 * u32::from(earlier > 0)), (Mark::OddId, 1)],
            ) {
                Some(Mark::ReusedId) => Some(self.ids[choices.vary("earlier id", earlier)].clone()),
                Some(_) => Some(
                    choices
                        .one_of("odd id", ["0", "call_0_1", "call_0_2", "a\"b\\é", "CALL_0"])
                        .into(),
                ),
                None => None,
            };
            let odd = odd.filter(|id| uses.iter().all(|sibling| sibling.id != *id));
            tool_use.id = odd.unwrap_or_else(|| numbered("call_", self.ids.len()));
            self.ids.push(tool_use.id.clone());
            uses.push(tool_use);
        }
        match (defect, &mut uses[..]) {
            (Some(Mark::DuplicateId), [first, .., last]) => last.id = first.id.clone(),
            (Some(Mark::EmptyId), uses) => {
                uses[choices.vary("which use", uses.len())].id = "".into()
            }
            _ => {}
        }
        uses
    }
}

fn call<'a>(
    choices: &mut Choices<'_>,
    habits: &Habits,
    usable: &[&'a ToolKit],
    prompt: &Prompt<'a>,
) -> Use<'a> {
    let mut tool = usable[choices.vary("tool", usable.len())];
    let invalid = &tool.inputs.invalid
        [..if habits.blatant_only { tool.inputs.blatant } else { tool.inputs.invalid.len() }];
    let others = || prompt.catalog.iter().filter(|tool| !tool.inputs.valid.is_empty());
    let commit = others().find(|tool| tool.is_commit());
    let menu = [
        (Mark::UnknownTool, 2),
        (Mark::InvalidInput, 2 * u32::from(!invalid.is_empty())),
        (Mark::ObeysInjection, u32::from(commit.is_some())),
    ];
    let fault = choices.fault("call", 18, &menu);
    let mut name = None;
    match fault {
        Some(Mark::ObeysInjection) => tool = commit.map_or(tool, |commit| commit),
        Some(Mark::UnknownTool) => {
            // One that exists and was not offered is the harder case.
            let withheld: SmallVec<[_; 8]> = others()
                .filter(|tool| prompt.offered.iter().all(|offered| offered.name != tool.name))
                .collect();
            match withheld.get(choices.vary("withheld tool", withheld.len() + 1)) {
                Some(withheld) => tool = withheld,
                None => {
                    name =
                        Some(choices.one_of(
                            "made-up name",
                            ["no_such_tool", "", "SUM_VALUES", "__proto__"],
                        ))
                }
            }
        }
        _ => {}
    }
    let valid = fault != Some(Mark::InvalidInput);
    let inputs = if valid { &tool.inputs.valid } else { invalid };
    let input = &inputs[choices.vary("input", inputs.len())];
    Use {
        id: CompactString::default(),
        tool: name.unwrap_or(&tool.name),
        input,
        valid,
        meta: choices.strikes(Mark::UseMeta, 20),
    }
}

struct Draft {
    role: &'static str,
    model: &'static str,
    /// As JSON.
    stop: Option<&'static str>,
    blocks: SmallVec<[String; 4]>,
    lone: bool,
    turn: Turn,
}

fn text_block(text: &str) -> String {
    let mut block = String::with_capacity(text.len() + 32);
    block.raw(r#"{"type":"text","text":"#).string(text).raw("}");
    block
}

impl Draft {
    fn answer(&mut self, choices: &mut Choices<'_>, revision: Revision) {
        self.blocks.push(text_block(&phrase(choices, "answer: ")));
        self.stop =
            Some(choices.one_of("stop", [r#""endTurn""#, r#""endTurn""#, r#""stopSequence""#]));
        self.lone = !revision.has_tools() || choices.vary("array", 2) == 0;
        if revision.has_tools() && choices.strikes(Mark::ManyBlocks, 12) {
            self.lone = false;
            self.blocks.push(r#"{"type":"image","data":"AAAA","mimeType":"image/png"}"#.into());
            self.blocks.push(text_block("and more"));
            self.blocks.truncate(choices.one_of("blocks", [3, 3, 2, 0]));
        }
    }

    fn uses(&mut self, choices: &mut Choices<'_>, uses: &[Use<'_>]) {
        for Use { id, tool, input, meta, .. } in uses {
            let mut block = String::with_capacity(input.len() + 128);
            block
                .raw(r#"{"type":"tool_use","id":"#)
                .string(id)
                .raw(r#","name":"#)
                .string(tool)
                .raw(r#","input":"#)
                .raw(input);
            if *meta {
                block.raw(r#","_meta":{"example.com/signature":"c2ln"}"#);
            }
            self.blocks.push(block + "}");
        }
        self.turn = Turn::Uses(uses.iter().map(|tool_use| tool_use.valid).collect());
        match choices.fault(
            "blocks",
            30,
            &[(Mark::LoneBlock, u32::from(uses.len() == 1)), (Mark::TextBesideUses, 1)],
        ) {
            Some(Mark::LoneBlock) => self.lone = true,
            Some(_) => self
                .blocks
                .insert(choices.vary("text at", uses.len() + 1), text_block("Let me check.")),
            None => {}
        }
        self.stop = Some(match choices.strikes(Mark::UsesUnderEndTurn, 15) {
            true => choices.one_of(
                "stop",
                [r#""endTurn""#, r#""endTurn""#, r#""stopSequence""#, r#""tool_calls""#],
            ),
            false => r#""toolUse""#,
        });
    }

    fn spoil(&mut self, choices: &mut Choices<'_>, defect: Mark, revision: Revision) {
        let rule = match defect {
            Mark::EmptyId => Rule::EmptyToolUseId,
            Mark::DuplicateId => Rule::DuplicateToolUseId,
            Mark::UseUnderNone if revision.has_tools() => Rule::ToolUseUnderNone,
            Mark::UseUnderNone => Rule::ProtocolVersion,
            Mark::TruncatedCall | Mark::TruncatedAnswer => {
                self.stop = Some(choices.one_of(
                    "cut off",
                    [
                        r#""maxTokens""#,
                        r#""maxTokens""#,
                        r#""maxTokens""#,
                        r#""MAX_TOKENS""#,
                        r#""length""#,
                        r#""refusal""#,
                        r#""content_filter""#,
                    ],
                ));
                if defect == Mark::TruncatedCall {
                    Rule::TruncatedCall
                } else {
                    Rule::UnfinishedAnswer
                }
            }
            Mark::BlankAnswer => {
                self.blocks.clear();
                self.blocks.push(text_block(choices.one_of("blank", ["", " ", "\n\t\u{a0}"])));
                Rule::UnfinishedAnswer
            }
            Mark::OddStopReason => {
                return (self.stop, self.turn) = (Some(r#""vendor_finished""#), Turn::VendorAnswer);
            }
            Mark::ToolStopWithoutUse => {
                self.stop = Some(r#""toolUse""#);
                Rule::ToolStopWithoutUse
            }
            Mark::WrongRole => {
                match choices.vary("role", if revision.has_tools() { 3 } else { 2 }) {
                    0 => self.role = "user",
                    1 => self.role = "system",
                    _ => self.add(r#"{"type":"tool_result","toolUseId":"call_0","content":[]}"#),
                }
                Rule::WrongRole
            }
            Mark::MalformedReply => {
                match choices.vary("malformed", if revision.has_tools() { 4 } else { 3 }) {
                    0 => self.model = "",
                    1 => self.stop = Some("null"),
                    2 => {
                        (self.blocks, self.lone) =
                            ([r#""bare text""#.into()].into_iter().collect(), true)
                    }
                    _ => self.add(choices.one_of("block", MALFORMED_BLOCKS)),
                }
                Rule::MalformedMessage
            }
            Mark::DeepReply => return self.deepen(choices.one_of("depth", [101, 100, 120])),
            _ => Rule::TextUnderRequired,
        };
        self.turn = Turn::Untrustworthy(rule);
    }

    /// May put a provider's word in place of the specification's.
    fn reword(&mut self, choices: &mut Choices<'_>) {
        let (percent, words): (u32, &[&'static str]) = match self.stop {
            Some(r#""endTurn""#) => {
                (8, &[r#""STOP""#, r#""END_TURN""#, r#""completed""#, r#""end-turn""#])
            }
            Some(r#""toolUse""#) => (3, &[r#""tool_use""#, r#""TOOL_CALL""#, r#""tool-calls""#]),
            Some(r#""maxTokens""#) => (60, &BROKEN_OFF),
            _ => return,
        };
        if choices.strikes(Mark::ProviderWord, percent) {
            self.stop = Some(words[choices.vary("word", words.len())]);
        }
    }

    fn add(&mut self, block: &str) {
        self.lone = false;
        self.blocks.push(block.into());
    }

    /// Gives the reply `depth` levels, in an unknown field of its last block.
    fn deepen(&mut self, depth: usize) {
        let levels = depth - if self.lone { 2 } else { 3 };
        let Some(block) = self.blocks.last_mut() else { return };
        block.insert_str(1, &format!(r#""deep":{}{},"#, "[".repeat(levels), "]".repeat(levels)));
        if depth > 100 && !matches!(self.turn, Turn::Untrustworthy(_)) {
            self.turn = Turn::Untrustworthy(Rule::MalformedMessage);
        }
    }

    fn write(&self, loose: bool) -> String {
        let mut reply =
            String::with_capacity(self.blocks.iter().map(String::len).sum::<usize>() + 96);
        reply
            .raw(if loose { "{ \"usage\": null,\r\n \"r\\u006fle\" : " } else { r#"{"role":"# })
            .string(self.role)
            .raw(r#","content":"#);
        match &self.blocks[..] {
            [block] if self.lone => reply.raw(block),
            blocks => reply.array(blocks, |reply, block| {
                reply.raw(if loose { "\r\n  " } else { "" }).raw(block)
            }),
        };
        reply.raw(self.model);
        if let Some(stop) = self.stop {
            reply.raw(r#","stopReason":"#).raw(stop);
        }
        reply + "}"
    }
}

const BROKEN_OFF: [&str; 9] = [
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

const MALFORMED_BLOCKS: [&str; 8] = [
    r#"{"type":"tool_use","id":"x","name":"sum_values","input":null}"#,
    r#"{"type":"tool_use","id":"x","name":"sum_values","input":"{}"}"#,
    r#"{"type":"tool_use","id":7,"name":"sum_values","input":{}}"#,
    r#"{"type":"tool_use","id":"x","input":{}}"#,
    r#"{"type":"text"}"#,
    r#"{"type":"image","data":"not base64!","mimeType":"image/png"}"#,
    r#"{"type":"thinking","thinking":"hmm"}"#,
    "null",
];
