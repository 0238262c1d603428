//! Finds the thread that a request continues.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use samploop::protocol::{Block, Json};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Audit, hash_of,
    run::{Outcome, Run, RunKey, Thread, ThreadKey},
};

/// How many threads, between a reply and their next request, can be found again by their history.
const MAX_IDLE: usize = 4096;

/// Recognises the text of a `messages` array, without its closing bracket, at the start of another.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefix {
    pub bytes: usize,
    /// The hash of its end alone, which rules most histories out cheaply.
    tail: u128,
    whole: u128,
}

impl Prefix {
    pub fn of(text: &[u8]) -> Self {
        Self { bytes: text.len(), tail: tail(text), whole: xxh3_128(text) }
    }

    pub fn starts(&self, text: &[u8]) -> bool {
        text.get(..self.bytes)
            .is_some_and(|start| tail(start) == self.tail && xxh3_128(start) == self.whole)
    }
}

fn tail(text: &[u8]) -> u128 {
    xxh3_128(&text[text.len().saturating_sub(96)..])
}

#[derive(Default)]
pub(super) struct Lineage {
    by_stamp: FxHashMap<u64, RunKey>,
    /// Oldest first.
    pub idle: VecDeque<(ThreadKey, Prefix)>,
}

impl Lineage {
    pub fn enter(&mut self, key: RunKey, run: &Run) {
        if let Some(stamp) = run.stamp {
            self.by_stamp.insert(stamp, key);
        }
    }

    pub fn forget(&mut self, key: RunKey, run: &Run) {
        if let Some(stamp) = run.stamp {
            self.by_stamp.remove(&stamp);
        }
        if !run.threads.is_empty() {
            self.idle.retain(|(thread, _)| thread.run != key);
        }
    }

    pub fn stamped(&self, stamp: u64) -> Option<RunKey> {
        self.by_stamp.get(&stamp).copied()
    }

    pub fn rest(&mut self, thread: ThreadKey, prefix: Prefix) {
        if self.idle.len() == MAX_IDLE {
            self.idle.pop_front();
        }
        self.idle.push_back((thread, prefix));
    }

    pub fn wake(&mut self, thread: ThreadKey) {
        if let Some(index) = self.idle.iter().rposition(|(idle, _)| *idle == thread) {
            self.idle.remove(index);
        }
    }
}

/// The history of a request.
pub(super) struct Messages<'a> {
    /// The text of all of it, without the closing bracket.
    pub text: &'a [u8],
    /// The array as parsed, which lacks the first `skipped`.
    pub parsed: Json<'a>,
    pub skipped: usize,
    pub depth: i64,
    /// The last message with tool uses, and its place in `parsed`.
    pub turn: Option<(usize, Json<'a>)>,
}

/// How a request follows a thread, from the weakest evidence to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    /// The history was edited, but it answers the thread's uses.
    Edited,
    /// The same history again.
    Repeats,
    /// The same history, and more.
    Extends,
}

impl Messages<'_> {
    fn answers(&self, thread: &Thread) -> bool {
        let mut blocks =
            self.turn.into_iter().flat_map(|(_, message)| message.get("content").one_or_many());
        blocks.any(|block| matches!(Block::read(block), Block::ToolUse { id, .. } if hash_of(id).is_some_and(|id| thread.pending(id).is_some())))
    }

    /// `at_home` is whether the request is known to be of the thread's run.
    fn link(&self, thread: &Thread, at_home: bool) -> Option<Link> {
        if thread.depth != self.depth {
            None
        } else if !thread.prefix.starts(self.text) {
            (at_home && thread.last == Outcome::Uses && self.answers(thread))
                .then_some(Link::Edited)
        } else if self.text.len() > thread.prefix.bytes {
            (thread.last != Outcome::Waiting).then_some(Link::Extends)
        } else {
            // While a request waits or its uses are pending, a twin is a thread of its own.
            (at_home && !matches!(thread.last, Outcome::Waiting | Outcome::Uses))
                .then_some(Link::Repeats)
        }
    }
}

impl Audit {
    /// Looks among the threads of `home`, and unless the request is `certain` to be of that run,
    /// among all that are idle.
    pub(super) fn find_thread(
        &mut self,
        messages: &Messages<'_>,
        home: Option<RunKey>,
        certain: bool,
    ) -> Option<(ThreadKey, Link)> {
        let mut found: SmallVec<[(ThreadKey, &Thread, Link); 2]> = SmallVec::new();
        if let Some((key, run)) = home.and_then(|key| Some((key, self.runs.get(&key)?))) {
            for thread in run.threads.iter().rev().take(MAX_IDLE) {
                found.extend(
                    messages
                        .link(thread, true)
                        .map(|link| (ThreadKey { run: key, serial: thread.serial }, thread, link)),
                );
            }
        }
        let elsewhere = self.lineage.idle.iter().take(if certain { 0 } else { MAX_IDLE });
        for &(key, _) in elsewhere.filter(|(key, prefix)| {
            Some(key.run) != home
                && prefix.bytes < messages.text.len()
                && prefix.starts(messages.text)
        }) {
            let run = self.runs.get(&key.run).filter(|run| run.stamp.is_none());
            let thread =
                run.and_then(|run| run.threads.iter().find(|thread| thread.serial == key.serial));
            // An outsider has to show the thread's own uses: runs often share a prompt.
            found.extend(
                thread
                    .filter(|thread| messages.answers(thread))
                    .map(|thread| (key, thread, Link::Extends)),
            );
        }

        let rank = |&(_, thread, link): &(ThreadKey, &Thread, Link)| {
            (messages.answers(thread), link, !thread.late, thread.prefix.bytes)
        };
        if let Some(best) = found.iter().map(rank).max().filter(|_| found.len() > 1) {
            found.retain(|candidate| rank(candidate) == best);
        }
        let found: SmallVec<[_; 2]> = found.into_iter().map(|(key, _, link)| (key, link)).collect();
        // Twins cannot be told apart, so what was noted of each must not be held against it.
        for (key, _) in found.iter().filter(|_| found.len() > 1) {
            if let Some(run) = self.runs.get_mut(&key.run) {
                run.confused = true;
            }
        }
        found.first().copied()
    }
}
