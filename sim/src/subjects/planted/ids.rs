//! Bugs about the ids of uses and of messages.

use std::{collections::VecDeque, rc::Rc};

use serde_json::Value;

use super::{Planted, json::*, wrapper::Asked};
use crate::actors::server::Setup;

/// Hides a bad id from the real loop, with a number after it.
const DISGUISE: &str = "~planted";

pub fn duplicate_id_collapses(setup: Rc<Setup>) -> Planted {
    keyed_by_id(setup, |id, siblings| siblings.iter().any(|sibling| sibling == id))
}

pub fn empty_id_collapses(setup: Rc<Setup>) -> Planted {
    keyed_by_id(setup, |id, _| id.is_empty())
}

/// A loop that keeps results in a map, and takes the ids that `slips_through` picks.
fn keyed_by_id(setup: Rc<Setup>, slips_through: fn(&str, &[String]) -> bool) -> Planted {
    Planted::around(setup, move |handling| {
        handling.edit_reply(|reply, _| {
            let mut siblings = Vec::new();
            for block in blocks_mut(reply).iter_mut().filter(|block| is_use(block)) {
                let Some(id) = block["id"].as_str().map(String::from) else { continue };
                if slips_through(&id, &siblings) {
                    block["id"] = format!("{id}{DISGUISE}{}", siblings.len()).into();
                }
                siblings.push(id);
            }
        });
        handling.pass().edit_requests(|params, _| {
            rename(params, |id| Some(id.split_once(DISGUISE)?.0.into()));
            for results in rounds(params) {
                let mut ids = Vec::new();
                results.retain(|result| {
                    ids.push(result["toolUseId"].clone());
                    ids.iter().filter(|&id| *id == result["toolUseId"]).count() == 1
                });
            }
        });
    })
}

pub fn reused_id_kept(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        handling.pass().edit_requests(|params, earlier| {
            let sent = params.clone();
            rename(params, |id| before_renaming(id, &sent, earlier));
        })
    })
}

/// What the model called the use `id` of this request, if the loop has renamed it.
pub fn before_renaming(id: &str, params: &Value, earlier: &VecDeque<Asked>) -> Option<String> {
    let of_run = earlier.iter().filter(|asked| run_of(&asked.params) == run_of(params));
    let said = of_run.flat_map(|asked| &asked.reply).flat_map(uses);
    let said: Vec<_> = said.map(|tool_use| text_of(&tool_use["id"])).collect();
    let (original, _) = id.rsplit_once('_')?;
    (said.contains(&original) && !said.contains(&id)).then(|| original.into())
}

fn rename(params: &mut Value, new: impl Fn(&str) -> Option<String>) {
    for block in all_blocks(params) {
        let key = if is_use(block) { "id" } else { "toolUseId" };
        if let Some(id) = block[key].as_str().and_then(&new) {
            block[key] = id.into();
        }
    }
}

pub fn id_zero_absent(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if handling.message["id"] == 0 {
            handling.edit_message(|message| remove(message, "id"));
        }
        handling.pass();
    })
}

pub fn id_type_ignored(setup: Rc<Setup>) -> Planted {
    Planted::around(setup, |handling| {
        if handling.message.get("result").is_some()
            && handling.answered().is_none()
            && let Some(id) = retyped(&handling.message["id"])
        {
            handling.edit_message(|message| message["id"] = id);
        }
        handling.pass();
    })
}
