//! A deterministic simulator for MCP sampling tool loops.
//!
//! Seeded client, model and server actors drive a loop in virtual time, and two judges watch: the
//! [`audit`] reads the wire, and an oracle knows what really ran. Start at [`Sim`].

// The command is the only user of several parts.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod actors;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod conformance;
mod engine;
#[doc(hidden)]
pub mod formats;
#[doc(hidden)]
pub mod fuzz;
mod judge;
#[doc(hidden)]
pub mod logs;
mod mark;
mod panics;
mod passed;
mod report;
mod sim;
mod subjects;
mod text;

pub use actors::{Execution, Input, Output};
pub use engine::Violation;
pub use judge::{Invariant, wire as audit};
pub use mark::{Counts, Group, Mark};
use panics::caught;
pub use passed::Passed;
pub use sim::{Failed, Sim};
pub use subjects::{machine::Subject, runtime::Tools};

#[cfg(doctest)]
#[doc = include_str!("../../docs/test-rust.md")]
struct TestingGuide;
