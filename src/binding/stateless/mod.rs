//! Revision 2026-07-28, where each sampling request or elicitation ends the client's call, and the
//! run travels in `requestState`.
//!
//! A seal stops forgery but not replay, so a ledger on the server lists the states that may still
//! be spent. A state that it does not list runs nothing. For each `tools/call`:
//!
//! 1. Without state, [`Turn::begin`]. With state, [`Retry::open`], then claim [`Retry::spend`] in
//!    the ledger, then [`Retry::resume`].
//! 2. Drive the [`Turn`] like a [`Run`](crate::Run) until it [is over](Turn::is_over), then [`Turn::conclude`].
//! 3. Commit [`Conclusion::entry`] to the ledger, and send what [`Conclusion::deliver`] returns.
//!    While the ledger is unavailable, commit it again.
//!
//! Now and then, pass what the ledger has let expire to [`Keyring::record_of`].

mod ledger;
mod memory;
mod request;
mod retry;
mod seal;
mod turn;

pub use ledger::{Claim, Entry, Expired, Issue, LedgerError, Spend, Ticket};
pub use memory::MemoryLedger;
pub use request::Request;
pub use retry::{Resumed, Retry};
pub use seal::Keyring;
#[cfg(feature = "rmcp")]
pub(crate) use turn::requests_and_state;
pub use turn::{Conclusion, Turn};

/// What answers the client's request: the JSON of a result, or an error.
pub type OuterResponse = Result<String, crate::protocol::RpcError>;
