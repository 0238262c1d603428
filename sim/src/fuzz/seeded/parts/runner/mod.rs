//! Short plays on tokio, for what a simulated run leaves out: each way to build, call and leave a
//! runner, and connections that the loop's own actors would not make.

mod authoring;
pub(super) mod fixture;
mod gated;
mod hosting;
mod http;
mod interruption;
mod lifetime;
mod models;
mod progress;
mod room;
mod transport;
mod wire;

use crate::{engine::choice::Choices, fuzz::Verdict};

type Check = fn(&mut Choices<'_>) -> Verdict;

/// Each with its weight, which follows how many cases it has and what one costs.
const CHECKS: [(Check, usize); 16] = [
    (interruption::check, 24),
    (transport::replies, 6),
    (transport::endings, 2),
    (transport::output, 2),
    (models::check, 8),
    (progress::check, 4),
    (room::check, 4),
    (authoring::tools, 1),
    (authoring::recall, 1),
    (authoring::principals, 1),
    (authoring::answers, 1),
    (lifetime::check, 4),
    (gated::check, 3),
    (hosting::routes, 2),
    (hosting::connections, 4),
    (http::check, 2),
];

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    // From bytes, `pick` would ignore the weights.
    let mut checks = CHECKS.iter().flat_map(|&(check, weight)| std::iter::repeat_n(check, weight));
    let index = choices.vary("check", checks.clone().count());
    checks.nth(index).map_or(Ok(()), |check| check(choices))
}
