//! A deterministic simulator for MCP sampling tool loops.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod conformance;
