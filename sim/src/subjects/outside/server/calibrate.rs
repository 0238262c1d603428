//! Calls a server's inner tools, rightly and wrongly, to learn what their results look like.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use samploop::protocol::{Block, Json, Mode};

use super::{
    ServerTester,
    calibration::{Calibration, InnerResult, Sample},
    has_broken_down,
    pace::Role,
    player::{Player, one_use},
    script::Answer,
    target::Target,
    words::Words,
};
use crate::actors::ToolSpec;

/// It stops after this long, or after this many calls, once it has been through a few tools.
const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_CALLS: usize = 128;
const FEW_TOOLS: usize = 4;

/// How many valid inputs each tool gets.
const VALID_INPUTS: usize = 3;

const ID: &str = "calibration";

impl ServerTester<'_> {
    /// `frame` is what the server puts around the model's answer.
    pub(super) fn calibrate(
        &mut self,
        target: &Target,
        tools: &[Rc<ToolSpec>],
        frame: Words,
    ) -> anyhow::Result<Calibration> {
        let (mut calibration, started) = (Calibration::new(frame), Instant::now());
        let least = samples(&tools[..tools.len().min(FEW_TOOLS)]).len();
        let (mut unanswered, mut unclear) = (Vec::new(), Vec::new());
        for (index, (sample, name, input)) in samples(tools).into_iter().enumerate() {
            if index >= MAX_CALLS || index >= least && started.elapsed() > MAX_TIME {
                break;
            }
            let (mut player, mut is_sent, mut result) = (Player::plain(target), false, None);
            let mut returned = String::new();
            let quoted = serde_json::to_string(name)?;
            let outcome =
                self.call(target, target.opening.clone(), Role::Search, &mut |question| {
                    if !is_sent && question.mode() != Mode::None {
                        is_sent = true;
                        return Answer::Result(one_use(ID, name, input)).into();
                    }
                    if result.is_none() {
                        let block = result_in(question.params);
                        returned = block.map(|block| block.raw().into()).unwrap_or_default();
                        result = block.map(|block| InnerResult::read(block, [&quoted, input]));
                    }
                    player.plainest(question)
                })?;
            // A tool is seen only if it posts its own input, and hands on what comes back.
            let posted = serde_json::from_str(input)?;
            for run in outcome.runs.iter().filter(|_| sample != Sample::Invalid) {
                let tool = calibration.served.entry(run.name.clone()).or_insert(name.into());
                let is_returned = run.text.as_ref().is_some_and(|text| returned.contains(text));
                if sample == Sample::Unknown || tool != name || !run.holds(&posted) || !is_returned
                {
                    unclear.push(run.name.clone());
                }
            }
            match result {
                Some(result) => calibration.learn(sample, name, input, result),
                None if sample == Sample::Valid => unanswered.push(name.into()),
                None => {}
            }
            if sample != Sample::Unknown && has_broken_down(&outcome.trial) {
                break;
            }
        }
        calibration.served.retain(|name, _| !unclear.contains(name));
        // If no tool gets a result, they cannot all be meant to end the loop.
        if calibration.loops {
            calibration.final_tools = unanswered;
        }
        Ok(calibration)
    }
}

/// An unknown tool, then each real one with valid inputs and with an invalid one.
fn samples(tools: &[Rc<ToolSpec>]) -> Vec<(Sample, &str, &str)> {
    let mut samples = vec![(Sample::Unknown, "no_such_tool", "{}")];
    for ToolSpec { name, inputs, .. } in tools.iter().map(|tool| &**tool) {
        let valid = inputs.valid.iter().take(VALID_INPUTS);
        samples.extend(valid.map(|input| (Sample::Valid, &**name, &**input)));
        let invalid = inputs.invalid[..inputs.blatant].first();
        samples.extend(invalid.map(|input| (Sample::Invalid, &**name, &**input)));
    }
    samples
}

fn result_in(params: Json<'_>) -> Option<Json<'_>> {
    let messages = params.get("messages").items();
    let blocks = messages.flat_map(|message| message.get("content").one_or_many());
    let is_ours = |block| matches!(Block::read(block), Block::ToolResult { id, .. } if id.is(ID));
    blocks.filter(|&block| is_ours(block)).last()
}
