//! The recorded outcomes of a run's decisions.

use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Row { topic: &'static str, owner: usize },
    Pick { label: &'static str, value: usize },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tape(pub Vec<Entry>);

impl Tape {
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    /// Each row, with the picks that follow it.
    pub fn rows(&self) -> impl Iterator<Item = &[Entry]> {
        self.0.chunk_by(|_, next| matches!(next, Entry::Pick { .. }))
    }
}

/// Answers from a tape by row and label, not by position, so that an edit disturbs nothing else.
pub(super) struct Player<'a> {
    series: BTreeMap<(&'static str, usize), VecDeque<&'a [Entry]>>,
    unused: Vec<Entry>,
}

impl<'a> Player<'a> {
    pub fn new(tape: &'a Tape) -> Self {
        let mut player = Self { series: BTreeMap::new(), unused: Vec::new() };
        for row in tape.rows() {
            match *row {
                [Entry::Row { topic, owner }, ..] => {
                    player.series.entry((topic, owner)).or_default().push_back(row)
                }
                _ => player.unused = row.to_vec(),
            }
        }
        player
    }

    pub fn row(&mut self, topic: &'static str, owner: usize) {
        self.unused.clear();
        self.unused.extend(
            self.series.get_mut(&(topic, owner)).and_then(VecDeque::pop_front).unwrap_or_default(),
        );
    }

    pub fn next(&mut self, wanted: &'static str) -> Option<usize> {
        let index = self
            .unused
            .iter()
            .position(|entry| matches!(entry, Entry::Pick { label, .. } if *label == wanted))?;
        match self.unused.remove(index) {
            Entry::Pick { value, .. } => Some(value),
            Entry::Row { .. } => None,
        }
    }
}
