//! What is said to the list of states that may still be spent, and what it answers.

use crate::{
    machine::{Key, Millis},
    protocol::{Digest, RunId},
};

/// Names one `requestState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Ticket {
    pub run: RunId,
    pub request: Key,
}

/// An attempt to spend a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spend {
    /// The state.
    pub ticket: Ticket,
    /// Tells an identical retry from a different one.
    pub reply: Digest,
    /// When the attempt is made.
    pub at: Millis,
    /// When the state expires. From then on an attempt can only get the stored answer.
    pub expires: Millis,
    /// When an attempt that has not committed is taken to have crashed.
    pub give_up_at: Millis,
}

/// A ledger's answer to a [`Spend`]. It must be decided atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The state was listed, unspent and current, and is now spent.
    Granted,
    /// It was spent on the same reply, and this was the result.
    Answered(String),
    /// It was spent on the same reply, by an attempt that has not committed.
    Unfinished,
    /// It was spent on another reply, has expired or is not listed.
    Refused,
}

/// A new state to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    /// Its name.
    pub ticket: Ticket,
    /// The sealed state, from which the record is made if the client never returns.
    pub state: String,
    /// The same without its messages, to list in its place if there is no room, so that the run
    /// can go on. It is about as small as the run's first state, which has none.
    pub brief: Option<String>,
    /// When it expires.
    pub expires: Millis,
}

/// The outcome of a turn, to commit atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The digest of the principal whose room it takes.
    pub principal: Digest,
    /// The state that the turn was granted, unless it was the first.
    pub spent: Option<Spend>,
    /// The result, to give an identical retry.
    pub result: String,
    /// When to forget the result.
    pub result_expires: Millis,
    /// The next state, unless the run is over.
    pub next: Option<Issue>,
}

/// A state whose run has ended without a record. A ledger hands each out once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expired {
    /// The sealed state.
    pub state: String,
    /// Whether an attempt was granted it and never committed.
    pub claimed: bool,
}

/// Why an [`Entry`] was not committed, or is not known to have been.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum LedgerError {
    #[error("the ledger is full")]
    Full,
    #[error("the ledger no longer lists the spent state")]
    Lost,
    #[error("the ledger is unavailable: {0}")]
    Unavailable(String),
}
