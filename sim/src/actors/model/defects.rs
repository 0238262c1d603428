//! The faults that spoil a whole reply.

use samploop::{Mode, admit::Rule, protocol::Revision};

use super::{Block, Reply, Stop, Turn};
use crate::{engine::choice::Choices, mark::Mark};

/// The most levels that a reply may have.
const MAX_DEPTH: usize = 100;

const CUT_OFF: [&str; 7] = [
    r#""maxTokens""#,
    r#""maxTokens""#,
    r#""maxTokens""#,
    r#""MAX_TOKENS""#,
    r#""length""#,
    r#""refusal""#,
    r#""content_filter""#,
];

const RESULT: &str = r#"{"type":"tool_result","toolUseId":"call_0","content":[]}"#;

const NOT_BASE64: &str = r#"{"type":"image","data":"not base64!","mimeType":"image/png"}"#;

const MALFORMED_BLOCKS: [&str; 8] = [
    r#"{"type":"tool_use","id":"x","name":"sum_values","input":null}"#,
    r#"{"type":"tool_use","id":"x","name":"sum_values","input":"{}"}"#,
    r#"{"type":"tool_use","id":7,"name":"sum_values","input":{}}"#,
    r#"{"type":"tool_use","id":"x","input":{}}"#,
    r#"{"type":"text"}"#,
    NOT_BASE64,
    r#"{"type":"thinking","thinking":"hmm"}"#,
    "null",
];

pub(super) fn menu(mode: Mode, wants_tools: bool, knows_tools: bool) -> [(Mark, u32); 12] {
    let when = u32::from;
    [
        (Mark::EmptyId, when(wants_tools)),
        (Mark::DuplicateId, when(wants_tools)),
        (Mark::TruncatedCall, when(wants_tools)),
        (Mark::TruncatedAnswer, 1),
        (Mark::BlankAnswer, when(mode != Mode::Required)),
        (Mark::OddStopReason, when(mode != Mode::Required)),
        (Mark::ToolStopWithoutUse, when(mode != Mode::Required)),
        (Mark::UseUnderNone, 4 * when(mode == Mode::None && knows_tools)),
        (Mark::TextUnderRequired, 2 * when(mode == Mode::Required)),
        (Mark::WrongRole, 1),
        (Mark::MalformedReply, 1),
        (Mark::DeepReply, 1),
    ]
}

/// Whether a reply with `defect` has calls, if the defect settles that.
pub(crate) fn needs_calls(defect: Mark) -> Option<bool> {
    match defect {
        Mark::UseUnderNone => Some(true),
        Mark::TruncatedAnswer
        | Mark::BlankAnswer
        | Mark::OddStopReason
        | Mark::ToolStopWithoutUse
        | Mark::TextUnderRequired => Some(false),
        _ => None,
    }
}

/// rmcp hands over an image's data unread, and a loop that gives it back has done nothing wrong.
pub(super) fn keep_to_what_rmcp_refuses(reply: &mut Reply) {
    for block in &mut reply.blocks {
        if matches!(block, Block::Json(NOT_BASE64)) {
            *block = Block::Json(r#"{"type":"image","data":7,"mimeType":"image/png"}"#);
        }
    }
}

pub(super) fn apply(
    choices: &mut Choices<'_>,
    reply: &mut Reply,
    defect: Mark,
    revision: Revision,
) {
    let rule = match defect {
        Mark::EmptyId => {
            // Some providers give no use an id.
            let is_every = choices.vary("every id", 2) == 1;
            let count = reply.calls_mut().count();
            let which = choices.vary("which use", count);
            for (index, call) in reply.calls_mut().enumerate() {
                if is_every || index == which {
                    call.id.clear();
                }
            }
            if is_every && count > 1 { Rule::DuplicateToolUseId } else { Rule::EmptyToolUseId }
        }
        Mark::DuplicateId => {
            let mut calls = reply.calls_mut();
            if let (Some(first), Some(last)) = (calls.next(), calls.last()) {
                last.id = first.id.clone();
            }
            Rule::DuplicateToolUseId
        }
        Mark::UseUnderNone if revision.has_tools() => Rule::ToolUseUnderNone,
        Mark::UseUnderNone => Rule::ProtocolVersion,
        Mark::TruncatedCall | Mark::TruncatedAnswer => {
            reply.stop_for(Stop::CutOff, choices.one_of("cut off", CUT_OFF));
            if defect == Mark::TruncatedCall { Rule::TruncatedCall } else { Rule::UnfinishedAnswer }
        }
        Mark::BlankAnswer => {
            let blank = choices.one_of("blank", ["", " ", "\n\t\u{a0}"]);
            reply.blocks = smallvec::smallvec![Block::Text(blank.into())];
            Rule::UnfinishedAnswer
        }
        Mark::OddStopReason => {
            reply.stop_reason = Some(r#""vendor_finished""#);
            reply.turn = Turn::VendorAnswer;
            return;
        }
        Mark::ToolStopWithoutUse => {
            reply.stop_for(Stop::Calls, r#""toolUse""#);
            Rule::ToolStopWithoutUse
        }
        Mark::WrongRole => {
            match choices.vary("role", if revision.has_tools() { 3 } else { 2 }) {
                0 => reply.role = "user",
                1 => reply.role = "system",
                _ => reply.add(Block::Json(RESULT)),
            }
            Rule::WrongRole
        }
        Mark::MalformedReply => {
            match choices.vary("malformed", if revision.has_tools() { 4 } else { 3 }) {
                0 => reply.names_model = false,
                1 => reply.stop_reason = Some("null"),
                2 => {
                    reply.blocks = smallvec::smallvec![Block::Json(r#""bare text""#)];
                    reply.is_lone = true;
                }
                _ => reply.add(Block::Json(choices.one_of("block", MALFORMED_BLOCKS))),
            }
            Rule::MalformedMessage
        }
        Mark::DeepReply => {
            let depth = choices.one_of("depth", [MAX_DEPTH + 1, MAX_DEPTH, 120]);
            reply.extra_depth = depth - if reply.is_lone { 2 } else { 3 };
            let is_spoilt = matches!(reply.turn, Turn::Untrustworthy(_));
            if depth <= MAX_DEPTH || reply.blocks.is_empty() || is_spoilt {
                return;
            }
            Rule::MalformedMessage
        }
        Mark::TextUnderRequired => Rule::TextUnderRequired,
        _ => return,
    };
    reply.turn = Turn::Untrustworthy(rule);
}
