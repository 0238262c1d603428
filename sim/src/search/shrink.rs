//! Makes a failing run smaller by editing its choices and running them again, so that every
//! smaller run is one that the actors could have made.

use crate::choice::{Entry, Tape};

/// `attempt` plays a tape. If that fails in the same way, it returns the choices that were really
/// made, and the number of steps. It is called at most `attempts` times.
pub(crate) fn shrink(
    tape: Tape,
    steps: usize,
    attempts: usize,
    attempt: impl FnMut(&Tape) -> Option<(Tape, usize)>,
) -> Tape {
    let mut shrinker = Shrinker { cost: cost(&tape, steps), best: tape.0, attempts, attempt };
    loop {
        let before = shrinker.cost;
        shrinker.drop_owners();
        shrinker.change_picks(|_, value| if value > 0 { vec![0] } else { Vec::new() });
        shrinker.drop_rows();
        shrinker.drop_repeats();
        shrinker.change_picks(|_, value| {
            (1..value.min(4)).chain([value / 2].into_iter().filter(|&half| half > 3)).collect()
        });
        if shrinker.cost == before {
            // Another fault can make for fewer steps, as a tighter budget does.
            shrinker.change_picks(|label, value| {
                if label == "stateless" || value > 3 { Vec::new() } else { vec![value + 1] }
            });
        }
        if shrinker.cost == before {
            return Tape(shrinker.best);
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

struct Shrinker<F> {
    best: Vec<Entry>,
    cost: (usize, usize, usize),
    attempts: usize,
    attempt: F,
}

impl<F: FnMut(&Tape) -> Option<(Tape, usize)>> Shrinker<F> {
    fn accept(&mut self, candidate: Vec<Entry>) -> bool {
        let Some(left) = self.attempts.checked_sub(1) else { return false };
        self.attempts = left;
        let better = (self.attempt)(&Tape(candidate))
            .map(|(tape, steps)| (cost(&tape, steps), tape))
            .filter(|(cost, _)| *cost < self.cost);
        better.map(|(cost, tape)| (self.cost, self.best) = (cost, tape.0)).is_some()
    }

    fn without(&mut self, start: usize, end: usize) -> bool {
        self.attempts > 0 && self.accept([&self.best[..start], &self.best[end..]].concat())
    }

    /// Removes one run, and gives each later run the rows of the next.
    fn drop_owners(&mut self) {
        let is_extra_run =
            |entry: &Entry| matches!(entry, Entry::Pick { label: "one more run", value: 1 });
        for dropped in (0..=self.best.iter().filter(|entry| is_extra_run(entry)).count()).rev() {
            let mut candidate = Vec::new();
            for row in Tape(self.best.clone()).rows() {
                match *row {
                    [Entry::Row { topic: "scenario" | "connection", .. }, ..] => {
                        candidate.extend(row)
                    }
                    [Entry::Row { topic, owner }, ref picks @ ..] if owner != dropped => {
                        candidate.push(Entry::Row {
                            topic,
                            owner: owner - usize::from(owner > dropped),
                        });
                        candidate.extend(picks);
                    }
                    _ => {}
                }
            }
            if let Some(index) = candidate.iter().position(is_extra_run) {
                candidate.remove(index);
                self.accept(candidate);
            }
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

    fn change_picks(&mut self, values: impl Fn(&str, usize) -> Vec<usize>) {
        let mut index = 0;
        while let Some(&entry) = self.best.get(index).filter(|_| self.attempts > 0) {
            if let Entry::Pick { label, value } = entry {
                values(label, value).into_iter().any(|value| {
                    let mut candidate = self.best.clone();
                    candidate[index] = Entry::Pick { label, value };
                    self.accept(candidate)
                });
            }
            index += 1;
        }
    }
}
