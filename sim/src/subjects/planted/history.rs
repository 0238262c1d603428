//! Bugs in putting uses and results into the history.

use std::rc::Rc;

use samploop::Ending;
use serde_json::{Value, json};

use super::{Planted, json::*};
use crate::actors::server::Setup;

pub fn unanswered_after_cancel(setup: Rc<Setup>) -> Planted {
    // The turn that was left, and the run that has inherited it.
    let mut left: Option<(Value, Option<Value>)> = None;
    Planted::around(setup, move |handling| {
        for record in handling.pass().records().cloned().collect::<Vec<_>>() {
            let run = record.run.to_string();
            let last = handling.asked.iter().rfind(|asked| *run_of(&asked.params) == run);
            if let Some(reply) = last.and_then(|asked| asked.reply.as_ref())
                && record.reason == Ending::Cancelled
                && has_uses(reply)
            {
                left = Some((json!({ "role": "assistant", "content": reply["content"] }), None));
            }
        }
        let Some((turn, heir)) = &mut left else { return };
        handling.edit_requests(|params, earlier| {
            let run = run_of(params).clone();
            if earlier.iter().all(|asked| *run_of(&asked.params) != run) {
                heir.get_or_insert_with(|| run.clone());
            }
            if let Some(messages) = params["messages"].as_array_mut().filter(|_| *heir == Some(run))
            {
                messages.insert(0, turn.clone());
            }
        });
    })
}

pub fn unanswered_after_timeout(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        rounds(params).for_each(|results| results.retain(|result| !says(result, "finish in time")))
    })
}

pub fn trim_cuts_pair(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        if let Some(messages) = params["messages"].as_array_mut().filter(|all| all.len() > 4) {
            messages.drain(1..messages.len() - 3);
        }
    })
}

pub fn split_results(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        let split = messages(params).flat_map(|message| match blocks(message) {
            results @ [_, _, ..] if message["role"] == "user" => results
                .iter()
                .map(|result| json!({ "role": "user", "content": [result] }))
                .collect(),
            _ => vec![message.clone()],
        });
        params["messages"] = split.collect();
    })
}

pub fn drop_meta(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        all_blocks(params).filter(|block| is_use(block)).for_each(|block| remove(block, "_meta"))
    })
}

pub fn failure_loses_siblings(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        for results in rounds(params).filter(|results| results.iter().any(is_error)) {
            results.retain(is_error);
        }
    })
}

pub fn failure_spreads(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        for results in rounds(params) {
            let Some(failure) = results.iter().find(|result| is_error(result)).cloned() else {
                continue;
            };
            for result in results.iter_mut().filter(|result| !is_error(result)) {
                (result["content"], result["isError"]) = (failure["content"].clone(), true.into());
            }
        }
    })
}

pub fn drop_failed_result(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        rounds(params).for_each(|results| results.retain(|result| !is_error(result)))
    })
}

pub fn text_beside_results(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        rounds(params).for_each(|results| results.insert(0, text_block("Here are the results.")))
    })
}

pub fn two_results_on_failure(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        for results in rounds(params) {
            let failed: Vec<_> =
                results.iter().filter(|result| is_error(result)).cloned().collect();
            results.extend(failed);
        }
    })
}
