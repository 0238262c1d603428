//! The async driver, its ledgers and its rmcp handlers, over in-memory pipes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod client_gate;
mod direct;
mod fixture;
mod ledger;
mod loops;
mod official;
mod session;
mod stateless;
mod wire;
