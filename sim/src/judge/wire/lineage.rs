//! Finds the thread that a request continues.

use std::cell::{Cell, OnceCell};

use rustc_hash::FxHashMap;
use samploop::protocol::Json;
use smallvec::SmallVec;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::{
    Audit,
    idle::Idle,
    run::{Outcome, Run, RunKey, Thread, ThreadKey},
    skip::Skip,
    uses::Echo,
};

/// How many of a run's latest threads a request may continue.
const MAX_THREADS: usize = 4096;
/// How many idle threads with one history and one use are compared.
const MAX_TWINS: usize = 64;

/// What a thread whose request failed is indexed under, in place of a use.
pub(super) const FAILED: u64 = 0;

/// Recognises the text of a `messages` array, without its closing bracket, at the start of another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    pub bytes: usize,
    pub messages: usize,
    /// The hash of its two ends alone, which rules most histories out cheaply.
    pub outline: u64,
    pub whole: u128,
}

impl Prefix {
    pub fn may_start(&self, text: &[u8]) -> bool {
        text.len() >= self.bytes
            && may_end_at(text, self.bytes)
            && outline_hash(&text[..self.bytes]) == self.outline
    }
}

/// Whether a shorter array may have ended after `length` bytes of `text`.
pub(super) fn may_end_at(text: &[u8], length: usize) -> bool {
    let is_empty = length <= "[".len();
    is_empty || text.get(length).is_none_or(|&next| next == b',' || next <= b' ')
}

pub(super) fn outline_hash(text: &[u8]) -> u64 {
    const END: usize = 128;
    match text.len().checked_sub(END) {
        Some(tail) => {
            XxHash3_64::oneshot(&text[..END]) ^ XxHash3_64::oneshot(&text[tail..]).rotate_left(1)
        }
        None => XxHash3_64::oneshot(text),
    }
}

#[derive(Default)]
pub(super) struct Lineage {
    by_stamp: FxHashMap<u64, RunKey>,
    pub idle: Idle,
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
        for thread in &run.threads {
            self.idle.remove(ThreadKey { run: key, serial: thread.serial });
        }
    }

    pub fn stamped(&self, stamp: u64) -> Option<RunKey> {
        self.by_stamp.get(&stamp).copied()
    }
}

/// The history of a request.
pub(super) struct Messages<'a> {
    /// The text of all of it, without the closing bracket.
    pub text: &'a [u8],
    /// The array as parsed, which lacks what was skipped.
    pub parsed: Json<'a>,
    pub skip: Option<&'a Skip<'a>>,
    /// The length and hash of the start that was hashed last, since twins ask for the same.
    hashed: Cell<(usize, u128)>,
    echo: OnceCell<Echo>,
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

/// Whether a message holds a tool use.
pub(super) fn is_turn(message: Json<'_>) -> bool {
    message.get("content").one_or_many().any(|block| block.get("type").is("tool_use"))
}

impl<'a> Messages<'a> {
    pub fn read(parsed: Json<'a>, depth: i64, skip: Option<&'a Skip<'a>>) -> Self {
        let all: SmallVec<[_; 8]> = parsed.items().collect();
        let turn = all.into_iter().enumerate().rev().find(|&(_, message)| is_turn(message));
        let text = skip.map_or(parsed.raw(), |skip| skip.whole_array(parsed));
        let text = text.strip_suffix(']').unwrap_or(text).trim_ascii_end().as_bytes();
        let hashed = skip.map_or((usize::MAX, 0), |skip| (skip.prefix.bytes, skip.prefix.whole));
        Self { text, parsed, skip, hashed: hashed.into(), echo: OnceCell::new(), depth, turn }
    }

    /// What recognises this history, of so many `messages`, in the next request.
    pub fn prefix(&self, messages: usize) -> Prefix {
        let whole = match self.skip {
            Some(Skip { hasher, prefix, .. }) => {
                let mut hasher = hasher.clone();
                hasher.write(self.text.get(prefix.bytes..).unwrap_or_default());
                hasher.finish_128()
            }
            None => XxHash3_128::oneshot(self.text),
        };
        Prefix { bytes: self.text.len(), messages, outline: outline_hash(self.text), whole }
    }

    pub fn echo(&self) -> &Echo {
        self.echo.get_or_init(|| Echo::read(self.turn.map_or(Json::ABSENT, |(_, turn)| turn)))
    }

    fn starts_with(&self, prefix: &Prefix) -> bool {
        prefix.may_start(self.text) && self.hash_of_start(prefix.bytes) == prefix.whole
    }

    fn hash_of_start(&self, length: usize) -> u128 {
        if self.hashed.get().0 != length {
            self.hashed.set((length, XxHash3_128::oneshot(&self.text[..length])));
        }
        self.hashed.get().1
    }

    /// `at_home` is whether the request is known to be of the thread's run.
    fn link(&self, thread: &Thread, at_home: bool) -> Option<Link> {
        if thread.depth != self.depth {
            None
        } else if !self.starts_with(&thread.prefix) {
            (at_home && (thread.last == Outcome::Uses || thread.late) && self.echo().of(thread) > 0)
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
            for thread in run.threads.iter().rev().take(MAX_THREADS) {
                found.extend(
                    messages
                        .link(thread, true)
                        .map(|link| (ThreadKey { run: key, serial: thread.serial }, thread, link)),
                );
            }
        }
        // Where unseen runs may be under way, an id such as `call_0` is too little to go by.
        if !certain && !self.session.opened {
            found.retain(|&mut (_, thread, link)| {
                link != Link::Edited || messages.echo().is_exact(thread)
            });
        }
        if !certain {
            let outsiders = self.outsiders(messages, home).into_iter();
            found.extend(outsiders.map(|(key, thread)| (key, thread, Link::Extends)));
        }

        if found.len() > 1 {
            let rank = |&(key, thread, link): &(ThreadKey, &Thread, Link)| {
                let (echo, at_home) = (messages.echo().of(thread), Some(key.run) == home);
                (echo, link, !thread.late, thread.prefix.bytes, at_home)
            };
            let best = found.iter().map(rank).max();
            found.retain(|candidate| Some(rank(candidate)) == best);
        }
        // A twin with further uses has to be left for the request that shows them.
        let shown = |thread: &Thread| thread.uses.len() == messages.echo().hashes().count();
        let whole = found.iter().find(|(_, thread, _)| found.len() > 1 && shown(thread));
        let &(first, thread, link) = whole.or(found.first())?;
        if found.len() > 1 {
            let alike = found.iter().all(|(_, twin, _)| twin.uses == thread.uses);
            let twins: Vec<_> = found.into_iter().map(|(key, ..)| key).collect();
            // Twins cannot be told apart, so only what was noted of them all is held against one.
            for key in twins {
                let Some(run) = self.runs.get_mut(&key.run) else { continue };
                run.confused = true;
                if let Some(twin) = run.thread(key.serial).filter(|_| !alike) {
                    twin.uses.iter_mut().for_each(|tool_use| tool_use.drop_defects());
                }
            }
        }
        Some((first, link))
    }

    /// The thread whose failed request this repeats, among the runs that several calls share.
    /// Another call may have sent the same, so nothing more is held against that run as a whole.
    pub(super) fn find_retried(&mut self, messages: &Messages<'_>) -> Option<ThreadKey> {
        if !self.calls.has_shared() {
            return None;
        }
        let history = messages.prefix(0).whole;
        let failed = self.lineage.idle.with(history, FAILED);
        let key = failed.take(MAX_TWINS).find(|key| self.calls.is_shared(key.run))?;
        let run = self.runs.get_mut(&key.run).filter(|run| run.stamp.is_none())?;
        run.uncounted = true;
        self.calls.excuse(key.run);
        let serial = self.next_serial();
        (self.calls.latest_start, self.calls.latest_shared) = (serial, serial);
        Some(key)
    }

    /// The idle threads of other runs than `home` that `messages` extends. It has to show their own
    /// uses, since runs often share a prompt.
    fn outsiders(
        &self,
        messages: &Messages<'_>,
        home: Option<RunKey>,
    ) -> Vec<(ThreadKey, &Thread)> {
        let outsider = |key: ThreadKey| {
            let run = self.runs.get(&key.run)?;
            if Some(key.run) == home || run.stamp.is_some() {
                return None;
            }
            let mut threads = run.threads.iter().rev().take(MAX_THREADS);
            let thread = threads.find(|thread| thread.serial == key.serial)?;
            (messages.echo().of(thread) > 0).then_some((key, thread))
        };
        let (idle, mut found) = (&self.lineage.idle, Vec::new());
        for length in idle.likely_lengths(messages.text) {
            let history = messages.hash_of_start(length);
            for hashes in messages.echo().hashes().take(MAX_TWINS) {
                // A weaker likeness counts only if there is no stronger.
                for hash in hashes {
                    let before = found.len();
                    found.extend(idle.with(history, hash).take(MAX_TWINS).filter_map(outsider));
                    if found.len() > before {
                        break;
                    }
                }
            }
        }
        found.sort_by_key(|(key, _)| key.serial);
        found.dedup_by_key(|(key, _)| key.serial);
        found
    }
}
