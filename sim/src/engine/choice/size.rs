//! Counts and sizes that are mostly small and sometimes huge, since bugs sit behind thresholds.

use super::{Choices, Source};

/// The label of every size, by which the shrinker knows to search for its threshold.
pub(crate) const SIZE: &str = "size above the least";

/// A heavy-tailed distribution.
#[derive(Clone, Copy)]
pub(crate) struct Tail {
    pub least: usize,
    pub most: usize,
    /// How often a size that has reached one power of two goes on to the next.
    pub percent: u32,
}

impl Tail {
    /// `draw` gives a number below its argument.
    fn sample(self, mut draw: impl FnMut(u32) -> u32) -> usize {
        let mut floor = self.least.next_power_of_two();
        while floor * 2 <= self.most && draw(100) >= 100 - self.percent {
            floor *= 2;
        }
        // Limits are mostly round numbers, and mistakes are off by one.
        let decimal = 10_usize.pow(floor.ilog10());
        let size = match draw(4) {
            0 => floor + draw(3) as usize - 1,
            1 => floor.next_multiple_of(decimal) + draw(3) as usize - 1,
            _ => floor + draw(floor as u32) as usize,
        };
        size.clamp(self.least, self.most)
    }
}

impl Choices<'_> {
    /// A size from `tail`. Enumeration leaves it at its least.
    pub fn size(&mut self, tail: Tail) -> usize {
        let size = match &mut self.source {
            Source::Seed { random, .. } => tail.sample(|count| random.below(count)),
            Source::Bytes(bytes) => {
                tail.sample(|count| bytes.choose_index(count as usize).unwrap_or(0) as u32)
            }
            Source::Tape(player) => tail.least + player.next(SIZE).unwrap_or(0),
            Source::Enumerator(_) => tail.least,
        };
        tail.least + self.record(SIZE, size.min(tail.most) - tail.least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_sizes_are_small_and_some_are_at_each_limit() {
        let tail = Tail { least: 4, most: 1100, percent: 60 };
        let mut choices = Choices::seeded(1);
        let mut sizes: Vec<_> = (0..20_000).map(|_| choices.size(tail)).collect();
        sizes.sort_unstable();
        assert_eq!([sizes[0], sizes[sizes.len() - 1]], [4, 1100]);
        assert!(sizes[sizes.len() / 2] < 16);
        assert!([100, 101, 255, 256, 257, 1024].iter().all(|edge| sizes.contains(edge)));
        let tape = choices.into_tape();
        assert_eq!(Choices::replaying(&tape).size(tail), Choices::seeded(1).size(tail));
    }
}
