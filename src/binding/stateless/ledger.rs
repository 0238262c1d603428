//! The list of states that may still be spent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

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
    /// When the state expires, after which nobody can ask for the stored answer.
    pub expires: Millis,
    /// When an attempt that has not committed is taken to have crashed.
    pub give_up_at: Millis,
}

/// A ledger's answer to a [`Spend`]. It must be decided atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The state was listed and unspent, and is now spent.
    Granted,
    /// It was spent on the same reply, and this was the result.
    Answered(String),
    /// It was spent on the same reply, by an attempt that has not committed.
    Unfinished,
    /// It was spent on another reply, or is not listed.
    Refused,
}

/// A new state to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    /// Its name.
    pub ticket: Ticket,
    /// The sealed state, from which the record is made if the client never returns.
    pub state: String,
    /// When it expires.
    pub expires: Millis,
}

/// The outcome of a turn, to commit atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The state that the turn was granted, unless it was the first.
    pub spent: Option<Spend>,
    /// The result, to give an identical retry.
    pub result: String,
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

/// Why an [`Entry`] was not committed. The run goes no further.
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

/// What one entry costs beside its text, roughly.
const OVERHEAD: usize = 256;

/// A ledger for one process, of bounded size.
///
/// Open runs are never evicted: when they fill half of it, new runs are refused. Stored answers
/// take what room is left, oldest out first; a retry whose answer has gone is refused.
#[derive(Debug)]
pub struct MemoryLedger {
    capacity: usize,
    open: BTreeMap<Ticket, Open>,
    due: BTreeSet<(Millis, Ticket)>,
    open_bytes: usize,
    answers: BTreeMap<Ticket, (Digest, String)>,
    answer_order: VecDeque<(Millis, Ticket)>,
    answer_bytes: usize,
}

#[derive(Debug)]
struct Open {
    state: String,
    due: Millis,
    claim: Option<Digest>,
}

impl Default for MemoryLedger {
    /// 128 MiB.
    fn default() -> Self {
        Self::with_capacity(128 << 20)
    }
}

impl MemoryLedger {
    /// A ledger that holds about `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        let (open, due, answers, answer_order) = Default::default();
        Self { capacity: bytes, open, due, open_bytes: 0, answers, answer_order, answer_bytes: 0 }
    }

    /// Spends a state, at most once.
    pub fn claim(&mut self, spend: &Spend) -> Claim {
        match (self.open.get_mut(&spend.ticket), self.answers.get(&spend.ticket)) {
            (Some(open @ Open { claim: None, .. }), _) => {
                self.due.remove(&(open.due, spend.ticket));
                (open.claim, open.due) = (Some(spend.reply), spend.give_up_at);
                self.due.insert((open.due, spend.ticket));
                Claim::Granted
            }
            (Some(open), _) if open.claim == Some(spend.reply) => Claim::Unfinished,
            (_, Some((reply, result))) if *reply == spend.reply => Claim::Answered(result.clone()),
            _ => Claim::Refused,
        }
    }

    /// Stores a turn's result and lists its next state, or does neither.
    pub fn commit(&mut self, entry: &Entry) -> Result<(), LedgerError> {
        let room = if entry.spent.is_some() { self.capacity } else { self.capacity / 2 };
        if entry.next.as_ref().is_some_and(|next| self.open_bytes + cost(&next.state) > room) {
            return Err(LedgerError::Full);
        }
        if let Some(spent) = &entry.spent {
            self.close(spent.ticket).ok_or(LedgerError::Lost)?;
            self.answer_bytes += cost(&entry.result);
            self.answers.insert(spent.ticket, (spent.reply, entry.result.clone()));
            self.answer_order.push_back((spent.expires, spent.ticket));
        }
        if let Some(Issue { ticket, state, expires }) = entry.next.clone() {
            self.open_bytes += cost(&state);
            self.due.insert((expires, ticket));
            self.open.insert(ticket, Open { state, due: expires, claim: None });
        }
        self.forget_answers(0);
        Ok(())
    }

    /// Removes and returns one state that is due at `now`.
    pub fn take_expired(&mut self, now: Millis) -> Option<Expired> {
        self.forget_answers(now);
        let &(_, ticket) = self.due.first().filter(|&&(due, _)| due <= now)?;
        self.close(ticket).map(|open| Expired { state: open.state, claimed: open.claim.is_some() })
    }

    /// When [`take_expired`](Self::take_expired) will next have a state.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.due.first().map(|&(due, _)| due)
    }

    fn close(&mut self, ticket: Ticket) -> Option<Open> {
        let open = self.open.remove(&ticket)?;
        self.due.remove(&(open.due, ticket));
        self.open_bytes -= cost(&open.state);
        Some(open)
    }

    fn forget_answers(&mut self, now: Millis) {
        while let Some(&(expires, ticket)) = self.answer_order.front()
            && (expires <= now || self.open_bytes + self.answer_bytes > self.capacity)
        {
            self.answer_order.pop_front();
            self.answer_bytes -=
                self.answers.remove(&ticket).map_or(0, |(_, result)| cost(&result));
        }
    }
}

fn cost(text: &str) -> usize {
    text.len() + OVERHEAD
}
