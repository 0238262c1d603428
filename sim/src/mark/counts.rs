//! How often each mark was reached.

use std::ops::Index;

use super::{Mark, MarkSet};

/// How often each mark was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts([u64; Mark::ALL.len()]);

impl Default for Counts {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Counts {
    pub(crate) fn add(&mut self, marks: impl IntoIterator<Item = Mark>) {
        marks.into_iter().for_each(|mark| self.0[mark as usize] += 1);
    }

    /// Those that were reached at all.
    pub(crate) fn marks(&self) -> MarkSet {
        Mark::ALL.iter().copied().filter(|&mark| self[mark] > 0).collect()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}

impl Index<Mark> for Counts {
    type Output = u64;

    fn index(&self, mark: Mark) -> &u64 {
        &self.0[mark as usize]
    }
}
