//! A deterministic simulator for MCP sampling tool loops.
//!
//! Seeded client, model and server actors drive a loop in virtual time, and two judges watch: the
//! [`audit`] reads the wire, and an oracle knows what really ran. Start at [`Sim`].

// The command is the only user of several parts.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod actors;
pub mod audit;
mod choice;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod conformance;
#[cfg(feature = "cli")]
mod drive;
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod logs;
mod mark;
mod oracle;
mod panics;
mod plant;
mod report;
mod search;
mod sim;
mod subject;
mod text;
mod world;

pub use mark::{Counts, Group, Mark};
pub use oracle::Violation;
use panics::caught;
pub use sim::{Failed, Passed, Sim};
pub use subject::{Execution, Input, Output, Subject};

#[cfg(doctest)]
#[doc = include_str!("../../docs/simulate.md")]
struct SimulatingGuide;
