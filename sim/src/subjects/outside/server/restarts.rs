//! Leaves out the faults that keep costing a restart, from the same run on for any number of jobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Condvar, Mutex, PoisonError},
};

use crate::{mark::Mark, subjects::outside::process::lock};

/// How often a fault may crash or hang the server before it is left out.
const MAX_RESTARTS: usize = 3;

/// A run goes only by those at least this far before it, so that it seldom has to wait for them.
const LAG: u64 = 32;

/// Runs are known by their places in the search.
#[derive(Default)]
pub(super) struct Restarts {
    log: Mutex<Log>,
    ended: Condvar,
}

#[derive(Default)]
struct Log {
    /// The runs before `next` that have not ended.
    open: BTreeSet<u64>,
    next: u64,
    /// The runs in which each fault came just before a restart.
    after: BTreeMap<Mark, BTreeSet<u64>>,
}

impl Log {
    fn counts(&self, before: u64) -> impl Iterator<Item = (Mark, usize)> {
        self.after.iter().map(move |(&mark, runs)| (mark, runs.range(..before).count()))
    }

    fn too_costly(&self, before: u64) -> Vec<Mark> {
        self.counts(before).filter(|&(_, count)| count >= MAX_RESTARTS).map(|it| it.0).collect()
    }

    /// Whether the open runs could still add to [`too_costly`](Self::too_costly).
    fn is_undecided(&self, before: u64) -> bool {
        let nearest = self.counts(before).map(|it| it.1).filter(|&count| count < MAX_RESTARTS);
        nearest.max().unwrap_or(0) + self.open.range(..before).count() >= MAX_RESTARTS
    }
}

impl Restarts {
    /// The faults that `run` leaves out. It has to [`end`](Self::end), or later ones wait for ever.
    pub fn begin(&self, run: u64) -> Vec<Mark> {
        let (mut log, before) = (lock(&self.log), run.saturating_sub(LAG));
        let unseen = log.next..=run;
        log.open.extend(unseen);
        log.next = log.next.max(run.saturating_add(1));
        let log = self.ended.wait_while(log, |log| log.is_undecided(before));
        log.unwrap_or_else(PoisonError::into_inner).too_costly(before)
    }

    /// `suspects` are the faults that came just before a restart, if there was one.
    pub fn end(&self, run: u64, suspects: &[Mark]) {
        let mut log = lock(&self.log);
        log.open.remove(&run);
        for &mark in suspects {
            log.after.entry(mark).or_default().insert(run);
        }
        self.ended.notify_all();
    }

    pub fn too_costly(&self) -> Vec<Mark> {
        let log = lock(&self.log);
        log.too_costly(log.next.saturating_sub(LAG + 1))
    }
}
