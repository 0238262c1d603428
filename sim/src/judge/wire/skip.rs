//! Leaves out of a request the history that an earlier request has already shown.
//!
//! Each request repeats the whole history, so without this a log of long runs is mostly parsed twice.

use std::{cell::Cell, sync::LazyLock};

use memchr::memmem::Finder;
use samploop::protocol::{Json, SAMPLING_METHOD};
use twox_hash::XxHash3_128;

use super::{
    Audit,
    lineage::{Prefix, is_turn},
};

/// Below this, parsing is as quick as looking.
const MIN_BYTES: usize = 1024;
const KEY: &str = r#""messages":"#;

/// What was cut from a message.
pub(super) struct Skip<'a> {
    pub original: &'a str,
    /// Where the array opens.
    pub start: usize,
    removed: usize,
    pub prefix: Prefix,
    /// Has read the prefix, so that the whole history need not be hashed again.
    pub hasher: XxHash3_128,
    /// The first and the end of the fresh findings that were made on the original after all.
    pub reread: Cell<(usize, usize)>,
}

impl<'a> Skip<'a> {
    /// The params of the first sampling request in `message`.
    pub fn params(message: Json<'_>) -> Json<'_> {
        let [method, result] = message.fields(["method", "result"]);
        let embedded = result.get("inputRequests").members().next().filter(|_| !method.exists());
        let request = embedded.map_or(message, |(_, request)| request);
        if request.get("method").is(SAMPLING_METHOD) { request.get("params") } else { Json::ABSENT }
    }

    /// Whether the cut was made in a sampling request's history, and not in something like one, and
    /// has left the turn by which its thread is found.
    pub fn suits(&self, message: Json<'_>) -> bool {
        let history = Self::params(message).get("messages");
        history.offset() == self.start && history.items().any(is_turn)
    }

    /// The offset in the original of the one that fresh finding number `index` has.
    pub fn restore(&self, index: usize, offset: usize) -> usize {
        let (first, end) = self.reread.get();
        let moved = offset > self.start && !(first..end).contains(&index);
        if moved { offset + self.removed } else { offset }
    }

    pub fn whole_array(&self, shortened: Json<'_>) -> &'a str {
        self.original
            .get(self.start..self.start + shortened.raw().len() + self.removed)
            .unwrap_or_default()
    }
}

impl Audit {
    /// `text` without the history that it shares with an idle thread.
    pub(super) fn shorten<'a>(&self, original: &'a str) -> Option<(Skip<'a>, String)> {
        static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(KEY));
        if original.len() < MIN_BYTES || self.lineage.idle.is_empty() {
            return None;
        }
        let array = original[FINDER.find(original.as_bytes())? + KEY.len()..].trim_ascii_start();
        let idle = &self.lineage.idle;
        let likely = idle.likely_lengths(array.as_bytes()).filter(|&length| length >= MIN_BYTES);
        // Histories that end alike and differ further up are each hashed in vain, so few are tried.
        let (prefix, hasher) = likely.take(4).find_map(|length| {
            let mut hasher = XxHash3_128::new();
            hasher.write(&array.as_bytes()[..length]);
            let prefix = idle.history(hasher.finish_128()).filter(|prefix| prefix.messages > 0)?;
            Some((prefix, hasher))
        })?;
        // Only a history that goes on is cut, so that the rest is JSON exactly if the whole is.
        let rest = array.get(prefix.bytes..)?.strip_prefix(',')?;
        if !array.starts_with('[') || rest.trim_ascii_start().starts_with(']') {
            return None;
        }
        let (start, removed) = (original.len() - array.len(), array.len() - 1 - rest.len());
        let skip = Skip { original, start, removed, prefix, hasher, reread: Cell::default() };
        Some((skip, [&original[..=start], rest].concat()))
    }
}
