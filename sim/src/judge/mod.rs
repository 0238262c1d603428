//! What decides whether a run was right.

mod invariant;
pub(crate) mod model;
pub mod reference;
pub mod wire;

pub(crate) use invariant::{Invariant, MAX_ROUNDS, ensure, explanations};
