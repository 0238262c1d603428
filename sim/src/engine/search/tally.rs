//! What the runs of a search add up to.

use std::collections::BTreeMap;

use compact_str::CompactString;
use sha2::{Digest, Sha256};

use crate::{
    engine::{Tester, Trial, causes::Failing, choice::Tape},
    mark::Counts,
};

#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub runs: u64,
    pub sampling_requests: u64,
    pub counts: Counts,
    /// How often the runs reported each of their [`Trial::facts`].
    pub facts: BTreeMap<CompactString, u64>,
    /// How many distinct failures there are.
    pub causes: usize,
    digests: Sha256,
}

impl Tally {
    /// Of every run, in order.
    pub fn digest(&self) -> String {
        const_hex::encode(self.digests.clone().finalize())
    }

    pub fn add(&mut self, digest: u64, sampling_requests: u64) {
        self.runs += 1;
        self.sampling_requests += sampling_requests;
        self.digests.update(digest.to_le_bytes());
    }

    /// Returns the runs that failed, each with how many came before it.
    pub(super) fn merge<T: Tester>(&mut self, batch: Batch<T>) -> Vec<(u64, Failing<T::Script>)> {
        let before = self.runs;
        batch.runs.into_iter().for_each(|(digest, requests)| self.add(digest, requests));
        self.counts.merge(&batch.counts);
        for (fact, count) in batch.facts {
            *self.facts.entry(fact).or_default() += count;
        }
        batch.failing.into_iter().map(|(index, run)| (before + index, run)).collect()
    }
}

/// Some runs that one thread has played in a row.
pub(super) struct Batch<T: Tester> {
    /// The digest of each, and its sampling requests.
    runs: Vec<(u64, u64)>,
    counts: Counts,
    facts: BTreeMap<CompactString, u64>,
    failing: Vec<(u64, Failing<T::Script>)>,
}

impl<T: Tester> Batch<T> {
    pub fn new() -> Self {
        let (runs, counts, facts, failing) = Default::default();
        Self { runs, counts, facts, failing }
    }

    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn has_failure(&self) -> bool {
        !self.failing.is_empty()
    }

    pub fn add(&mut self, seed: u64, mut trial: Trial<T::Script>, tape: Tape) {
        let index = self.runs.len() as u64;
        self.runs.push((trial.digest, trial.sampling_requests));
        self.counts.merge(&trial.reached);
        self.counts.add(trial.marks());
        for fact in trial.facts.drain(..) {
            *self.facts.entry(fact).or_default() += 1;
        }
        if !trial.violations.is_empty() {
            self.failing.push((index, Failing { seed, tape, trial }));
        }
    }
}
