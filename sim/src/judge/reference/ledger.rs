//! A ledger as two lists that are searched and summed anew each time.

use samploop::{
    binding::stateless::{Claim, Entry, Expired, Issue, LedgerError, Spend},
    machine::Millis,
};

#[derive(Default)]
pub struct Ledger {
    capacity: usize,
    open: Vec<(Issue, Option<Spend>)>,
    /// Oldest first.
    answers: Vec<(Spend, String)>,
}

fn cost(text: &str) -> usize {
    text.len() + 256
}

fn due((issue, claim): &(Issue, Option<Spend>)) -> Millis {
    claim.map_or(issue.expires, |claim| claim.give_up_at)
}

impl Ledger {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn claim(&mut self, spend: &Spend) -> Claim {
        let same = |other: &Spend| (other.ticket, other.reply) == (spend.ticket, spend.reply);
        match self.open.iter_mut().find(|(issue, _)| issue.ticket == spend.ticket) {
            Some((_, claim @ None)) => {
                *claim = Some(*spend);
                Claim::Granted
            }
            Some((_, Some(claim))) if same(claim) => Claim::Unfinished,
            _ => match self.answers.iter().find(|(spent, _)| same(spent)) {
                Some((_, result)) => Claim::Answered(result.clone()),
                None => Claim::Refused,
            },
        }
    }

    pub fn commit(&mut self, entry: &Entry) -> Result<(), LedgerError> {
        let room = self.capacity / if entry.spent.is_some() { 1 } else { 2 };
        if entry.next.iter().any(|next| self.open_bytes() + cost(&next.state) > room) {
            return Err(LedgerError::Full);
        }
        if let Some(spent) = entry.spent {
            let index = self.open.iter().position(|(issue, _)| issue.ticket == spent.ticket);
            self.open.remove(index.ok_or(LedgerError::Lost)?);
            self.answers.push((spent, entry.result.clone()));
        }
        self.open.extend(entry.next.clone().map(|issue| (issue, None)));
        self.forget(0);
        Ok(())
    }

    pub fn take_expired(&mut self, now: Millis) -> Option<Expired> {
        self.forget(now);
        self.open.sort_by_key(|open| (due(open), open.0.ticket));
        let (issue, claim) = (self.next_expiry()? <= now).then(|| self.open.remove(0))?;
        Some(Expired { state: issue.state, claimed: claim.is_some() })
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.open.iter().map(due).min()
    }

    fn open_bytes(&self) -> usize {
        self.open.iter().map(|(issue, _)| cost(&issue.state)).sum()
    }

    fn forget(&mut self, now: Millis) {
        while let Some((oldest, _)) = self.answers.first() {
            let stored: usize = self.answers.iter().map(|(_, result)| cost(result)).sum();
            if oldest.expires > now && self.open_bytes() + stored <= self.capacity {
                break;
            }
            self.answers.remove(0);
        }
    }
}
