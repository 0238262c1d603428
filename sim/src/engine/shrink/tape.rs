//! Makes a failing run smaller by editing its choices and running them again, so that every
//! smaller run is one that the actors could have made.

use std::{collections::BTreeSet, hash::BuildHasher};

use rustc_hash::FxBuildHasher;

use super::MAX_ATTEMPTS;
use crate::engine::choice::{Entry, SIZE, Tape};

pub(super) trait Judge {
    /// Plays `tape`. If that fails in the same way, returns the choices that were really made, and
    /// the number of steps.
    fn attempt(&mut self, tape: &Tape) -> Option<(Tape, usize)>;

    /// See [`Tester::without_part`](crate::engine::Tester::without_part).
    fn without_part(&self, tape: &Tape, nth: usize) -> Option<Tape>;

    /// What the subject suggests once nothing here helps.
    fn edits(&self, tape: &Tape, steps: usize) -> Vec<Tape>;

    fn is_over(&self) -> bool;
}

pub(super) fn shrink(tape: Tape, steps: usize, judge: &mut impl Judge) -> Tape {
    let (cost, tried) = (cost(&tape, steps), BTreeSet::new());
    let mut shrinker = Shrinker { cost, best: tape.0, attempts: MAX_ATTEMPTS, tried, judge };
    loop {
        let before = shrinker.cost;
        shrinker.lower_sizes();
        shrinker.drop_parts();
        shrinker.skip_to_the_end();
        shrinker.reset_picks();
        shrinker.drop_rows();
        shrinker.drop_repeats();
        shrinker.lower_picks();
        if shrinker.cost == before {
            let edits = shrinker.judge.edits(&Tape(shrinker.best.clone()), before.0);
            if !edits.into_iter().any(|edit| shrinker.accept(edit.0)) {
                return Tape(shrinker.best);
            }
        }
    }
}

/// Fewer steps, then fewer choices that are not the plainest, then lower ones.
fn cost(tape: &Tape, steps: usize) -> (usize, usize, usize) {
    let values = tape.0.iter().filter_map(|entry| match *entry {
        Entry::Pick { value: value @ 1.., .. } => Some(value),
        _ => None,
    });
    (steps, values.clone().count(), values.sum())
}

fn hash(entries: &[Entry]) -> u64 {
    let parts = entries.iter().map(|entry| match *entry {
        Entry::Row { topic, owner } => (topic, !owner),
        Entry::Pick { label, value } => (label, value),
    });
    FxBuildHasher.hash_one(parts.collect::<Vec<_>>())
}

/// `entries` with only the last `count` rows of each series.
pub(crate) fn last_rows(entries: &[Entry], count: usize) -> Vec<Entry> {
    let tape = Tape(entries.to_vec());
    let rows: Vec<_> = tape.rows().collect();
    let is_kept = |&index: &usize| {
        rows[index + 1..].iter().filter(|row| row[0] == rows[index][0]).nth(count - 1).is_none()
    };
    (0..rows.len()).filter(is_kept).flat_map(|index| rows[index]).copied().collect()
}

struct Shrinker<'a, J> {
    best: Vec<Entry>,
    cost: (usize, usize, usize),
    attempts: usize,
    /// Hashes of the candidates so far. Different edits often give the same one.
    tried: BTreeSet<u64>,
    judge: &'a mut J,
}

impl<J: Judge> Shrinker<'_, J> {
    fn accept(&mut self, candidate: Vec<Entry>) -> bool {
        if self.judge.is_over() {
            self.attempts = 0;
        }
        if self.attempts == 0 || candidate == self.best || !self.tried.insert(hash(&candidate)) {
            return false;
        }
        // A long tape takes longer to play.
        self.attempts = self.attempts.saturating_sub(1 + candidate.len() / 128);
        let Some((tape, steps)) = self.judge.attempt(&Tape(candidate)) else { return false };
        let cost = cost(&tape, steps);
        let is_better = cost < self.cost;
        if is_better {
            (self.cost, self.best) = (cost, tape.0);
        }
        is_better
    }

    fn without(&mut self, start: usize, end: usize) -> bool {
        self.attempts > 0 && self.accept([&self.best[..start], &self.best[end..]].concat())
    }

    /// Halves the distance between each size that fails and the largest that is known to pass.
    fn lower_sizes(&mut self) {
        for index in 0..self.best.len() {
            let mut passes_below = 0;
            while let Some(&Entry::Pick { label: SIZE, value }) = self.best.get(index)
                && passes_below < value
            {
                let guess =
                    if passes_below == 0 { 0 } else { usize::midpoint(passes_below, value) };
                if !self.accept(self.with_pick(index, SIZE, guess)) {
                    passes_below = guess + 1;
                }
            }
        }
    }

    fn drop_parts(&mut self) {
        let mut nth = 0;
        while let Some(candidate) = self.judge.without_part(&Tape(self.best.clone()), nth) {
            nth += usize::from(!self.accept(candidate.0));
        }
    }

    /// A round is up to a dozen neighbouring rows.
    fn drop_rows(&mut self) {
        for count in [32, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1] {
            let mut first = 0;
            loop {
                let mut starts = (0..self.best.len())
                    .filter(|&index| matches!(self.best[index], Entry::Row { .. }))
                    .skip(first);
                let Some(start) = starts.next() else { break };
                let end = starts.nth(count - 1).unwrap_or(self.best.len());
                first += usize::from(!self.without(start, end));
            }
        }
    }

    /// Within a row, removes the picks from one up to the next with its label, such as one call of several.
    fn drop_repeats(&mut self) {
        let mut start = 0;
        while let Some(&entry) = self.best.get(start) {
            let same = |other: &Entry| matches!((entry, other), (Entry::Pick { label, .. }, Entry::Pick { label: other, .. }) if label == *other);
            let length = self.best[start + 1..]
                .iter()
                .take_while(|next| matches!(next, Entry::Pick { .. }))
                .position(same);
            start +=
                usize::from(!length.is_some_and(|length| self.without(start, start + 1 + length)));
        }
    }

    /// A search stops at the violation, so what matters is most often in the last rows.
    fn skip_to_the_end(&mut self) {
        [1, 2, 4].into_iter().any(|count| self.accept(last_rows(&self.best, count)));
    }

    /// Takes the plainest option for many picks at once, then for fewer, down to one.
    fn reset_picks(&mut self) {
        for count in [512, 64, 16, 4, 1] {
            let mut first = 0;
            while first < self.cost.1 && self.attempts > 0 {
                let mut candidate = self.best.clone();
                let values = candidate.iter_mut().filter_map(|entry| match entry {
                    Entry::Pick { value: value @ 1.., .. } => Some(value),
                    _ => None,
                });
                values.skip(first).take(count).for_each(|value| *value = 0);
                first += if self.accept(candidate) { 0 } else { count };
            }
        }
    }

    fn with_pick(&self, index: usize, label: &'static str, value: usize) -> Vec<Entry> {
        let mut candidate = self.best.clone();
        candidate[index] = Entry::Pick { label, value };
        candidate
    }

    fn lower_picks(&mut self) {
        let mut index = 0;
        while let Some(&entry) = self.best.get(index).filter(|_| self.attempts > 0) {
            if let Entry::Pick { label, value } = entry {
                let mut lower = (1..value.min(4)).chain(Some(value / 2).filter(|&half| half > 3));
                lower.any(|value| self.accept(self.with_pick(index, label, value)));
            }
            index += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::choice::{Choices, Tail};

    const TAIL: Tail = Tail { least: 4, most: 1 << 22, percent: 70 };

    /// Fails from this size up.
    struct Threshold(usize);

    impl Judge for Threshold {
        fn attempt(&mut self, tape: &Tape) -> Option<(Tape, usize)> {
            let mut choices = Choices::replaying(tape);
            (choices.size(TAIL) >= self.0).then(|| (choices.into_tape(), 1))
        }

        fn without_part(&self, _: &Tape, _: usize) -> Option<Tape> {
            None
        }

        fn edits(&self, _: &Tape, _: usize) -> Vec<Tape> {
            Vec::new()
        }

        fn is_over(&self) -> bool {
            false
        }
    }

    #[test]
    fn a_size_shrinks_to_its_threshold() {
        for threshold in [4, 5, 257, 65_536, 1_000_001] {
            let tape = Tape(vec![Entry::Pick { label: SIZE, value: 3_000_000 }]);
            let shrunk = shrink(tape, 1, &mut Threshold(threshold));
            assert_eq!(Choices::replaying(&shrunk).size(TAIL), threshold);
        }
    }
}
