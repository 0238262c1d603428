//! The machine on a wire. Bindings exchange params and results; envelopes and ids are the driver's.
//!
//! On 2025-11-25 a [`Run`](crate::Run) needs nothing around it: each `Sample` is a request within
//! the session, and [`tool_result`] answers the outer call. On 2026-07-28, use [`stateless`].

mod outer;
pub(crate) mod shares;
pub mod stateless;

pub use outer::tool_result;
