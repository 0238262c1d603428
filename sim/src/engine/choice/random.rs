//! A seed's random numbers, some of which a fuzzer may replace.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// An edit comes within this many draws of the one before it, so that a short run has several.
const MAX_GAP: u8 = 64;

pub(super) struct Random<'a> {
    generator: ChaCha8Rng,
    /// Each says how many draws to leave alone, and what the next is, in 256ths of its range.
    edits: &'a [[u8; 2]],
    left_alone: u8,
}

impl<'a> Random<'a> {
    pub fn new(seed: u64, edits: &'a [[u8; 2]]) -> Self {
        Self { generator: ChaCha8Rng::seed_from_u64(seed), edits, left_alone: 0 }
    }

    pub fn bits(&mut self) -> u64 {
        self.generator.next_u64()
    }

    /// Written out, so that no library's update can change what a seed means.
    #[inline]
    pub fn below(&mut self, count: u32) -> u32 {
        ((u64::from(self.draw()) * u64::from(count)) >> 32) as u32
    }

    #[inline]
    pub fn draw(&mut self) -> u32 {
        let drawn = self.generator.next_u32();
        let Some((&[gap, value], rest)) = self.edits.split_first() else { return drawn };
        if self.left_alone < gap % MAX_GAP {
            self.left_alone += 1;
            return drawn;
        }
        (self.edits, self.left_alone) = (rest, 0);
        // Some draws are read by their high bits, and some by their low ones.
        let [_, second, third, _] = drawn.to_be_bytes();
        u32::from_be_bytes([value, second, third, value])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_one_draw_and_no_other() {
        let draws = |edits| {
            let mut random = Random::new(7, edits);
            [(); 6].map(|()| random.below(256))
        };
        let mut expected = draws(&[]);
        (expected[1], expected[4]) = (0, 255);
        assert_eq!(draws(&[[1, 0], [MAX_GAP + 2, 255]]), expected);
    }
}
