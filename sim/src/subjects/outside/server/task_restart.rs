//! Finds a server that answers an error by starting its task again, after a tool has had effects.

use samploop::protocol::{Block, Json};

use super::{
    judge::uses,
    script::{Answer, Move},
};
use crate::{
    engine::{Step, Violation},
    judge::Invariant,
};

#[derive(Default)]
pub(super) struct TaskRestart {
    /// The messages of the first request with tools.
    first: Option<String>,
    /// Whether a reply had a fault, after which a result without `isError` may be a refusal.
    is_in_doubt: bool,
    /// A tool that had changed something by the last request, if that got an error.
    at_risk: Option<String>,
}

impl TaskRestart {
    pub fn requested(&mut self, params: Json<'_>) -> Option<Violation> {
        let [messages, tools] = params.fields(["messages", "tools"]);
        let at_risk = self.at_risk.take();
        if !tools.exists() {
            return None;
        }
        let is_first = self.first.get_or_insert_with(|| messages.raw().into()) == messages.raw();
        let tool = at_risk.filter(|_| is_first)?;
        Some(Invariant::ResultLost.broken(format_args!(
            "after an error the task starts again, so the model is not told that {tool:.100} has run"
        )))
    }

    pub fn answered(&mut self, params: Json<'_>, step: &Step<Move>) {
        match step.action.answer {
            Answer::Result(_) => self.is_in_doubt |= !step.marks.iter().all(|it| it.is_harmless()),
            Answer::Error(_) if self.is_in_doubt => {}
            Answer::Error(_) if self.first.as_deref() == Some(params.get("messages").raw()) => {}
            Answer::Error(_) => self.at_risk = tool_with_effects(params),
        }
    }
}

/// A tool that has succeeded in the history, and is not marked read-only.
fn tool_with_effects(params: Json<'_>) -> Option<String> {
    let messages = || params.get("messages").items();
    let has_succeeded = |id: Json<'_>| {
        let mut blocks = messages().flat_map(|message| message.get("content").one_or_many());
        blocks.any(|block| {
            matches!(Block::read(block), Block::ToolResult { id: own, .. } if own.raw() == id.raw())
                && !block.get("isError").is_true()
        })
    };
    let may_write = |name: Json<'_>| {
        let mut tools = params.get("tools").items().filter(|it| it.get("name").raw() == name.raw());
        tools.any(|tool| !tool.get("annotations").get("readOnlyHint").is_true())
    };
    let (_, name) =
        messages().flat_map(uses).find(|&(id, name)| may_write(name) && has_succeeded(id))?;
    name.as_str().map(String::from)
}
