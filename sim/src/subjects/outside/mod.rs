//! Points the actors and the audit at other people's programs.

// An outside program lives in real time.
#![allow(clippy::disallowed_methods)]

pub(crate) mod activity;
pub(crate) mod agent;
pub(crate) mod client;
pub(crate) mod consent;
pub(crate) mod link;
pub(crate) mod process;
pub(crate) mod server;
pub(crate) mod tools;
