//! Counts through every sequence of choices, last decision fastest.

pub(crate) struct Odometer {
    /// For each decision so far, the option taken and how many there are.
    wheels: Vec<(usize, usize)>,
    position: usize,
    max_faults: usize,
    faults: usize,
}

impl Odometer {
    pub fn new(max_faults: usize) -> Self {
        Self { wheels: Vec::new(), position: 0, max_faults, faults: 0 }
    }

    /// Moves to the next sequence. Returns false after the last.
    pub fn advance(&mut self) -> bool {
        self.wheels.truncate(self.position);
        (self.position, self.faults) = (0, 0);
        while let Some((taken, count)) = self.wheels.pop() {
            if taken + 1 < count {
                self.wheels.push((taken + 1, count));
                return true;
            }
        }
        false
    }

    pub(super) fn next<T>(&mut self, mut options: impl Iterator<Item = T> + Clone) -> Option<T> {
        if self.position == self.wheels.len() {
            self.wheels.push((0, options.clone().count()));
        }
        self.position += 1;
        options.nth(self.wheels.get(self.position - 1)?.0)
    }

    pub(super) fn fault(&mut self, options: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        if self.faults == self.max_faults {
            return None;
        }
        self.next([None].into_iter().chain(options.map(Some)))
            .flatten()
            .inspect(|_| self.faults += 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{choice::Choices, mark::Mark};

    #[test]
    fn it_visits_each_sequence_once_within_the_fault_limit() {
        let (mut odometer, mut seen) = (Odometer::new(2), Vec::new());
        loop {
            let mut choices = Choices::enumerating(&mut odometer);
            let length = choices.pick("", &[1, 0, 1, 1]);
            seen.push(
                (0..length)
                    .map(|_| if choices.strikes(Mark::Ping, 1) { 'x' } else { '.' })
                    .collect::<String>(),
            );
            if !odometer.advance() {
                break;
            }
        }
        assert_eq!(
            seen,
            ["", "..", ".x", "x.", "xx", "...", "..x", ".x.", ".xx", "x..", "x.x", "xx."]
        );
    }
}
