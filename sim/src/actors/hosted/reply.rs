//! Has the model say a step, and adds what only a provider or a tool can.

use std::rc::Rc;

use samploop::{Mode, ToolResult, protocol::Revision};
use serde_json::Value;

use super::{Call, Offered, Response, breaks_the_stream};
use crate::{
    actors::model::{self, Habits, Model, PlannedCall, Prompt},
    engine::{Step, choice::Choices},
    formats::{Block, BreakOff, Delivery, Format, Reply, Request, Stop},
    mark::{Mark, MarkSet, Marks},
};

/// With a number, it stands in one result and nowhere else. No escaping changes it.
const RECEIPT: &str = "receipt-";
const ANSWER: &str = "This is answer ";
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
    model: Model,
}

impl Writer {
    /// `response` as the model says it, with those of its faults that are the model's.
    fn say(
        &mut self,
        response: &Response,
        faults: MarkSet,
        request: &Request,
        tools: &[Rc<Offered>],
    ) -> model::Reply {
        let count = response.calls.len();
        let of_calls = response.calls.iter().flat_map(|call| &call.marks).copied();
        let faults = faults.without(of_calls).without((count < 2).then_some(Mark::DuplicateId));
        let faults: Marks = faults.iter().collect();
        let plan = |(step, number): (&Step<Call>, usize)| {
            let Call { tool, arguments } = &step.action;
            let offered = tools.iter().find(|offered| offered.name == *tool).or(tools.first())?;
            Some(PlannedCall {
                id: request.call_id(number as u64).into(),
                tool: offered.spec.clone(),
                input: arguments.as_str().map_or_else(|| arguments.to_string(), String::from),
                faults: faults.iter().chain(&step.marks).copied().collect(),
            })
        };
        let numbers = self.model.ids.len() + 1..;
        self.model.planned_calls = response.calls.iter().zip(numbers).filter_map(plan).collect();
        self.model.planned_answer = Some(format!("{ANSWER}{}.", self.model.replies + 1));

        // Each choice takes the option of the variant's number, and no fault comes by chance.
        let options = vec![response.variant.unwrap_or(0); 16 * (count + 1)];
        let mut choices = Choices::from_bytes(&options).unrecorded();
        choices.allow(
            response.calls.iter().flat_map(|call| &call.marks).chain(&faults).copied().collect(),
        );
        choices.insist(&faults);
        let use_percent = if count > 0 { 100 } else { 0 };
        let habits = Habits { use_percent, calls: count..=count, blatant_only: true };
        let offered: Vec<_> = tools.iter().map(|tool| tool.spec.clone()).collect();
        let (revision, mode) = (Revision::V2025_11_25, Mode::Auto);
        let prompt = Prompt { revision, mode, offered: &offered, catalog: &offered };
        self.model.reply(&mut choices, &habits, &prompt)
    }

    pub fn reply(
        &mut self,
        response: &Response,
        faults: MarkSet,
        request: &Request,
        tools: &[Rc<Offered>],
    ) -> (Reply, Vec<Sent>) {
        let said = self.say(response, faults, request, tools);
        let has = |mark| faults.contains(mark);
        let number = self.model.replies;
        let reasoning = |place: &str| match has(Mark::HiddenReasoning) {
            true => Block::Reasoning(String::new()),
            false => Block::Reasoning(format!("Thought {number}{place}, in two\nlines.")),
        };
        let mut blocks = Vec::new();
        blocks.extend(REASONING.into_iter().any(has).then(|| reasoning("")));
        blocks.extend(has(Mark::ReasoningTwice).then(|| reasoning(" again")));
        if has(Mark::LongText) {
            blocks.push(Block::Text(FILLER.repeat(800) + &format!("End {number}.")));
        }
        let drops_text = has(Mark::EmptyReply) || has(Mark::OnlyReasoning) || has(Mark::LongText);

        let mut sent = Vec::new();
        for block in said.blocks {
            let index = sent.len();
            let call = match block {
                model::Block::Call(call) => call,
                model::Block::Text(text) if !drops_text => {
                    blocks.push(Block::Text(text));
                    continue;
                }
                _ => continue,
            };
            if index > 0 && has(Mark::ReasoningBetween) {
                blocks.push(reasoning(&format!(".{index}")));
            }
            if index > 0 && has(Mark::TextBetween) {
                blocks.push(Block::Text(format!("And also {number}.{index}.")));
            }
            let marks = response.calls.get(index).map(|it| it.marks.clone()).unwrap_or_default();
            let (name, arguments) = as_written(&call, &marks, response.variant, request);
            sent.push(Sent::new(call.id.to_string(), name.clone(), &arguments, marks, tools));
            blocks.push(Block::Call { id: call.id.into(), name, arguments });
        }

        let stop = match said.stop {
            model::Stop::CutOff => Stop::MaxTokens,
            _ if has(Mark::Refusal) => Stop::Refusal,
            model::Stop::Finished if !sent.is_empty() => Stop::EndTurn,
            model::Stop::Calls if sent.is_empty() => Stop::Calls,
            _ => Stop::Done,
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

/// A call's name and arguments, as the provider writes them.
fn as_written(
    call: &model::Call,
    marks: &[Mark],
    variant: Option<u8>,
    request: &Request,
) -> (String, String) {
    let is_tidied = marks.contains(&Mark::UnknownTool) && !request.sends_odd_names();
    let name = if is_tidied { call.tool.replace([' ', '.'], "_") } else { call.tool.to_string() };
    let input = call.input.as_str();
    let arguments = match variant {
        _ if !marks.contains(&Mark::BadArguments) => input,
        Some(2) if !request.has_error_flag() => r#"["no object"]"#,
        // Inside the last value, where a parser that mends JSON gets a wrong one.
        _ => &input[..input.floor_char_boundary(input.len().saturating_sub(3).max(1))],
    };
    (name, arguments.into())
}

impl Sent {
    fn new(id: String, tool: String, text: &str, marks: Marks, tools: &[Rc<Offered>]) -> Self {
        let arguments: Value = serde_json::from_str(text).unwrap_or_default();
        let standing = match tools.iter().find(|offered| offered.name == tool) {
            None => Standing::Unknown,
            Some(_) if !arguments.is_object() => Standing::Broken,
            Some(offered) if !offered.accepts(&arguments) => Standing::Invalid,
            Some(_) => Standing::Sound,
        };
        Self { id, tool, arguments, standing, marks }
    }
}

fn delivery(response: &Response, faults: MarkSet, request: &Request) -> Delivery {
    let is_broken = request.stream && faults.iter().any(breaks_the_stream);
    let percent = response.percent.unwrap_or(50).min(100);
    let error = faults.contains(Mark::StreamError);
    let piece = match () {
        () if faults.contains(Mark::LongText) => 0,
        () if faults.contains(Mark::TinyDeltas) => 1,
        // Enough pieces for a pause to fall anywhere.
        () if response.percent.is_some() => 6,
        () => 0,
    };
    Delivery {
        piece,
        quirks: faults.iter().collect(),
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
        () if has(Mark::StructuredResult) => ToolResult::Json(
            serde_json::json!({ "done": receipt, "by": null, "note": "Zürich 🦀" }),
        ),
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
    numbers_after(RECEIPT, text).filter_map(|number| number.checked_sub(1))
}

/// The numbers of the replies whose answer is quoted in `text`.
pub(crate) fn answers(text: &str) -> impl Iterator<Item = usize> {
    numbers_after(ANSWER, text)
}

fn numbers_after(words: &str, text: &str) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(text.as_bytes(), words)
        .filter_map(move |start| text[start + words.len()..].split_once('.')?.0.parse().ok())
}

#[cfg(test)]
mod tests {
    use samploop::protocol::Document;
    use serde_json::json;

    use super::*;
    use crate::{
        actors::hosted::faults::ALL,
        formats::{Provider, Route},
        mark::Group,
    };

    /// One that fails here would be counted as delivered, so it has to be left out in `role`.
    #[test]
    fn each_fault_that_agents_share_with_sampling_changes_the_reply() {
        let schema = json!({ "properties": { "n": { "type": "integer" } }, "required": ["n"] });
        let tool = json!({ "type": "function", "function": { "name": "f", "parameters": schema } });
        let body = json!({ "model": "qwen", "messages": [], "tools": [tool] }).to_string();
        let (route, body) =
            (Route::at("/chat/completions").unwrap(), Document::parse(&body).unwrap());
        let request = Provider::default().receive(&route, body.root());
        let tools = [Rc::new(Offered::new(&request.tools[0]).unwrap())];
        let second_reply = |faults: MarkSet, has_calls: bool| {
            let call = |n| Call { tool: "f".into(), arguments: json!({ "n": n }) };
            let calls = (1..3).map(|n| Step { action: call(n), marks: Marks::new() }).collect();
            let (mut writer, calling) =
                (Writer::default(), Response { calls, ..Response::default() });
            writer.reply(&calling, MarkSet::default(), &request, &tools);
            let response = if has_calls { calling } else { Response::default() };
            let (Reply { blocks, stop, .. }, _) = writer.reply(&response, faults, &request, &tools);
            (blocks, stop)
        };
        // These are in how long it goes on, or in what the request allowed.
        let of_the_plan = [Mark::NeverStops, Mark::UseUnderNone, Mark::TextUnderRequired];
        let is_shared = |mark: &&Mark| mark.in_simulation() && mark.group() == Group::Model;
        for &fault in ALL.iter().filter(is_shared).filter(|fault| !of_the_plan.contains(fault)) {
            let has_calls = model::needs_calls(fault).unwrap_or(true);
            let with_it = second_reply([fault].into_iter().collect(), has_calls);
            assert_ne!(with_it, second_reply(MarkSet::default(), has_calls), "{fault}");
        }
    }
}
