//! Bugs about who the client is and what it can do.

use std::rc::Rc;

use samploop::protocol::{CAPABILITIES_KEY, Revision};
use serde_json::{Value, json};

use super::Planted;
use crate::actors::{Input, server::Setup};

/// What a message declares, on a revision that has tools.
fn capabilities(message: &mut Value) -> Option<&mut Value> {
    let params = message.get_mut("params")?;
    match params["protocolVersion"].as_str().map(Revision::parse) {
        Some(revision) if revision.is_some_and(|revision| !revision.has_tools()) => None,
        Some(_) => params.get_mut("capabilities"),
        None => params.get_mut("_meta")?.get_mut(CAPABILITIES_KEY),
    }
}

pub fn capability_gate_skipped(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        handling.edit_message(|message| {
            let sampling = capabilities(message).and_then(|declared| declared.get_mut("sampling"));
            if let Some(sampling @ Value::Object(_)) = sampling {
                sampling["tools"] = json!({});
            }
        });
        handling.pass();
    })
}

pub fn capability_cached(setup: Rc<Setup>) -> Planted {
    let mut cached = None;
    Planted::around(setup, move |handling| {
        handling.edit_message(|message| {
            let is_call = message["method"] == "tools/call";
            match (capabilities(message).filter(|_| is_call), &cached) {
                (Some(declared), _) if declared["sampling"]["tools"].is_object() => {
                    cached = Some(declared.clone())
                }
                (Some(declared), Some(cached)) => declared.clone_from(cached),
                _ => {}
            }
        });
        handling.pass();
    })
}

pub fn fallback_keeps_tool_choice(setup: Rc<Setup>) -> Planted {
    Planted::sending(setup, |params| {
        if params.get("tools").is_none() {
            params["toolChoice"] = json!({ "mode": "none" });
        }
    })
}

pub fn state_for_any_principal(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if let Some(call) = handling.answered().map(|asked| asked.call.clone())
            && let Input::Wire { principal, .. } = &mut handling.input
        {
            principal.clone_from(&call.principal);
        }
        handling.pass();
    })
}

pub fn state_for_any_arguments(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if let Some(call) = handling.answered().map(|asked| asked.call.clone())
            && handling.message["method"] == "tools/call"
        {
            handling
                .edit_message(|message| message["params"]["arguments"] = call.arguments.clone());
        }
        handling.pass();
    })
}
