//! Which seeds a search runs.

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
