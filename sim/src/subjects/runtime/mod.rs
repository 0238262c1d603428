//! Async servers on tokio and rmcp, one input at a time, on a paused clock.

mod defects;
mod executor;
mod foreign;
mod gated;
mod ledger;
mod lines;
mod observations;
mod ours;
mod own_model;
mod pipe;
mod played;
mod probes;
mod replica;
#[cfg(feature = "cli")]
pub(crate) mod tasks;
mod tracer;
mod upstream;

pub use foreign::Tools;
pub(crate) use foreign::{AsyncServer, Foreign, Study, UNCLAIMED};
pub(crate) use ours::OnRuntime;
#[cfg(feature = "cli")]
pub(crate) use tracer::logged;
