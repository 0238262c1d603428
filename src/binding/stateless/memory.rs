//! A ledger in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::{Claim, Entry, Expired, LedgerError, Spend, Ticket};
use crate::{
    binding::shares::{Account, Shares},
    machine::Millis,
    protocol::Digest,
};

/// What one entry costs beside its text, roughly.
const OVERHEAD: usize = 256;

/// A ledger for one process, of bounded size.
///
/// A new run is refused if its principal would then hold more than is left free, with states over
/// 32 KiB counted apart from smaller ones. An open run is never refused or evicted: past that
/// share, its [brief](super::Issue::brief) is listed. Stored answers take what room is left, and
/// whoever holds the most loses their oldest first. A retry whose answer has gone is refused.
#[derive(Debug)]
pub struct MemoryLedger {
    capacity: usize,
    open: BTreeMap<Ticket, Open>,
    due: BTreeSet<(Millis, Ticket)>,
    shares: Shares,
    answers: Answers,
}

#[derive(Debug)]
struct Open {
    state: String,
    account: Account,
    due: Millis,
    claim: Option<Digest>,
}

#[derive(Debug, Default)]
struct Answers {
    stored: BTreeMap<Ticket, Answer>,
    by_expiry: BTreeSet<(Millis, Ticket)>,
    by_account: BTreeMap<Account, BTreeSet<(Millis, Ticket)>>,
    shares: Shares,
    /// Each account that has answers, after its bytes.
    ranking: BTreeSet<(usize, Account)>,
}

#[derive(Debug)]
struct Answer {
    reply: Digest,
    result: String,
    account: Account,
    expires: Millis,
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
        let (open, due, shares, answers) = Default::default();
        Self { capacity: bytes, open, due, shares, answers }
    }

    /// Spends a state, at most once and only before it expires.
    pub fn claim(&mut self, spend: &Spend) -> Claim {
        let Some(open) = self.open.get_mut(&spend.ticket) else {
            return self.answers.get(spend).map_or(Claim::Refused, Claim::Answered);
        };
        match open.claim {
            None if spend.at < spend.expires => {
                self.due.remove(&(open.due, spend.ticket));
                open.claim = Some(spend.reply);
                open.due = spend.give_up_at;
                self.due.insert((open.due, spend.ticket));
                Claim::Granted
            }
            Some(reply) if reply == spend.reply => Claim::Unfinished,
            _ => Claim::Refused,
        }
    }

    /// Stores a turn's result and lists its next state, or does neither. Committing an entry
    /// again changes nothing, and succeeds.
    pub fn commit(&mut self, entry: &Entry) -> Result<(), LedgerError> {
        if self.has(entry) {
            return Ok(());
        }
        if let Some(spent) = &entry.spent {
            self.close(spent.ticket).ok_or(LedgerError::Lost)?;
            let answer = Answer {
                reply: spent.reply,
                result: entry.result.clone(),
                account: account(entry, &entry.result),
                expires: entry.result_expires,
            };
            self.answers.insert(spent.ticket, answer);
        }
        if let Some(next) = &entry.next {
            let fits =
                self.shares.fits(account(entry, &next.state), cost(&next.state), self.capacity);
            if !fits && entry.spent.is_none() {
                return Err(LedgerError::Full);
            }
            let state = next.brief.as_ref().filter(|_| !fits).unwrap_or(&next.state).clone();
            let account = account(entry, &state);
            self.shares.add(account, cost(&state));
            self.due.insert((next.expires, next.ticket));
            self.open.insert(next.ticket, Open { state, account, due: next.expires, claim: None });
        }
        self.answers.shrink_to(self.capacity.saturating_sub(self.shares.total()));
        Ok(())
    }

    /// Removes and returns one state that is due at `now`.
    pub fn take_expired(&mut self, now: Millis) -> Option<Expired> {
        self.answers.expire(now);
        let &(_, ticket) = self.due.first().filter(|&&(due, _)| due <= now)?;
        self.close(ticket).map(|open| Expired { state: open.state, claimed: open.claim.is_some() })
    }

    /// When [`take_expired`](Self::take_expired) will next have a state.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.due.first().map(|&(due, _)| due)
    }

    /// How much of its capacity is taken, by open runs and stored answers.
    pub fn bytes(&self) -> usize {
        self.shares.total() + self.answers.shares.total()
    }

    fn has(&self, entry: &Entry) -> bool {
        entry.spent.is_some_and(|spent| self.answers.stored.contains_key(&spent.ticket))
            || entry.next.as_ref().is_some_and(|next| self.open.contains_key(&next.ticket))
    }

    fn close(&mut self, ticket: Ticket) -> Option<Open> {
        let open = self.open.remove(&ticket)?;
        self.due.remove(&(open.due, ticket));
        self.shares.remove(open.account, cost(&open.state));
        Some(open)
    }
}

impl Answers {
    fn get(&self, spend: &Spend) -> Option<String> {
        let answer = self.stored.get(&spend.ticket)?;
        (answer.reply == spend.reply && spend.at < answer.expires).then(|| answer.result.clone())
    }

    fn insert(&mut self, ticket: Ticket, answer: Answer) {
        let Answer { account, expires, .. } = answer;
        self.ranking.remove(&(self.shares.held(account), account));
        self.shares.add(account, cost(&answer.result));
        self.ranking.insert((self.shares.held(account), account));
        self.by_expiry.insert((expires, ticket));
        self.by_account.entry(account).or_default().insert((expires, ticket));
        self.stored.insert(ticket, answer);
    }

    fn remove(&mut self, ticket: Ticket) {
        let Some(Answer { account, expires, result, .. }) = self.stored.remove(&ticket) else {
            return;
        };
        self.by_expiry.remove(&(expires, ticket));
        self.ranking.remove(&(self.shares.held(account), account));
        self.shares.remove(account, cost(&result));
        let own = self.by_account.entry(account).or_default();
        own.remove(&(expires, ticket));
        if own.is_empty() {
            self.by_account.remove(&account);
        } else {
            self.ranking.insert((self.shares.held(account), account));
        }
    }

    fn expire(&mut self, now: Millis) {
        while let Some(&(expires, ticket)) = self.by_expiry.first()
            && expires <= now
        {
            self.remove(ticket);
        }
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.shares.total() > bytes
            && let Some((_, account)) = self.ranking.last()
            && let Some(&(_, oldest)) = self.by_account.get(account).and_then(BTreeSet::first)
        {
            self.remove(oldest);
        }
    }
}

fn cost(text: &str) -> usize {
    text.len() + OVERHEAD
}

fn account(entry: &Entry, text: &str) -> Account {
    Account::of(entry.principal, cost(text))
}
