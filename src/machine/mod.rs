//! The loop itself: events in, actions out. See [`Run`] for the calling order.

mod action;
mod answer;
mod approval;
mod audit;
mod calls;
mod config;
mod content;
mod cut;
mod deferred;
mod elicitation;
mod event;
mod failure;
mod layout;
mod record;
mod reply;
mod request;
mod result;
mod run;
mod settings;
mod state;
mod task;
mod trim;
mod trust;

pub use action::{Action, Call, Key};
pub(crate) use answer::Reader;
pub use audit::{Audit, AuditEvent, Execution, Payload, Refusal, ReplyOutcome};
pub use config::{Loop, ModelPreferences};
pub use event::{Event, ToolResult, Usage};
pub use failure::Failure;
pub use record::{Answer, Commit, Counters, Ending, Record, Timeout};
pub(crate) use run::lacking;
pub use run::{ResumeError, Run};
pub(crate) use state::State;
pub use task::{HistoryError, Task};
pub use trust::Trust;

/// A point in time, in milliseconds. Any epoch will do that every process holding a run shares.
pub type Millis = u64;

/// Replies and seeded histories nest at most this deep, so that a request that repeats them
/// stays within the 127 levels that parsers accept.
const MAX_NESTING: usize = 100;
