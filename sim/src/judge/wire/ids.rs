//! JSON-RPC ids, and which of them a sender has used.

use std::ops::Range;

use rustc_hash::FxHashSet;
use samploop::protocol::Json;

use super::hash;

/// `1` and `"1"` are different ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Id {
    Integer(i64),
    Text(u64),
}

impl Id {
    pub fn read(id: Json<'_>) -> Option<Self> {
        match id.as_i64() {
            // It was clamped, so only its digits tell it from its neighbours.
            Some(i64::MAX | i64::MIN) => Some(Self::Text(!hash(id.raw()))),
            Some(integer) => Some(Self::Integer(integer)),
            None => super::hash_of(id).map(Self::Text),
        }
    }

    pub fn bits(self) -> u64 {
        match self {
            Self::Integer(integer) => integer.cast_unsigned(),
            Self::Text(hash) => hash,
        }
    }

    /// The same digits under the other type.
    pub fn retyped(id: Json<'_>) -> Option<Self> {
        match id.as_str() {
            Some(text) => text.parse().ok().map(Self::Integer),
            None => Some(Self::Text(hash(id.raw()))),
        }
    }
}

#[derive(Default)]
pub(super) struct Used {
    /// Most senders count upwards, which needs no memory.
    counted: Range<i64>,
    others: Recent,
}

impl Used {
    pub fn contains(&self, id: Id) -> bool {
        matches!(id, Id::Integer(integer) if self.counted.contains(&integer))
            || self.others.contains(id.bits())
    }

    pub fn insert(&mut self, id: Id) {
        match id {
            Id::Integer(integer) if self.counted.is_empty() => self.counted = integer..integer + 1,
            Id::Integer(integer) if integer == self.counted.end => self.counted.end += 1,
            _ => {
                self.others.insert(id.bits());
            }
        }
    }

    /// The id that a sender who counts upwards would use next.
    pub fn next(&self) -> Option<Id> {
        (!self.counted.is_empty()).then_some(Id::Integer(self.counted.end))
    }

    pub fn has_forgotten(&self) -> bool {
        self.others.has_forgotten
    }

    pub fn clear(&mut self) {
        self.counted = 0..0;
        self.others.clear();
    }
}

/// A set that forgets its older half, so that a session of any length fits in a few megabytes.
#[derive(Default)]
pub(super) struct Recent {
    newer: FxHashSet<u64>,
    older: FxHashSet<u64>,
    has_forgotten: bool,
}

impl Recent {
    /// At least this many of the latest values are remembered.
    const GENERATION: usize = 200_000;

    pub fn contains(&self, value: u64) -> bool {
        self.newer.contains(&value) || self.older.contains(&value)
    }

    /// Returns false if `value` is there already.
    pub fn insert(&mut self, value: u64) -> bool {
        if self.newer.len() == Self::GENERATION {
            self.has_forgotten |= !self.older.is_empty();
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        !self.older.contains(&value) && self.newer.insert(value)
    }

    pub fn clear(&mut self) {
        self.newer.clear();
        self.older.clear();
        self.has_forgotten = false;
    }
}
