//! A deterministic simulator for MCP sampling tool loops.

pub mod audit;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod conformance;
pub mod fuzz;
pub mod logs;
#[doc(hidden)]
pub mod text;
