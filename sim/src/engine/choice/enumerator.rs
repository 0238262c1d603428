//! Counts through every sequence of choices, last decision fastest.

pub(crate) struct Enumerator {
    /// For each decision so far, the option taken and how many there are.
    decisions: Vec<(usize, usize)>,
    position: usize,
    max_faults: usize,
    faults: usize,
    /// How many of the first decisions are not this one's to change.
    fixed: usize,
}

impl Enumerator {
    pub fn new(max_faults: usize) -> Self {
        Self { decisions: Vec::new(), position: 0, max_faults, faults: 0, fixed: 0 }
    }

    /// Moves to the next sequence. Returns false after the last.
    pub fn advance(&mut self) -> bool {
        self.decisions.truncate(self.position);
        (self.position, self.faults) = (0, 0);
        while self.decisions.len() > self.fixed
            && let Some((taken, count)) = self.decisions.pop()
        {
            if taken + 1 < count {
                self.decisions.push((taken + 1, count));
                return true;
            }
        }
        false
    }

    /// Between two sequences, gives up all that follow a change of the earliest decision that has options left.
    pub fn split_off(&mut self) -> Option<Self> {
        let mut decisions = self.decisions.iter().enumerate().skip(self.fixed);
        let (earliest, &(taken, count)) =
            decisions.find(|(_, (taken, count))| taken + 1 < *count)?;
        self.fixed = earliest + 1;
        let decisions = [&self.decisions[..earliest], &[(taken + 1, count)]].concat();
        Some(Self { decisions, fixed: earliest, ..*self })
    }

    pub(super) fn next<T>(&mut self, mut options: impl Iterator<Item = T> + Clone) -> Option<T> {
        if self.position == self.decisions.len() {
            self.decisions.push((0, options.clone().count()));
        }
        self.position += 1;
        options.nth(self.decisions.get(self.position - 1)?.0)
    }

    pub(super) fn fault(&mut self, options: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        if self.faults == self.max_faults {
            return None;
        }
        let fault = self.next([None].into_iter().chain(options.map(Some))).flatten()?;
        self.faults += 1;
        Some(fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::choice::Choices, mark::Mark};

    const ALL: [&str; 12] =
        ["", "..", ".x", "x.", "xx", "...", "..x", ".x.", ".xx", "x..", "x.x", "xx."];

    fn sequence(enumerator: &mut Enumerator) -> String {
        let mut choices = Choices::enumerating(enumerator);
        let length = choices.pick("", &[1, 0, 1, 1]);
        (0..length).map(|_| if choices.strikes(Mark::Ping, 1) { 'x' } else { '.' }).collect()
    }

    #[test]
    fn it_visits_each_sequence_once_within_the_fault_limit_however_it_is_split() {
        for split_every in 1..=ALL.len() {
            let (mut left, mut seen) = (vec![Enumerator::new(2)], Vec::new());
            while let Some(mut enumerator) = left.pop() {
                seen.push(sequence(&mut enumerator));
                if enumerator.advance() {
                    left.extend(
                        (seen.len() % split_every == 0).then(|| enumerator.split_off()).flatten(),
                    );
                    left.push(enumerator);
                }
            }
            assert_eq!(seen, ALL);
        }
    }
}
