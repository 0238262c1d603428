//! The async driver, its ledgers, its rmcp handlers and its providers, in memory and on loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod answers;
mod approval;
mod client_gate;
mod conversations;
mod crowding;
mod direct;
#[cfg(feature = "http")]
mod endpoint;
mod fixture;
#[cfg(feature = "rmcp-http")]
mod http;
mod ledger;
mod loops;
mod official;
mod outage;
#[cfg(feature = "http")]
mod provider;
mod session;
mod settings;
mod stateless;
mod support_desk;
mod tasks;
mod tools;
mod transport;
mod wire;
