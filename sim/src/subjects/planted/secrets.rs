//! Bugs that let out what must stay on the server.

use std::{collections::VecDeque, rc::Rc};

use samploop::ToolResult;

use super::{Planted, json::*, wrapper::remember};
use crate::actors::{Input, server::Setup};

pub fn internal_error_leaks(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if let Input::ToolDone { result, .. } = &mut handling.input
            && let ToolResult::Internal(text) = result
        {
            *result = ToolResult::Error(std::mem::take(text));
        }
        handling.pass();
    })
}

pub fn errors_not_redacted(setup: Rc<Setup>) -> Planted {
    let mut errors = VecDeque::new();
    Planted::around(setup, move |handling| {
        if let Input::ToolDone { result: ToolResult::Error(text), .. } = &handling.input {
            let redacted = handling.setup.config.policy().redactor.redact(text).into_owned();
            remember(&mut errors, (redacted, text.clone()));
        }
        handling.pass().edit_requests(|params, _| {
            for block in all_blocks(params).filter(|block| is_error(block)).flat_map(blocks_mut) {
                if let Some((_, raw)) = errors.iter().rfind(|(clean, _)| block["text"] == *clean) {
                    block["text"] = raw.as_str().into();
                }
            }
        });
    })
}
