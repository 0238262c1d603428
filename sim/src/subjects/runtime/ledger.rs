//! The ledger that replicas share: the real one beside the naive one, behind a faulty network.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Debug,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use samploop::{
    binding::stateless::{Claim, Entry, Expired, LedgerError, MemoryLedger, Spend},
    machine::Millis,
    runtime::{BoxFuture, Ledger},
};
use twox_hash::XxHash3_64;

use super::observations::{Observations, lock};
use crate::{
    actors::server::{Condition, LedgerFault, Scenario},
    judge::{Invariant, reference},
    text::clip,
};

/// How soon after a failure the runtime has to have tried again.
const RETRY_MS: Millis = 1_000;

/// The characters of a sealed state that hold its version, its key's id and its nonce.
const HEADER: usize = 40;

pub(super) struct Store {
    observations: Observations,
    real: MemoryLedger,
    naive: reference::Ledger,
    now: Millis,
    /// States that [`expire`](Self::expire) has taken, and when, until a replica asks.
    expired: VecDeque<(Millis, Expired)>,
    is_punctual: bool,
    conditions: Vec<Condition>,
    operations: usize,
    failed_sweeps: usize,
    /// Claims that were granted, and whose replicas have not heard so.
    unheard_claims: usize,
    wake_times: BTreeSet<Millis>,
    /// A hash of the state that each header has sealed.
    sealed: BTreeMap<String, u64>,
}

/// One replica's connection to the store.
pub(super) struct Link {
    pub store: Arc<Mutex<Store>>,
    /// Nothing that a crashed replica goes on to say arrives.
    pub is_alive: Arc<AtomicBool>,
}

impl Store {
    pub fn new(observations: &Observations, scenario: &Scenario) -> Self {
        let capacity = scenario.ledger_bytes.unwrap_or(128 << 20);
        Self {
            observations: observations.clone(),
            real: MemoryLedger::with_capacity(capacity),
            naive: reference::Ledger::with_capacity(capacity),
            now: 0,
            expired: VecDeque::new(),
            is_punctual: scenario.is_exact(),
            conditions: scenario.conditions().into(),
            operations: 0,
            failed_sweeps: 0,
            unheard_claims: 0,
            wake_times: BTreeSet::new(),
            sealed: BTreeMap::new(),
        }
    }

    pub fn set_time(&mut self, now: Millis) {
        self.now = now;
    }

    /// Frees what is due at the very step at which the loop without I/O does, so that both have
    /// the same room. The records still wait for a replica's sweep.
    pub fn expire(&mut self) {
        while self.is_punctual
            && let Some(expired) = self.take(self.now)
        {
            self.expired.push_back((self.now, expired));
        }
    }

    /// When a delay ends, or a failed write has to have been made again.
    pub fn wake_at(&self) -> Option<Millis> {
        self.wake_times.range(self.now + 1..).next().copied()
    }

    pub fn has_lost_a_claim(&self) -> bool {
        self.unheard_claims > 0
    }

    pub fn bytes(&self) -> usize {
        self.real.bytes()
    }

    fn next_fault(&mut self) -> Option<LedgerFault> {
        let number = self.operations;
        self.operations += 1;
        let fault = self.conditions.iter().find_map(|condition| match *condition {
            Condition::Ledger { operation, fault } if operation == number => Some(fault),
            _ => None,
        })?;
        let wait = if let LedgerFault::Slow(delay) = fault { delay } else { RETRY_MS };
        self.wake_times.insert(self.now + wait);
        Some(fault)
    }

    fn claim(&mut self, spend: &Spend) -> Claim {
        let answers = (self.real.claim(spend), self.naive.claim(spend));
        self.agreed(answers)
    }

    fn commit(&mut self, entry: &Entry) -> Result<(), LedgerError> {
        let states = entry.next.iter().flat_map(|next| [Some(&next.state), next.brief.as_ref()]);
        for state in states.flatten() {
            let (header, hash) = (clip(state, HEADER + 1), XxHash3_64::oneshot(state.as_bytes()));
            if self.sealed.insert(header, hash).is_some_and(|earlier| earlier != hash) {
                self.observations
                    .blame(Invariant::StateMisused.broken("one nonce seals two states"));
            }
        }
        let answers = (self.real.commit(entry), self.naive.commit(entry));
        self.agreed((self.real.bytes(), self.naive.bytes()));
        self.agreed(answers)
    }

    fn sweep(&mut self, now: Millis) -> Result<Option<Expired>, LedgerError> {
        let fails = |condition: &Condition| matches!(*condition, Condition::SweepsFail(count) if self.failed_sweeps < count);
        if self.conditions.iter().any(fails) {
            self.failed_sweeps += 1;
            return Err(unavailable());
        }
        if self.expired.front().is_some_and(|&(since, _)| since <= now) {
            return Ok(self.expired.pop_front().map(|(_, expired)| expired));
        }
        Ok(if self.is_punctual && now <= self.now { None } else { self.take(now) })
    }

    fn take(&mut self, now: Millis) -> Option<Expired> {
        let answers = (self.real.take_expired(now), self.naive.take_expired(now));
        self.agreed(answers)
    }

    fn agreed<T: PartialEq + Debug>(&self, (real, naive): (T, T)) -> T {
        if real != naive {
            let [real, naive] = [&real, &naive].map(|answer| clip(&format!("{answer:?}"), 80));
            let message = format!("the ledger comes to {real}, and a naive one to {naive}");
            self.observations.blame(Invariant::RuntimeDiffers.broken(message));
        }
        real
    }
}

impl Link {
    fn is_alive(&self) -> bool {
        self.is_alive.load(Ordering::Relaxed)
    }
}

impl Ledger for Link {
    /// A slow claim is applied at once, so that the first retry to arrive is the one that runs.
    fn claim<'a>(&'a self, spend: &'a Spend) -> BoxFuture<'a, Result<Claim, LedgerError>> {
        Box::pin(async move {
            let fault = lock(&self.store).next_fault();
            if fault == Some(LedgerFault::Unreachable) {
                return Err(unavailable());
            }
            let claim = lock(&self.store).claim(spend);
            let granted = usize::from(claim == Claim::Granted);
            lock(&self.store).unheard_claims += granted;
            if fault == Some(LedgerFault::Unconfirmed) {
                return Err(unavailable());
            }
            delay(fault).await;
            lock(&self.store).unheard_claims -= granted;
            Ok(claim)
        })
    }

    fn commit<'a>(&'a self, entry: &'a Entry) -> BoxFuture<'a, Result<(), LedgerError>> {
        Box::pin(async move {
            if !self.is_alive() {
                return Err(LedgerError::Lost);
            }
            let fault = lock(&self.store).next_fault();
            if fault == Some(LedgerFault::Unreachable) {
                return Err(unavailable());
            }
            delay(fault).await;
            let committed = lock(&self.store).commit(entry);
            if fault == Some(LedgerFault::Unconfirmed) { Err(unavailable()) } else { committed }
        })
    }

    fn take_expired(&self, now: Millis) -> BoxFuture<'_, Result<Option<Expired>, LedgerError>> {
        Box::pin(
            async move { if self.is_alive() { lock(&self.store).sweep(now) } else { Ok(None) } },
        )
    }
}

async fn delay(fault: Option<LedgerFault>) {
    if let Some(LedgerFault::Slow(delay)) = fault {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
}

fn unavailable() -> LedgerError {
    LedgerError::Unavailable("the simulated network is down".into())
}
