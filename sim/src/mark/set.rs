//! A set of marks.

use super::Mark;

/// A set of marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MarkSet(pub [u64; Mark::ALL.len().div_ceil(64)]);

impl MarkSet {
    pub const ALL: Self = Self([u64::MAX; _]);

    pub fn contains(&self, mark: Mark) -> bool {
        self.0[mark as usize / 64] >> (mark as usize % 64) & 1 == 1
    }

    pub fn without(mut self, marks: impl IntoIterator<Item = Mark>) -> Self {
        for mark in marks {
            self.0[mark as usize / 64] &= !(1 << (mark as usize % 64));
        }
        self
    }

    pub fn except(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn includes(self, other: Self) -> bool {
        self.union(other) == self
    }

    pub fn iter(self) -> impl Iterator<Item = Mark> {
        Mark::ALL.iter().copied().filter(move |&mark| self.contains(mark))
    }
}

impl FromIterator<Mark> for MarkSet {
    fn from_iter<I: IntoIterator<Item = Mark>>(marks: I) -> Self {
        Self::ALL.except(Self::ALL.without(marks))
    }
}
