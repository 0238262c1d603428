//! Runs seeds on many threads, and reports as if they had run in order on one.

pub(crate) mod exhaustive;
mod failure;
mod ordered;
mod shrink;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use failure::{Origin, Replayed, Saved};
use ordered::Then;
use sha2::{Digest, Sha256};
pub(crate) use shrink::shrink;

use crate::{
    engine::{
        Violation,
        choice::{Choices, Tape},
    },
    mark::Counts,
    subjects::world::{Trace, World},
};

/// An arithmetic series of seeds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seeds {
    first: u64,
    stride: u64,
    pub count: u64,
}

impl Seeds {
    /// Those of the `count` seeds from `start` that leave `shard` when divided by `shards`.
    pub fn new(start: u64, count: u64, shard: u64, shards: u64) -> Self {
        let (stride, count) = (shards.max(1), count.min((u64::MAX - start).saturating_add(1)));
        let offset = ((u128::from(shard % stride) + u128::from(stride - start % stride))
            % u128::from(stride)) as u64;
        Self {
            first: start.saturating_add(offset),
            stride,
            count: count.saturating_sub(offset).div_ceil(stride),
        }
    }

    pub fn nth(&self, index: u64) -> u64 {
        self.first.saturating_add(index.saturating_mul(self.stride))
    }
}

/// What one seed came to.
pub(crate) struct Outcome {
    pub digest: u64,
    pub sampling_requests: u64,
    pub violations: Vec<Violation>,
}

impl From<Trace> for Outcome {
    fn from(Trace { digest, sampling_requests, violation, .. }: Trace) -> Self {
        Self { digest, sampling_requests, violations: violation.into_iter().collect() }
    }
}

/// Runs seeds on one thread.
pub(crate) trait Worker {
    fn run(&mut self, seed: u64) -> anyhow::Result<Outcome>;

    /// The marks reached since the last call.
    fn take_counts(&mut self) -> Counts;
}

impl Worker for World {
    fn run(&mut self, seed: u64) -> anyhow::Result<Outcome> {
        Ok(self.play(&mut Choices::seeded(seed).unrecorded(), false).into())
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }
}

impl World {
    /// The smallest run that breaks the same rule as the one that `choices` lead to, if that fails.
    pub fn shrunk(&mut self, mut choices: Choices<'_>) -> Trace {
        let first = self.play(&mut choices, true);
        let Some(code) = first.violation.as_ref().map(|violation| &violation.code) else {
            return first;
        };
        let tape = shrink(choices.into_tape(), first.steps, 50_000, |tape: &Tape| {
            let mut choices = Choices::replaying(tape);
            let trace = self.play(&mut choices, false);
            trace
                .violation
                .filter(|violation| violation.code == *code)
                .map(|_| (choices.into_tape(), trace.steps))
        });
        self.play(&mut Choices::replaying(&tape), true)
    }
}

/// The seeds that broke one rule.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    /// The first of them.
    pub seed: u64,
    pub violation: Violation,
    pub count: u64,
}

/// What a search has come to so far.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub runs: u64,
    pub sampling_requests: u64,
    pub counts: Counts,
    pub causes: Vec<Cause>,
    digests: Sha256,
}

impl Tally {
    /// Of every trace, in seed order.
    pub fn digest(&self) -> String {
        const_hex::encode(self.digests.clone().finalize())
    }

    pub fn add(&mut self, seed: u64, outcome: Outcome) {
        self.runs += 1;
        self.sampling_requests += outcome.sampling_requests;
        self.digests.update(outcome.digest.to_le_bytes());
        for violation in outcome.violations {
            match self.causes.iter_mut().find(|cause| cause.violation.code == violation.code) {
                Some(cause) => cause.count += 1,
                None => self.causes.push(Cause { seed, violation, count: 1 }),
            }
        }
    }
}

/// How to go through the seeds.
pub(crate) struct Search {
    pub seeds: Seeds,
    pub jobs: usize,
    /// How many seeds a thread takes at a time. It has no effect on the results.
    pub batch: u64,
    pub until_first_failure: bool,
}

impl Search {
    /// Calls `progress` after each batch, in order. Once it returns false, the batches under way are
    /// finished and counted, so that the seeds that ran have no gap.
    pub fn run<W: Worker>(
        &self,
        worker: impl Fn() -> anyhow::Result<W> + Sync,
        mut progress: impl FnMut(&Tally) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Tally> {
        let (next, batches) = (AtomicU64::new(0), self.seeds.count.div_ceil(self.batch));
        let next = |worker: &mut W| match next.fetch_add(1, Relaxed) {
            batch if batch < batches => {
                Ok(Some((batch, (self.batch(worker, batch)?, worker.take_counts()))))
            }
            _ => Ok(None),
        };
        let (mut tally, threads) = (Tally::default(), (self.jobs as u64).min(batches) as usize);
        ordered::run(threads, worker, next, |(outcomes, counts)| {
            outcomes.into_iter().for_each(|outcome| tally.add(self.seeds.nth(tally.runs), outcome));
            tally.counts.merge(&counts);
            Ok(match progress(&tally)? {
                _ if self.until_first_failure && !tally.causes.is_empty() => Then::Stop,
                true => Then::GoOn,
                false => Then::WindDown,
            })
        })?;
        Ok(tally)
    }

    fn batch(&self, worker: &mut impl Worker, batch: u64) -> anyhow::Result<Vec<Outcome>> {
        let first = batch * self.batch;
        let mut outcomes = Vec::with_capacity(self.batch as usize);
        for index in first..first.saturating_add(self.batch).min(self.seeds.count) {
            outcomes.push(worker.run(self.seeds.nth(index))?);
            if self.until_first_failure
                && outcomes.last().is_some_and(|outcome| !outcome.violations.is_empty())
            {
                break;
            }
        }
        Ok(outcomes)
    }
}

/// The number of threads to use when none is given.
pub(crate) fn all_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_split_the_seeds_with_no_overlap_or_gap() {
        for (start, count, shards) in [(0, 10, 3), (7, 23, 4), (5, 2, 5), (u64::MAX - 4, 5, 3)] {
            let shard = |shard| Seeds::new(start, count, shard, shards);
            let mut all: Vec<_> = (1..=shards)
                .map(shard)
                .flat_map(|seeds| (0..seeds.count).map(move |index| seeds.nth(index)))
                .collect();
            all.sort_unstable();
            assert_eq!(all, (0..count).map(|index| start + index).collect::<Vec<_>>());
        }
    }
}
