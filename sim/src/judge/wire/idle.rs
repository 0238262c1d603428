//! The threads between a reply and their next request, indexed by what that request will show.

use std::collections::{BTreeMap, BTreeSet, btree_map, hash_map};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    lineage::{Prefix, may_end_at, outline_hash},
    run::{RunKey, ThreadKey},
};

#[derive(Default)]
pub(super) struct Idle {
    /// By their serial numbers.
    threads: FxHashMap<u64, Entry>,
    /// How many threads have a history of each length and outline.
    outlines: BTreeMap<usize, BTreeMap<u64, u32>>,
    /// Each history by its hash, and how many threads have it.
    histories: FxHashMap<u128, (Prefix, u32)>,
    /// The signature of a history and a use, with the thread's serial number and its run.
    signatures: BTreeSet<(u64, u64, RunKey)>,
}

struct Entry {
    prefix: Prefix,
    signatures: SmallVec<[u64; 3]>,
}

fn signature(history: u128, tool_use: u64) -> u64 {
    history as u64 ^ tool_use
}

impl Idle {
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// `uses` are the hashes under which the uses of the thread's last reply can be found.
    pub fn insert(&mut self, key: ThreadKey, prefix: Prefix, uses: impl Iterator<Item = u64>) {
        self.remove(key);
        let signatures: SmallVec<_> = uses.map(|hash| signature(prefix.whole, hash)).collect();
        self.signatures.extend(signatures.iter().map(|&hash| (hash, key.serial, key.run)));
        *self.outlines.entry(prefix.bytes).or_default().entry(prefix.outline).or_default() += 1;
        self.histories.entry(prefix.whole).or_insert((prefix, 0)).1 += 1;
        self.threads.insert(key.serial, Entry { prefix, signatures });
    }

    pub fn remove(&mut self, key: ThreadKey) {
        let Some(Entry { prefix, signatures }) = self.threads.remove(&key.serial) else { return };
        for hash in signatures {
            self.signatures.remove(&(hash, key.serial, key.run));
        }
        if let hash_map::Entry::Occupied(mut history) = self.histories.entry(prefix.whole) {
            history.get_mut().1 -= 1;
            if history.get().1 == 0 {
                history.remove();
            }
        }
        let Some(outlines) = self.outlines.get_mut(&prefix.bytes) else { return };
        if let btree_map::Entry::Occupied(mut count) = outlines.entry(prefix.outline) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if outlines.is_empty() {
            self.outlines.remove(&prefix.bytes);
        }
    }

    /// The lengths at which `text` probably holds the history of an idle thread, longest first.
    pub fn likely_lengths(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let shorter = self.outlines.range(..text.len()).rev();
        let likely = shorter.filter(move |&(&length, outlines)| {
            may_end_at(text, length) && outlines.contains_key(&outline_hash(&text[..length]))
        });
        likely.map(|(&length, _)| length)
    }

    pub fn history(&self, hash: u128) -> Option<Prefix> {
        self.histories.get(&hash).map(|&(prefix, _)| prefix)
    }

    /// The threads that have this history and a use with this hash, oldest first.
    pub fn with(&self, history: u128, tool_use: u64) -> impl Iterator<Item = ThreadKey> {
        let hash = signature(history, tool_use);
        let matches = self.signatures.range((hash, 0, 0)..=(hash, u64::MAX, u64::MAX));
        matches.map(|&(_, serial, run)| ThreadKey { run, serial })
    }
}
