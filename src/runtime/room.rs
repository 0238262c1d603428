//! Room for the runs that are open in memory. Only a new run is ever refused.

use std::{collections::BTreeMap, sync::Mutex};

use super::lock;
use crate::{
    binding::shares::{Account, Shares},
    protocol::Digest,
};

pub(super) struct Room {
    limits: Limits,
    taken: Mutex<Taken>,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub runs: usize,
    pub bytes: usize,
    /// Whether the server names its callers. If not, the anonymous principal stands for them all,
    /// and may take every place.
    pub names_callers: bool,
}

#[derive(Default)]
struct Taken {
    runs: usize,
    runs_of: BTreeMap<Digest, usize>,
    bytes: Shares,
    /// Runs that have grown past their share. They count against their own account alone.
    overdrawn: Shares,
}

/// One run's part of the room, until it is dropped.
pub(super) struct Place<'a> {
    room: &'a Room,
    principal: Digest,
    /// What it holds of its share, and the size at which it outgrew that.
    bytes: usize,
    overdrawn: Option<usize>,
}

impl Room {
    pub fn new(limits: Limits) -> Self {
        Self { limits, taken: Mutex::default() }
    }

    #[cfg(feature = "rmcp")]
    pub fn bytes(&self) -> usize {
        self.limits.bytes
    }

    /// A place, unless `principal` already holds as much as is left free.
    pub fn admit(&self, principal: &str, bytes: usize) -> Option<Place<'_>> {
        let is_everybody = principal.is_empty() && !self.limits.names_callers;
        let principal = Digest::of(principal);
        let account = Account::of(principal, bytes);
        let mut taken = lock(&self.taken);
        let held = taken.runs_of.get(&principal).filter(|_| !is_everybody).map_or(0, |&runs| runs);
        let free = self.limits.runs - taken.runs;
        let fits = taken.bytes.fits(account, bytes, self.limits.bytes);
        if held >= free || !fits || taken.overdrawn.held(account) > 0 {
            return None;
        }
        taken.runs += 1;
        *taken.runs_of.entry(principal).or_default() += 1;
        taken.bytes.add(account, bytes);
        Some(Place { room: self, principal, bytes, overdrawn: None })
    }
}

impl Place<'_> {
    pub fn grow_to(&mut self, bytes: usize) {
        if bytes <= self.bytes || self.overdrawn.is_some() {
            return;
        }
        let mut taken = lock(&self.room.taken);
        let account = Account::of(self.principal, bytes);
        taken.bytes.remove(Account::of(self.principal, self.bytes), self.bytes);
        if taken.bytes.fits(account, bytes, self.room.limits.bytes) {
            self.bytes = bytes;
        } else {
            taken.overdrawn.add(account, bytes);
            self.overdrawn = Some(bytes);
        }
        taken.bytes.add(Account::of(self.principal, self.bytes), self.bytes);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut taken = lock(&self.room.taken);
        taken.runs -= 1;
        taken.bytes.remove(Account::of(self.principal, self.bytes), self.bytes);
        if let Some(bytes) = self.overdrawn {
            taken.overdrawn.remove(Account::of(self.principal, bytes), bytes);
        }
        if let Some(runs @ 2..) = taken.runs_of.remove(&self.principal) {
            taken.runs_of.insert(self.principal, runs - 1);
        }
    }
}
