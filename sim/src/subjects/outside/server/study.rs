//! Calls a server's inner tools, rightly and wrongly, to learn its manners.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use samploop::protocol::{Block, Json, Mode};

use super::{
    Driver,
    actor::{Actor, Question, one_use},
    drill::UNKNOWN_TOOL,
    manners::{Manners, Said, Sample, Words},
    pace::Role,
    probe::Target,
    script::{Answer, Step},
};
use crate::{actors::ToolSpec, mark::Marks};

/// The study stops after this long, or after this many calls.
const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_CALLS: usize = 128;

/// How many valid inputs each tool gets.
const VALID_INPUTS: usize = 3;

impl Driver<'_> {
    /// Calls an unknown tool, then each real one with valid inputs, and last with an invalid one.
    pub(super) fn study(
        &mut self,
        target: &Target,
        tools: &[Rc<ToolSpec>],
        frame: Words,
    ) -> anyhow::Result<Manners> {
        let (mut manners, started) = (Manners::framed(frame), Instant::now());
        // A few tools in full come first, since one result alone shows little.
        let calls = tools.chunks(4).flat_map(|tools| {
            let valid = (0..VALID_INPUTS).flat_map(move |index| {
                tools.iter().filter_map(move |tool| {
                    Some((Sample::Valid, tool.name.as_str(), &**tool.inputs.valid.get(index)?))
                })
            });
            valid.chain(tools.iter().filter(|tool| tool.inputs.blatant > 0).filter_map(|tool| {
                Some((Sample::Invalid, tool.name.as_str(), &**tool.inputs.invalid.first()?))
            }))
        });
        let first = calls.clone().take(4 * (VALID_INPUTS + 1)).count();
        let calls = [(Sample::Unknown, UNKNOWN_TOOL, "{}")].into_iter().chain(calls);
        let mut enders = Vec::new();
        for (index, (sample, name, input)) in calls.enumerate().take(MAX_CALLS) {
            if index > first && started.elapsed() > MAX_TIME {
                break;
            }
            let (mut actor, mut is_sent, mut result) = (Actor::default(), false, None);
            let quoted = serde_json::to_string(name)?;
            let trial = self.call(
                target,
                target.opening.clone(),
                Role::Search,
                Marks::new(),
                |toolbox, question| {
                    let Question { params, .. } = question;
                    if is_sent && result.is_none() {
                        result = result_for("study", params)
                            .map(|block| Said::read(block, [&quoted, input]));
                    }
                    if is_sent || !params.get("tools").exists() || Mode::of(params) == Mode::None {
                        return actor.plainest(toolbox, question);
                    }
                    is_sent = true;
                    Step::plain(Answer::Result(one_use("study", name, input)))
                },
            )?;
            match result {
                Some(said) => manners.learn(sample, name, input, said),
                None if sample == Sample::Valid => enders.push(name.into()),
                None => {}
            }
            if trial.violations.iter().any(|(violation, _)| super::is_fatal(violation)) && index > 0
            {
                break;
            }
        }
        // If no tool gets a result, they cannot all be meant to end the loop.
        manners.final_tools = if manners.loops { enders } else { Vec::new() };
        Ok(manners)
    }
}

fn result_for<'a>(id: &str, params: Json<'a>) -> Option<Json<'a>> {
    let blocks =
        params.get("messages").items().flat_map(|message| message.get("content").one_or_many());
    blocks
        .filter(
            |&block| matches!(Block::read(block), Block::ToolResult { id: own, .. } if own.is(id)),
        )
        .last()
}
