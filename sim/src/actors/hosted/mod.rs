//! Everybody around an agent: its user, the provider, the tools, and a plan for the model.
//!
//! One start of an agent costs as much as thousands of simulated runs. So faults are not left to
//! chance: each run takes those that the earlier ones have delivered least.

mod aim;
mod draft;
mod faults;
mod input;
mod offered;
mod planner;
mod reply;

pub(crate) use aim::{Aim, OPENING, Scenario};
pub(crate) use faults::{
    CANCELS, KILLS, OF_PERMISSIONS, OF_SUMMARIES, Powers, Role, breaks_the_stream, is_of_a_result,
    is_upset, role, with_plainer,
};
pub(crate) use input::{Action, Call, Errors, Input, Response, is_prompt, prompt_in};
pub(crate) use offered::Offered;
pub(crate) use planner::Planner;
pub(crate) use reply::{Sent, Standing, Writer, answers, receipt, receipts, result};
