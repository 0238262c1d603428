//! Turns a reply into what this provider would really say, and signs it.

use samploop::{
    machine::Usage,
    provider::format::{Answer, Content, Part, Reasoning, Use, halves},
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Block, Reply, Request, Stop, request::tokens};
use crate::{
    formats::{Format, gemini, model::Family},
    mark::Mark,
};

const THOUGHT: &str = "Let me think.";

impl Request {
    /// `reply` as the agent gets it: without what this provider would not do, with what it always
    /// does, and cut off where it stops for its token limit.
    pub fn as_sent(&self, reply: &Reply) -> Reply {
        let mut reply = reply.clone();
        reply.delivery.quirks.retain(|&quirk| self.sends(quirk));
        reply.delivery.break_off = reply.delivery.break_off.filter(|_| self.stream);
        if reply.stop == Stop::EndTurn && !self.sends(Mark::UsesUnderEndTurn)
            || reply.stop == Stop::Calls && !self.sends(Mark::ToolStopWithoutUse)
        {
            reply.stop = Stop::Done;
        }
        self.arrange(&mut reply);
        let has_ids = self.format != Format::Gemini
            || self.known.family == Family::SigningGemini && !reply.delivery.has(Mark::SloppyIds);
        for block in &mut reply.blocks {
            let Block::Call { id, arguments, .. } = block else { continue };
            if !has_ids {
                id.clear();
            }
            if !self.sends_broken_arguments() && object(arguments).is_none() {
                *arguments = "{}".into();
            }
        }
        if reply.stop == Stop::MaxTokens {
            self.cut_off(&mut reply.blocks);
        }
        // Where the provider would refuse its own blank text, it sends none.
        if self.has_error_flag() {
            let takes_blank = self.sends(Mark::BlankText);
            let is_refused = |text: &str| text.is_empty() || !takes_blank && text.trim().is_empty();
            reply.blocks.retain(|block| !matches!(block, Block::Text(text) if is_refused(text)));
        }
        reply
    }

    /// Leaves out, adds and moves blocks as the format and the model demand.
    fn arrange(&self, reply: &mut Reply) {
        let blocks = &mut reply.blocks;
        blocks.retain(|block| self.reasons() || !block.is_reasoning());
        let first_call = blocks.iter().position(Block::is_call);
        if let Some(first_call) = first_call.filter(|_| reply.delivery.has(Mark::BlankText)) {
            blocks.insert(first_call, Block::Text("\n\n".into()));
        }
        // Only lax servers go on with text after the last call.
        if let Some(first_call) = first_call.filter(|_| !self.compatible)
            && matches!(blocks.last(), Some(Block::Text(_)))
        {
            blocks[first_call..].rotate_right(1);
        }
        let always_reasons = matches!(self.known.family, Family::SigningGemini | Family::DeepSeek);
        let lacks_reasoning = !blocks.is_empty() && !blocks.iter().any(Block::is_reasoning);
        if always_reasons && self.reasons() && lacks_reasoning {
            blocks.insert(0, Block::Reasoning(THOUGHT.into()));
        }
        match self.format {
            // These reason once, before anything else.
            Format::Chat | Format::Gemini => blocks.sort_by_key(|block| !block.is_reasoning()),
            Format::Responses
                if reply.stop == Stop::Done && blocks.last().is_some_and(Block::is_reasoning) =>
            {
                blocks.push(Block::Text(String::new()));
            }
            _ => {}
        }
    }

    fn cut_off(&self, blocks: &mut Vec<Block>) {
        match blocks.last_mut() {
            // Gemini sends a call whole or not at all.
            Some(Block::Call { .. }) if self.format == Format::Gemini => {
                blocks.pop();
            }
            Some(Block::Call { arguments, .. }) if !self.sends_broken_arguments() => {
                let mut fields = object(arguments).unwrap_or_default();
                let unwritten = fields.keys().next_back().cloned().unwrap_or_default();
                fields.remove(&unwritten);
                *arguments = Value::from(fields).to_string();
            }
            Some(
                Block::Call { arguments: text, .. } | Block::Text(text) | Block::Reasoning(text),
            ) => {
                text.truncate(halves(text)[0].len());
            }
            None => {}
        }
    }
}

fn object(arguments: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(arguments).ok()
}

/// The provider's `number`th response, for a `reply` that is already as it is sent.
pub(super) fn of<'a>(request: &'a Request, reply: &'a Reply, number: u64) -> Answer<'a> {
    let id = made_up(&number.to_string(), 12);
    let mut parts: Vec<_> = reply
        .blocks
        .iter()
        .enumerate()
        .map(|(index, block)| part(request, reply, block, &format!("{id}{index:02}")))
        .collect();
    if matches!(request.known.family, Family::Gemini | Family::SigningGemini) {
        sign_first_call(request, &mut parts);
    }
    let output_tokens = parts.iter().map(|part| tokens(part.streamed()) + 1).sum();
    let input_tokens = reply.input_tokens.unwrap_or(request.input_tokens);
    Answer {
        id: id.into(),
        model: request.model.as_str().into(),
        parts,
        stop: Some(stop(request.format, reply).into()),
        usage: Some(Usage { input_tokens, output_tokens }),
    }
}

/// Anthropic streams any text as an input, and keeps only an object.
pub(super) fn with_whole_inputs<'a>(answer: &Answer<'a>) -> Answer<'a> {
    let mut answer = answer.clone();
    for part in &mut answer.parts {
        if let Content::Use(call) = &mut part.content
            && object(&call.input).is_none()
        {
            call.input = "{}".into();
        }
    }
    answer
}

/// Hex digits, which as a signature are also base64 in either alphabet, with no padding to lose.
fn made_up(seed: &str, bytes: usize) -> String {
    const_hex::encode(&Sha256::digest(seed)[..bytes])
}

fn part<'a>(request: &Request, reply: &Reply, block: &'a Block, place: &str) -> Part<'a> {
    let (prefix, content) = match block {
        Block::Text(text) => ("msg", Content::Text(text.into())),
        Block::Reasoning(text) => {
            ("rs", Content::Reasoning(reasoning(request, reply, text, place)))
        }
        Block::Call { id, name, arguments } => {
            let is_left_out = arguments == "{}" && reply.delivery.has(Mark::NoArguments);
            let input = if is_left_out { "" } else { arguments };
            ("fc", Content::Use(Use { id: id.into(), name: name.into(), input: input.into() }))
        }
    };
    let mut part = Part::from(content);
    if request.format == Format::Responses {
        part.extras.push(("id", format!(r#""{prefix}_{place}""#).into()));
    }
    if let Some(namespace) = part.as_use().and_then(|call| request.namespaces.get(&*call.name)) {
        part.extras.push(("namespace", namespace.clone().into()));
    }
    part
}

fn reasoning<'a>(request: &Request, reply: &Reply, text: &'a str, place: &str) -> Reasoning<'a> {
    let signature = made_up(place, 24);
    if reply.delivery.has(Mark::RedactedReasoning) {
        let block = json!({ "type": "redacted_thinking", "data": signature }).to_string().into();
        return Reasoning { text: None, signature: signature.into(), block };
    }
    if request.format != Format::Responses {
        let block = json!({ "type": "thinking", "thinking": text, "signature": signature });
        let (text, block) = (Some(text.into()), block.to_string().into());
        return Reasoning { text, signature: signature.into(), block };
    }
    let is_shown = request.shows_reasoning || reply.delivery.has(Mark::UnaskedSummary);
    let text = Some(text).filter(|text| is_shown && !text.is_empty());
    let summary: Vec<_> =
        text.iter().map(|it| json!({ "type": "summary_text", "text": it })).collect();
    let mut item = json!({ "type": "reasoning", "id": format!("rs_{place}"), "summary": summary });
    if request.encrypts_reasoning {
        item["encrypted_content"] = json!(signature);
    }
    Reasoning {
        text: text.map(Into::into),
        signature: signature.into(),
        block: item.to_string().into(),
    }
}

/// Gemini signs the first call instead of its thoughts, and shows those only when asked.
fn sign_first_call(request: &Request, parts: &mut Vec<Part<'_>>) {
    let signature = parts.iter().find_map(Part::as_reasoning).map(|it| it.signature.to_string());
    let first_call = parts.iter_mut().find(|part| part.as_use().is_some());
    if let Some((signature, call)) = signature.zip(first_call) {
        let (key, value) = match request.format {
            Format::Gemini => (gemini::SIGNATURE, json!(signature)),
            _ => ("extra_content", json!({ "google": { "thought_signature": signature } })),
        };
        call.extras.push((key, value.to_string().into()));
    }
    parts.retain(|part| part.as_reasoning().is_none() || request.shows_reasoning);
}

fn stop(format: Format, reply: &Reply) -> &'static str {
    let [answer, calls, max_tokens, refusal] = match format {
        Format::Chat | Format::Responses => ["stop", "tool_calls", "length", "content_filter"],
        Format::Anthropic => ["end_turn", "tool_use", "max_tokens", "refusal"],
        Format::Gemini => ["STOP", "STOP", "MAX_TOKENS", "SAFETY"],
        Format::Bedrock => ["end_turn", "tool_use", "max_tokens", "content_filtered"],
    };
    match reply.stop {
        Stop::Done if reply.blocks.iter().any(Block::is_call) => calls,
        Stop::Calls if format == Format::Gemini => "MALFORMED_FUNCTION_CALL",
        Stop::Calls => calls,
        Stop::Done | Stop::EndTurn => answer,
        Stop::MaxTokens => max_tokens,
        Stop::Refusal => refusal,
    }
}
