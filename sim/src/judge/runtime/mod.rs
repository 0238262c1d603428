//! Judges of the real runtime. [`Lockstep`] holds it to what the loop does without I/O, and
//! [`Promises`] to what only the runtime promises.

mod lockstep;
mod progress;
mod promises;

pub(crate) use lockstep::{Lockstep, Name};
pub(crate) use promises::Promises;
use samploop::{Record, machine::Millis, protocol::RunId};

use crate::{actors::Execution, engine::Violation};

/// How late the record of an abandoned run may be.
pub(crate) const SWEEP_MS: Millis = 250;

/// What a failing tool puts in its error: a made-up key, and a match of the policy's own pattern.
pub(crate) const CREDENTIALS: [&str; 2] =
    [concat!("AKIA", "Q7RZ3MXT5KWB2NVD"), "XX0123456789 tail"];

/// The text of a second response to one request, which nothing may come of.
pub(crate) const ECHO: &str = "an echo";

/// Something that the runtime was seen to do. A handle names a future that the simulator completes.
#[derive(Debug)]
pub(crate) enum Event {
    /// It wrote and flushed this line.
    Line(String),
    /// It called a tool, or only asked the approver.
    Called {
        run: RunId,
        call: Execution,
        only_asks: bool,
    },
    /// It asked a model of its own.
    Sampled {
        handle: u64,
        params: String,
    },
    Finished(u64),
    Dropped(u64),
    Record(Box<Record>),
    /// `call_tool_with_record` gave its handler this record, beside the final result of this run.
    Returned {
        run: Option<String>,
        is_retry: bool,
        record: Option<Box<Record>>,
    },
    /// A `tracing` event, with its fields as `name=value`.
    Log {
        target: &'static str,
        fields: String,
    },
    /// One of the simulator's parts found it at fault.
    Broken(Violation),
}
