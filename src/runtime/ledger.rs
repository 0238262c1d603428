//! Where a server lists the states that may still be spent.

use std::{
    future::ready,
    sync::{Arc, Mutex},
};

use super::{BoxFuture, lock};
use crate::{
    binding::stateless::{Claim, Entry, Expired, LedgerError, MemoryLedger, Spend},
    machine::Millis,
};

/// A [`MemoryLedger`] that may live elsewhere. Each operation must be atomic across replicas.
///
/// A commit that fails as unavailable is made again. If `take_expired` fails after it has removed
/// a state, the next call should return that state, or its run has no record.
pub trait Ledger: Send + Sync {
    /// As [`MemoryLedger::claim`].
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>>;

    /// As [`MemoryLedger::commit`].
    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>>;

    /// As [`MemoryLedger::take_expired`].
    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>>;
}

impl Ledger for Mutex<MemoryLedger> {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        Box::pin(ready(Ok(lock(self).claim(spend))))
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(ready(lock(self).commit(entry)))
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        Box::pin(ready(Ok(lock(self).take_expired(now))))
    }
}

impl<L: Ledger + ?Sized> Ledger for Arc<L> {
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        L::claim(self, spend)
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        L::commit(self, entry)
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        L::take_expired(self, now)
    }
}
