//! Bugs in reading what the model said.

use std::rc::Rc;

use samploop::ToolResult;
use serde_json::Value;

use super::{
    Planted,
    json::*,
    wrapper::{Asked, OWN_HANDLES, parse},
};
use crate::actors::{Input, Output, server::Setup};

/// What a loop sees that does not look for uses.
fn overlook_uses(reply: &mut Value) {
    let mut rest: Vec<_> = blocks(reply).iter().filter(|block| !is_use(block)).cloned().collect();
    // Such a loop returns an empty text, where the real one would refuse a blank reply.
    if rest.is_empty() {
        rest.push(serde_json::json!({ "type": "text", "text": "(empty)" }));
    }
    reply["content"] = rest.into();
    reply["stopReason"] = "endTurn".into();
}

pub fn stop_reason_trusted(setup: Rc<Setup>) -> Planted {
    Planted::reading(setup, |reply, _| {
        if has_uses(reply) && reply["stopReason"] != "toolUse" && !is_cut_off(reply) {
            overlook_uses(reply);
        }
    })
}

pub fn last_answer_unchecked(setup: Rc<Setup>) -> Planted {
    Planted::reading(setup, |reply, params| {
        if has_uses(reply) && is_under_none(params) {
            overlook_uses(reply);
        }
    })
}

pub fn truncated_call_runs(setup: Rc<Setup>) -> Planted {
    Planted::reading(setup, |reply, _| {
        if has_uses(reply) && is_cut_off(reply) {
            reply["stopReason"] = "toolUse".into();
        }
    })
}

pub fn truncated_answer_final(setup: Rc<Setup>) -> Planted {
    Planted::reading(setup, |reply, _| {
        if !has_uses(reply) && is_cut_off(reply) {
            reply["stopReason"] = "endTurn".into();
        }
    })
}

pub fn first_block_only(setup: Rc<Setup>) -> Planted {
    Planted::reading(setup, |reply, _| {
        if let [first, _, ..] = blocks(reply)
            && has_uses(reply)
            && !is_cut_off(reply)
        {
            reply["content"] = first.clone();
            if !has_uses(reply) {
                overlook_uses(reply);
            }
        }
    })
}

pub fn first_answer_block(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        handling.pass().edit_sent(|message, _| {
            if let Some(Value::Array(blocks)) = message.pointer_mut("/result/content") {
                blocks.truncate(1);
            }
        })
    })
}

/// A round that the real loop would refuse, and so never hears of.
struct ExtraRound {
    asked: Asked,
    id: Value,
    reply: Value,
    first_handle: u64,
    results: Vec<Value>,
}

pub fn call_under_none_runs(setup: Rc<Setup>) -> Planted {
    let (mut round, mut next_handle) = (None::<ExtraRound>, OWN_HANDLES);
    Planted::around(setup, move |handling| {
        // The reply to the extra request stands for the one that the real loop still awaits.
        if let Some(id) = handling.message["id"].as_str().and_then(|id| id.split_once(" again ")) {
            let id = parse(id.0);
            handling.edit_message(|message| message["id"] = id);
        }
        if let Some((asked, reply)) = handling.answered().cloned().zip(handling.reply().cloned())
            && is_under_none(&asked.params)
            && asked.reply.is_none()
            && has_uses(&reply)
        {
            let id = match handling.message.get("method") {
                Some(_) => handling.message["id"].clone(),
                None => format!("{} again {next_handle}", asked.ticket).into(),
            };
            let first_handle = next_handle;
            for tool_use in uses(&reply) {
                handling.outputs.push(Output::Execute(asked.execution(next_handle, tool_use)));
                next_handle += 1;
            }
            round = Some(ExtraRound { asked, id, reply, first_handle, results: Vec::new() });
        } else if let Input::ToolDone { handle, result } = &handling.input
            && let Some(ExtraRound { asked, id, reply, first_handle, results }) = &mut round
            && let Some(index) = handle.checked_sub(*first_handle)
            && let Some(tool_use) = uses(reply).nth(index as usize)
        {
            results.push(match result {
                ToolResult::Text(text) => result_block(&tool_use["id"], text, false),
                _ => result_block(&tool_use["id"], "The tool failed.", true),
            });
            if results.len() == uses(reply).count() {
                handling.outputs.push(asked.continued(id, reply, results));
            }
        } else {
            handling.pass();
        }
    })
}
