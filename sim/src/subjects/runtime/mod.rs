//! Async servers on tokio and rmcp, one input at a time, on a paused clock.

mod board;
mod executor;
mod gated;
mod ledger;
mod lines;
mod ours;
mod pipe;
mod played;
mod probes;
mod replica;
mod tracer;

pub(crate) use ours::OnRuntime;
