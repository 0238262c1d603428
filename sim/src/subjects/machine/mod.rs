//! A loop in process, without its I/O.

mod host;
mod replicas;
mod session;

pub(crate) use host::Host;
use samploop::{machine::Millis, protocol::Json};

use crate::actors::{Input, Output};

/// An MCP server with a tool loop, without its I/O.
///
/// Implement it to simulate a loop of your own; see [`Sim::against`](crate::Sim::against). The
/// server offers the tool `run_loop {prompt}`, and its first request must contain that prompt.
pub trait Subject {
    /// Takes one input at virtual time `now`, and pushes everything that follows from it.
    fn handle(&mut self, now: Millis, input: &Input, outputs: &mut Vec<Output>);

    /// The same, with the JSON of the input's line as the judges have read it, if it has any.
    #[doc(hidden)]
    fn handle_read(&mut self, now: Millis, input: &Input, _: Json<'_>, outputs: &mut Vec<Output>) {
        self.handle(now, input, outputs);
    }

    /// When to send [`Input::Tick`], if the subject has timeouts.
    fn wake_at(&self) -> Option<Millis> {
        None
    }

    /// Changes an input to what would reach the subject, before any judge reads it.
    #[doc(hidden)]
    fn prepare(&self, _: &mut Input) {}

    /// What the subject's own judges make of the last step, or of the whole seed if it is over.
    #[doc(hidden)]
    fn check(&mut self, _is_over: bool) -> Result<(), crate::Violation> {
        Ok(())
    }
}
