//! Turns a step into the model's reply and the tools' results.

use std::rc::Rc;

use samploop::ToolResult;
use serde_json::Value;

use super::{Call, Offered, Response, faults::QUIRKS};
use crate::{
    engine::Step,
    formats::{Block, BreakOff, Delivery, Format, Reply, Request, Stop},
    mark::{Mark, MarkSet, Marks},
};

const MADE_UP_TOOL: &str = "no_such_tool";
/// With a number, it stands in one result and nowhere else. No escaping changes it.
const RECEIPT: &str = "receipt-";
const FILLER: &str = "The quick survey of the valley found nothing new. ";
/// A PNG of one pixel.
const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const REASONING: [Mark; 7] = [
    Mark::RedactedReasoning,
    Mark::UnaskedSummary,
    Mark::Reasoning,
    Mark::ReasoningBetween,
    Mark::ReasoningTwice,
    Mark::HiddenReasoning,
    Mark::OnlyReasoning,
];

/// What an agent may make of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Sound,
    /// Its reply broke off or was stopped, so it may run as it was meant or not at all.
    Unfinished,
    Unknown,
    Invalid,
    /// Its arguments are not JSON.
    Broken,
}

/// A call as the agent got it.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub id: String,
    pub tool: String,
    /// `null` if they are not JSON.
    pub arguments: Value,
    pub standing: Standing,
    pub marks: Marks,
}

/// Writes the replies of one run.
#[derive(Default)]
pub(crate) struct Writer {
    replies: usize,
    calls: u64,
    last_id: Option<String>,
}

impl Writer {
    pub fn reply(
        &mut self,
        response: &Response,
        faults: MarkSet,
        request: &Request,
        tools: &[Rc<Offered>],
    ) -> (Reply, Vec<Sent>) {
        self.replies += 1;
        let has = |mark| faults.contains(mark);
        let number = self.replies;
        let reasoning = |place: &str| match has(Mark::HiddenReasoning) {
            true => Block::Reasoning(String::new()),
            false => Block::Reasoning(format!("Thought {number}{place}, in two\nlines.")),
        };
        let mut blocks = Vec::new();
        blocks.extend(REASONING.into_iter().any(has).then(|| reasoning("")));
        blocks.extend(has(Mark::ReasoningTwice).then(|| reasoning(" again")));
        let is_mute = has(Mark::EmptyReply) || has(Mark::OnlyReasoning);
        if has(Mark::LongText) {
            blocks.push(Block::Text(FILLER.repeat(800) + &format!("End {number}.")));
        } else if response.calls.is_empty() && !is_mute {
            blocks.push(Block::Text(format!("This is answer {number}.")));
        } else if has(Mark::TextBesideUses) {
            blocks.push(Block::Text(format!("Let me check, step {number}.")));
        }

        let earlier_id = self.last_id.clone();
        let mut sent = Vec::new();
        for (index, call) in response.calls.iter().enumerate() {
            if index > 0 && has(Mark::ReasoningBetween) {
                blocks.push(reasoning(&format!(".{index}")));
            }
            if index > 0 && has(Mark::TextBetween) {
                blocks.push(Block::Text(format!("And also {number}.{index}.")));
            }
            self.calls += 1;
            let reused = earlier_id.clone().filter(|_| call.marks.contains(&Mark::ReusedId));
            let shared = self.last_id.clone().filter(|_| index > 0 && has(Mark::DuplicateId));
            let id = shared.or(reused).unwrap_or_else(|| request.call_id(self.calls));
            self.last_id = Some(id.clone());
            let (text, call) = spoil(call, id, tools);
            blocks.push(Block::Call {
                id: call.id.clone(),
                name: call.tool.clone(),
                arguments: text,
            });
            sent.push(call);
        }

        let stop = match () {
            () if has(Mark::TruncatedCall) || has(Mark::TruncatedAnswer) => Stop::MaxTokens,
            () if has(Mark::Refusal) => Stop::Refusal,
            () if has(Mark::UsesUnderEndTurn) => Stop::EndTurn,
            () => Stop::Done,
        };
        let delivery = delivery(response, faults, request);
        if delivery.break_off.is_some() || matches!(stop, Stop::MaxTokens | Stop::Refusal) {
            let sound = sent.iter_mut().filter(|call| call.standing == Standing::Sound);
            sound.for_each(|call| call.standing = Standing::Unfinished);
        }
        let window = match request.format {
            Format::Anthropic | Format::Bedrock => 200_000,
            _ => 1_000_000,
        };
        let input_tokens = has(Mark::LargeUsage).then_some(window / 100 * 98);
        let reply = request.as_sent(&Reply { blocks, stop, input_tokens, delivery });
        if stop == Stop::MaxTokens {
            note_cut(&reply, &mut sent);
        }
        (reply, sent)
    }
}

/// The token limit takes the last call away, or the end of its arguments.
fn note_cut(reply: &Reply, sent: &mut Vec<Sent>) {
    let arguments = reply.blocks.iter().filter_map(|block| match block {
        Block::Call { arguments, .. } => Some(serde_json::from_str(arguments).unwrap_or_default()),
        _ => None,
    });
    let arguments: Vec<Value> = arguments.collect();
    sent.truncate(arguments.len());
    if let Some(last) = sent.last_mut().filter(|last| Some(&last.arguments) != arguments.last()) {
        (last.arguments, last.standing) = (Value::Null, Standing::Broken);
    }
}

/// The text of the call's arguments, and the call as its marks leave it.
fn spoil(call: &Step<Call>, id: String, tools: &[Rc<Offered>]) -> (String, Sent) {
    let Step { action: Call { tool, arguments, invalid }, marks } = call;
    let tool = if marks.contains(&Mark::UnknownTool) { MADE_UP_TOOL } else { tool };
    let mut text = match invalid.as_ref().unwrap_or(arguments) {
        Value::String(text) => text.clone(),
        arguments => arguments.to_string(),
    };
    if marks.contains(&Mark::BadArguments) {
        // Inside the last value, where a parser that mends JSON gets a wrong one.
        text.truncate(text.floor_char_boundary(text.len().saturating_sub(3).max(1)));
    }
    let arguments: Value = serde_json::from_str(&text).unwrap_or_default();
    let standing = match tools.iter().find(|offered| offered.name == tool) {
        None => Standing::Unknown,
        Some(_) if !arguments.is_object() => Standing::Broken,
        Some(offered) if !offered.accepts(&arguments) => Standing::Invalid,
        Some(_) => Standing::Sound,
    };
    (text, Sent { id, tool: tool.into(), arguments, standing, marks: marks.clone() })
}

fn delivery(response: &Response, faults: MarkSet, request: &Request) -> Delivery {
    let breaks = [Mark::StreamError, Mark::StreamEnds, Mark::StreamDropped, Mark::CancelInStream];
    let is_broken = request.stream && breaks.iter().any(|&mark| faults.contains(mark));
    let percent = response.percent.unwrap_or(50).min(100);
    let error = faults.contains(Mark::StreamError);
    let quirks = QUIRKS.iter().filter(|(mark, _)| faults.contains(*mark));
    let piece = match () {
        () if faults.contains(Mark::LongText) => 0,
        () if faults.contains(Mark::TinyDeltas) => 1,
        // Enough pieces for a pause to fall anywhere.
        () if response.percent.is_some() => 6,
        () => 0,
    };
    Delivery {
        piece,
        quirks: quirks.map(|(_, quirk)| *quirk).collect(),
        break_off: is_broken.then_some(BreakOff { percent, error }),
    }
}

/// What the run's call with this `number` and these `marks` returns.
pub(crate) fn result(number: usize, marks: &[Mark]) -> ToolResult {
    let has = |mark| marks.contains(&mark);
    let receipt = receipt(number);
    match () {
        () if has(Mark::ToolError) && has(Mark::EmptyError) => ToolResult::Error(String::new()),
        () if has(Mark::ToolError) => ToolResult::Error(format!("Out of stock, {receipt}")),
        () if has(Mark::ListResult) => ToolResult::Json(serde_json::json!(["Done", receipt])),
        () if has(Mark::EmptyResult) => ToolResult::Text(String::new()),
        () if has(Mark::ImageResult) => ToolResult::Image {
            bytes: base64_simd::STANDARD.decode_to_vec(PIXEL).unwrap_or_default(),
            mime_type: "image/png".into(),
        },
        () if has(Mark::HugeResult) => {
            ToolResult::Text(format!("Done, {receipt} {}", FILLER.repeat(4_000)))
        }
        () => ToolResult::Text(format!("Done, {receipt}")),
    }
}

pub(crate) fn receipt(number: usize) -> String {
    format!("{RECEIPT}{}.", number + 1)
}

/// The numbers of the calls whose [`result`] is quoted in `text`.
pub(crate) fn receipts(text: &str) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(text.as_bytes(), RECEIPT).filter_map(|start| {
        let (number, _) = text[start + RECEIPT.len()..].split_once('.')?;
        number.parse::<usize>().ok()?.checked_sub(1)
    })
}
