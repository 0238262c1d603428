//! Rewrites OpenAI's own stream of Chat Completions as compatible servers send it.

use std::collections::BTreeSet;

use samploop::provider::format::{Answer, Event, Use};
use serde_json::{Value, json};

use super::Delivery;
use crate::mark::{Group, Mark};

/// There is one of `frames` for each of `events`.
pub(super) fn bend(
    frames: &mut [String],
    events: &[Event<'_>],
    answer: &Answer<'_>,
    delivery: &Delivery,
) {
    if delivery.quirks.iter().all(|quirk| quirk.group() != Group::Stream) {
        return;
    }
    let (mut put_off, mut continued) = (Vec::new(), BTreeSet::new());
    for (frame, &event) in frames.iter_mut().zip(events) {
        let Some((mut chunk, rest)) = first_chunk(frame) else { continue };
        let mut before = None;
        match event {
            Event::Begin if delivery.has(Mark::NoChoices) => {
                before = Some(with_choices(&chunk, json!([])));
            }
            Event::Open(index) | Event::Piece(index, _) => {
                let delta = &mut chunk["choices"][0]["delta"];
                if delivery.has(Mark::EmptyContent) && delta["content"].is_null() {
                    delta["content"] = "".into();
                }
                if let Some(call) = answer.parts[index].as_use() {
                    let entry = &mut delta["tool_calls"][0];
                    bend_index(entry, delivery);
                    match event {
                        Event::Open(_) => bend_opening(entry, call, delivery),
                        _ => bend_piece(entry, call, continued.insert(index), delivery),
                    }
                    if delivery.has(Mark::CallsAtFinish) {
                        put_off.push(entry.take());
                        frame.clear();
                        continue;
                    }
                }
            }
            Event::Finish => {
                let repeat = chunk.clone();
                if !put_off.is_empty() {
                    chunk["choices"][0]["delta"]["tool_calls"] =
                        std::mem::take(&mut put_off).into();
                }
                if delivery.has(Mark::RepeatedFinish) {
                    before = Some(std::mem::replace(&mut chunk, repeat));
                }
            }
            _ => continue,
        }
        let chunks = before.iter().chain([&chunk]).map(|chunk| format!("data: {chunk}\n\n"));
        *frame = chunks.chain([rest]).collect();
    }
}

/// The chunk that `frame` starts with, and the text after it.
fn first_chunk(frame: &str) -> Option<(Value, String)> {
    let (chunk, rest) = frame.strip_prefix("data: ")?.split_once("\n\n")?;
    Some((chunk.parse().ok()?, rest.into()))
}

fn with_choices(chunk: &Value, choices: Value) -> Value {
    let mut chunk = chunk.clone();
    chunk["choices"] = choices;
    chunk
}

fn bend_index(entry: &mut Value, delivery: &Delivery) {
    let position = entry["index"].as_u64().filter(|_| !delivery.has(Mark::SameIndex));
    entry["index"] = (position.unwrap_or(0) + u64::from(delivery.has(Mark::IndexFromOne))).into();
    if delivery.has(Mark::NoIndex) {
        remove(entry, "index");
    }
}

fn bend_opening(entry: &mut Value, call: &Use<'_>, delivery: &Delivery) {
    if delivery.has_whole_calls() {
        entry["function"]["arguments"] = call.input.as_ref().into();
    } else if delivery.has(Mark::LateName) && !call.input.is_empty() {
        remove(&mut entry["function"], "name");
    }
}

fn bend_piece(entry: &mut Value, call: &Use<'_>, is_first: bool, delivery: &Delivery) {
    if delivery.has(Mark::EmptyFields) {
        entry["id"] = "".into();
        entry["function"]["name"] = "".into();
    }
    if delivery.has(Mark::RepeatedId) {
        entry["id"] = call.id.as_ref().into();
    }
    if delivery.has(Mark::RepeatedName) || is_first && delivery.has(Mark::LateName) {
        entry["function"]["name"] = call.name.as_ref().into();
    }
}

fn remove(object: &mut Value, key: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(key);
    }
}
