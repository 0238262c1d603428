//! Bugs that people really write, each wrapped around the real loop, to show what the harness finds.

use std::rc::Rc;

use samploop::machine::Millis;
use serde_json::Value;

use crate::{
    subject::{Host, Input, Output, Subject},
    world::Setup,
};

/// A planted bug.
#[derive(Debug)]
pub(crate) struct Bug {
    pub name: &'static str,
    pub summary: &'static str,
    plant: fn(Rc<Setup>) -> Box<dyn Subject>,
}

pub(crate) const BUGS: &[Bug] = &[Bug {
    name: "drop-failed-result",
    summary: "A call that failed gets no result.",
    plant: |setup| Box::new(DropFailed(Host::new(setup))),
}];

impl Bug {
    pub fn named(name: &str) -> anyhow::Result<&'static Self> {
        BUGS.iter()
            .find(|bug| bug.name == name)
            .ok_or_else(|| anyhow::anyhow!("no bug is named {name:?}; see `samploop list bugs`"))
    }

    pub fn plant(&self, setup: Rc<Setup>) -> Box<dyn Subject> {
        (self.plant)(setup)
    }
}

struct DropFailed(Host);

impl Subject for DropFailed {
    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>) {
        self.0.handle(now, input, outputs);
        for output in outputs {
            if let Output::Wire(text) = output
                && text.contains(r#""isError":true"#)
                && let Ok(mut message) = serde_json::from_str::<Value>(text)
                && let Some(messages) =
                    message.pointer_mut("/params/messages").and_then(Value::as_array_mut)
            {
                for blocks in
                    messages.iter_mut().filter_map(|message| message["content"].as_array_mut())
                {
                    blocks.retain(|block| block["isError"] != true);
                }
                *text = message.to_string();
            }
        }
    }

    fn wake_at(&self) -> Option<Millis> {
        self.0.wake_at()
    }
}
