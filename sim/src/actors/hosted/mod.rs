//! Everybody around an agent: its user, a model behind a provider's API, and the tools.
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

pub(crate) use aim::{Aim, Scenario};
pub(crate) use faults::{CANCELS, KILLS, OF_PERMISSIONS, PRESENTATION, Powers, is_upset};
pub(crate) use input::{Action, Call, Errors, Input, Response, is_prompt, prompt_in};
pub(crate) use offered::Offered;
pub(crate) use planner::Planner;
pub(crate) use reply::{Sent, Standing, Writer, receipt, receipts, result};
