//! What every subject shares: choices, the search, shrinking and the failure file.

pub(crate) mod choice;
pub(crate) mod interrupt;
pub(crate) mod search;
mod tester;
mod trial;
mod violation;

pub(crate) use tester::Tester;
pub(crate) use trial::{Event, Trial};
pub use violation::Violation;
