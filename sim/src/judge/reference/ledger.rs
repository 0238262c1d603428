//! A ledger as two lists that are searched and summed anew each time.

use samploop::{
    binding::stateless::{Claim, Entry, Expired, Issue, LedgerError, Spend, Ticket},
    machine::Millis,
    protocol::Digest,
};

#[derive(Default)]
pub struct Ledger {
    capacity: usize,
    open: Vec<Open>,
    answers: Vec<Answer>,
}

struct Open {
    principal: Digest,
    issue: Issue,
    claim: Option<Spend>,
}

struct Answer {
    principal: Digest,
    spent: Spend,
    result: String,
    expires: Millis,
}

fn cost(text: &str) -> usize {
    text.len() + 256
}

fn account(principal: Digest, text: &str) -> (Digest, bool) {
    (principal, cost(text) > 32 << 10)
}

impl Open {
    fn due(&self) -> Millis {
        self.claim.map_or(self.issue.expires, |claim| claim.give_up_at)
    }
}

impl Ledger {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn claim(&mut self, spend: &Spend) -> Claim {
        let same = |other: &Spend| (other.ticket, other.reply) == (spend.ticket, spend.reply);
        match self.open.iter_mut().find(|open| open.issue.ticket == spend.ticket) {
            Some(Open { claim: claim @ None, issue, .. }) if spend.at < issue.expires => {
                *claim = Some(*spend);
                Claim::Granted
            }
            Some(Open { claim: Some(claim), .. }) if same(claim) => Claim::Unfinished,
            _ => match self.answers.iter().find(|answer| same(&answer.spent)) {
                Some(answer) if spend.at < answer.expires => Claim::Answered(answer.result.clone()),
                _ => Claim::Refused,
            },
        }
    }

    pub fn commit(&mut self, entry: &Entry) -> Result<(), LedgerError> {
        let Entry { principal, spent, .. } = *entry;
        let is_answered = |spent: Spend| self.answers.iter().any(|answer| answer.spent == spent);
        if spent.is_some_and(is_answered)
            || entry.next.as_ref().is_some_and(|next| self.position(next.ticket).is_some())
        {
            return Ok(());
        }
        if let Some(spent) = spent {
            self.open.remove(self.position(spent.ticket).ok_or(LedgerError::Lost)?);
            let (result, expires) = (entry.result.clone(), entry.result_expires);
            self.answers.push(Answer { principal, spent, result, expires });
        }
        if let Some(mut issue) = entry.next.clone() {
            if !self.has_room(principal, &issue.state) {
                issue.state = issue.brief.take().ok_or(LedgerError::Full)?;
            }
            self.open.push(Open { principal, issue, claim: None });
        }
        while !self.answers.is_empty() && self.bytes() > self.capacity {
            self.forget_one();
        }
        Ok(())
    }

    pub fn take_expired(&mut self, now: Millis) -> Option<Expired> {
        self.answers.retain(|answer| answer.expires > now);
        self.open.sort_by_key(|open| (open.due(), open.issue.ticket));
        let open = (self.next_expiry()? <= now).then(|| self.open.remove(0))?;
        Some(Expired { state: open.issue.state, claimed: open.claim.is_some() })
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.open.iter().map(Open::due).min()
    }

    pub fn bytes(&self) -> usize {
        let states = self.open.iter().map(|open| &open.issue.state);
        states.chain(self.answers.iter().map(|answer| &answer.result)).map(|text| cost(text)).sum()
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.open.iter().position(|open| open.issue.ticket == ticket)
    }

    /// The account's own states count twice: they are not free, and must be no more than is.
    fn has_room(&self, principal: Digest, state: &str) -> bool {
        let counted = |open: &Open| {
            let is_own = account(open.principal, &open.issue.state) == account(principal, state);
            cost(&open.issue.state) * if is_own { 2 } else { 1 }
        };
        self.open.iter().map(counted).sum::<usize>() + 2 * cost(state) <= self.capacity
    }

    /// The oldest answer of the account that holds the most.
    fn forget_one(&mut self) {
        let rank = |answer: &Answer| {
            let own = account(answer.principal, &answer.result);
            let others = self.answers.iter();
            let held = others.filter(|other| account(other.principal, &other.result) == own);
            let held: usize = held.map(|other| cost(&other.result)).sum();
            (held, own, std::cmp::Reverse((answer.expires, answer.spent.ticket)))
        };
        if let Some(index) = (0..self.answers.len()).max_by_key(|&index| rank(&self.answers[index]))
        {
            self.answers.remove(index);
        }
    }
}
