//! What every subject shares: choices, the search, shrinking, the failure file and its replay.

mod causes;
pub(crate) mod choice;
mod event;
pub(crate) mod file;
pub(crate) mod interrupt;
mod replay;
pub(crate) mod search;
mod secrets;
pub(crate) mod shrink;
mod step;
mod tester;
mod trial;
mod violation;

pub(crate) use causes::{Cause, MAX_CAUSES_OF_A_RULE, RealTime};
pub(crate) use event::{Event, Lane, Note};
pub(crate) use replay::replay;
pub(crate) use secrets::Secrets;
pub(crate) use step::Step;
pub(crate) use tester::Tester;
pub(crate) use trial::Trial;
pub use violation::Violation;
