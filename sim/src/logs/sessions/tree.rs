//! Entries that each name their parent, so that a rewind starts a branch.

use std::num::NonZeroU64;

use rustc_hash::FxHashMap;
use samploop::protocol::Json;

use super::Stored;

/// The hash of an entry's id.
pub(super) type Id = NonZeroU64;

pub(super) fn id(text: Json<'_>) -> Option<Id> {
    Id::new(twox_hash::XxHash3_64::oneshot(text.as_str()?.as_bytes()))
}

pub(super) struct Node {
    pub parent: Option<Id>,
    pub message: Option<Stored>,
}

#[derive(Default)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    by_id: FxHashMap<Id, u32>,
}

impl Tree {
    /// Returns the node's index. An entry that is written again takes the place of the first.
    pub fn add(&mut self, id: Id, node: Node) -> usize {
        let index = *self.by_id.entry(id).or_insert(self.nodes.len() as u32) as usize;
        match self.nodes.get_mut(index) {
            Some(earlier) => *earlier = node,
            None => self.nodes.push(node),
        }
        index
    }

    pub fn find(&self, id: Id) -> Option<usize> {
        self.by_id.get(&id).map(|&index| index as usize)
    }

    pub fn parent(&self, index: usize) -> Option<usize> {
        self.find(self.nodes[index].parent?)
    }

    /// The nodes from the earliest ancestor of `leaf` down to it. A damaged file may have a cycle.
    pub fn path(&self, leaf: Option<usize>) -> Vec<usize> {
        let (mut path, mut seen) =
            (Vec::with_capacity(self.nodes.len()), vec![false; self.nodes.len()]);
        let mut next = leaf;
        while let Some(index) = next.filter(|&index| !seen[index]) {
            seen[index] = true;
            path.push(index);
            next = self.parent(index);
        }
        path.reverse();
        path
    }

    /// Whether `path` starts at an entry whose parent is missing.
    pub fn is_broken(&self, path: &[usize]) -> bool {
        path.first().is_some_and(|&first| self.nodes[first].parent.is_some())
    }
}
