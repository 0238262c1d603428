//! Room that callers share, divided so that none of them can take it all.

use std::collections::BTreeMap;

use crate::protocol::Digest;

/// The most bytes that count as small.
const SMALL: usize = 32 << 10;

/// Who is charged. A principal's large things are charged apart from its small ones, so that they
/// cannot crowd those out: without authentication, all callers are one principal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Account {
    principal: Digest,
    is_large: bool,
}

impl Account {
    pub fn of(principal: Digest, bytes: usize) -> Self {
        Self { principal, is_large: bytes > SMALL }
    }
}

/// The bytes that each account holds.
#[derive(Debug, Default)]
pub(crate) struct Shares {
    held: BTreeMap<Account, usize>,
    total: usize,
}

impl Shares {
    /// Whether the account would still hold no more than is left free. One account alone gets
    /// half of `capacity`, and the next one half of the rest.
    pub fn fits(&self, account: Account, bytes: usize, capacity: usize) -> bool {
        let free = capacity.saturating_sub(self.total + bytes);
        self.held(account) + bytes <= free
    }

    pub fn held(&self, account: Account) -> usize {
        self.held.get(&account).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn add(&mut self, account: Account, bytes: usize) {
        self.total += bytes;
        *self.held.entry(account).or_default() += bytes;
    }

    pub fn remove(&mut self, account: Account, bytes: usize) {
        self.total -= bytes;
        match self.held(account) - bytes {
            0 => self.held.remove(&account),
            rest => self.held.insert(account, rest),
        };
    }
}
