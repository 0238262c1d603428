//! Bugs that need three or more things at once.

use std::{collections::VecDeque, rc::Rc};

use samploop::{
    Mode, ToolResult,
    machine::{AuditEvent, Execution as Outcome},
};
use serde_json::Value;

use super::{Planted, ids::before_renaming, json::*, wrapper::remember};
use crate::actors::{Input, Output, server::Setup};

pub fn cut_before_redacting(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        let policy = handling.setup.config.policy();
        if let Input::ToolDone { result: ToolResult::Text(text), .. } = &mut handling.input {
            let limit = policy.budget.max_result_bytes.try_into().unwrap_or(usize::MAX);
            let kept = &text[..text.floor_char_boundary(limit)];
            if !policy.redactor.finds(kept) && !policy.redactor.redact(text).starts_with(kept) {
                text.truncate(kept.len());
            }
        }
        handling.pass();
    })
}

pub fn late_result_added(setup: Rc<Setup>) -> Planted {
    let (mut started, mut aborted, mut late) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
    Planted::around(setup, move |handling| {
        for output in &handling.pass().outputs {
            match output {
                Output::Execute(call) => remember(&mut started, call.clone()),
                Output::Abort(handle) => remember(&mut aborted, *handle),
                _ => {}
            }
        }
        handling.edit_requests(|params, _| {
            for results in rounds(params) {
                let timed_out = results.iter().filter(|result| says(result, "finish in time"));
                let added: Vec<_> = timed_out
                    .filter_map(|result| {
                        late.iter().find(|late: &&Value| late["toolUseId"] == result["toolUseId"])
                    })
                    .cloned()
                    .collect();
                results.extend(added);
            }
        });
        if let Input::ToolDone { handle, result: ToolResult::Text(text) } = &handling.input
            && aborted.contains(handle)
            && let Some(call) = started.iter().find(|call| call.handle == *handle)
        {
            let text = handling.setup.config.policy().redactor.redact(text);
            remember(&mut late, result_block(&call.id.as_str().into(), &text, false));
        }
    })
}

pub fn early_failure_swaps(setup: Rc<Setup>) -> Planted {
    let mut finished = VecDeque::new();
    Planted::around(setup, move |handling| {
        for output in &handling.pass().outputs {
            if let Output::Audit(audit) = output
                && let AuditEvent::Executed { tool_use_id, outcome, .. } = &audit.event
            {
                remember(&mut finished, (audit.run.to_string(), tool_use_id.clone(), *outcome));
            }
        }
        handling.edit_requests(|params, _| {
            let run = run_of(params).clone();
            let when = |result: &Value, wanted| {
                finished.iter().rposition(|(own, id, outcome)| {
                    run == *own && result["toolUseId"] == id.as_str() && *outcome == wanted
                })
            };
            for results in rounds(params) {
                if let [first, .., last] = &mut results[..]
                    && let Some(failed) = when(last, Outcome::Failed)
                    && when(first, Outcome::Succeeded) > Some(failed)
                {
                    std::mem::swap(&mut first["toolUseId"], &mut last["toolUseId"]);
                }
            }
        });
    })
}

pub fn cancel_hits_neighbour(setup: Rc<Setup>) -> Planted {
    let mut open = VecDeque::new();
    Planted::around(setup, move |handling| {
        if handling.message["method"] == "tools/call" {
            remember(&mut open, handling.message["id"].clone());
        }
        let id = handling.pass().message["params"]["requestId"].clone();
        if is_cancel(&handling.message)
            && open.contains(&id)
            && let Some(neighbour) = retyped(&id).filter(|neighbour| open.contains(neighbour))
        {
            handling.edit_message(|message| message["params"]["requestId"] = neighbour).pass();
        }
        for response in handling.sent().filter(|message| message.get("method").is_none()) {
            open.retain(|id| *id != response["id"]);
        }
    })
}

pub fn retry_forgets_none(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        let retries = handling.pass().message["error"].is_object();
        if retries && handling.setup.scenario.mode != Mode::None {
            handling.edit_requests(|params, _| {
                if is_under_none(params) && params["tools"].get(0).is_some() {
                    params["toolChoice"]["mode"] = "auto".into();
                }
            });
        }
    })
}

pub fn rename_loses_meta(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        handling.pass().edit_requests(|params, earlier| {
            let sent = params.clone();
            let parallel = messages(params).filter(|message| uses(message).count() > 1);
            for block in parallel.flat_map(blocks_mut) {
                if before_renaming(text_of(&block["id"]), &sent, earlier).is_some() {
                    remove(block, "_meta");
                }
            }
        })
    })
}
