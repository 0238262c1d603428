//! What decides whether a run was right.

pub(crate) mod gate;
mod invariant;
pub(crate) mod model;
pub mod reference;
pub(crate) mod safety;
pub(crate) mod translation;
pub mod wire;

pub(crate) use invariant::{Invariant, MAX_ROUNDS, ensure, explanations};

use crate::engine::Violation;

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// Whether two texts are the same JSON.
fn same_json(left: &str, right: &str) -> bool {
    let parse = |text| serde_json::from_str::<serde_json::Value>(text).ok();
    left == right || parse(left).is_some_and(|left| Some(left) == parse(right))
}

pub(crate) fn unparsable(error: serde_json::Error) -> Violation {
    Invariant::BadFraming.broken(format_args!("a message is not JSON: {error}"))
}
