//! Leaves out of a request the history that an earlier request has already shown.
//!
//! Each request repeats the whole history, so without this a log of long runs is mostly parsed twice.

use samploop::{
    admit::History,
    protocol::{Json, SAMPLING_METHOD},
};

use super::{Audit, lineage::Link, run::ThreadKey};

/// Below this, parsing is as quick as looking.
const MIN_BYTES: usize = 1024;

/// What was cut from a message.
pub(super) struct Skip<'a> {
    original: &'a str,
    /// Where the array opens.
    pub start: usize,
    removed: usize,
    pub messages: usize,
    /// The thread whose history it was.
    donor: ThreadKey,
}

impl<'a> Skip<'a> {
    /// Whether the cut was made in a sampling request's history, and not in something like one.
    pub fn is_history_of(&self, message: Json<'_>) -> bool {
        let [method, id, result] = message.fields(["method", "id", "result"]);
        let is_it = |request: Json<'_>| {
            let history = request.get("params").get("messages");
            request.get("method").is(SAMPLING_METHOD)
                && history.exists()
                && history.offset() == self.start
        };
        let mut embedded = result.get("inputRequests").members();
        if method.exists() {
            id.exists() && is_it(message)
        } else {
            embedded.next().is_some_and(|(_, request)| is_it(request))
        }
    }

    /// The offset in the original of one in the shortened text.
    pub fn restore(&self, offset: usize) -> usize {
        if offset > self.start { offset + self.removed } else { offset }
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
        const KEY: &str = r#""messages":"#;
        if original.len() < MIN_BYTES || self.lineage.idle.is_empty() {
            return None;
        }
        let array = original
            [memchr::memmem::find(original.as_bytes(), KEY.as_bytes())? + KEY.len()..]
            .trim_ascii_start();
        let mut idle = self.lineage.idle.iter().rev();
        let &(donor, prefix) =
            idle.find(|(_, prefix)| prefix.bytes >= MIN_BYTES && prefix.starts(array.as_bytes()))?;
        // Only a history that goes on is cut, so that the rest is JSON exactly if the whole is.
        let rest = array.get(prefix.bytes..)?.strip_prefix(',')?;
        let messages = self.history_of(donor)?.messages();
        if !array.starts_with('[') || messages == 0 || rest.trim_ascii_start().starts_with(']') {
            return None;
        }
        let start = original.len() - array.len();
        let skip = Skip { original, start, removed: array.len() - 1 - rest.len(), messages, donor };
        Some((skip, [&original[..=start], rest].concat()))
    }

    /// A copy of what admission knows of the skipped messages, unless `thread` has that already.
    pub(super) fn history_skipped(
        &self,
        skip: &Skip<'_>,
        thread: ThreadKey,
        link: Option<Link>,
    ) -> Option<History> {
        let own = self.history_of(thread).filter(|_| link == Some(Link::Extends));
        if own.is_some_and(|own| own.messages() >= skip.messages) {
            None
        } else {
            self.history_of(skip.donor).cloned()
        }
    }

    fn history_of(&self, key: ThreadKey) -> Option<&History> {
        self.runs
            .get(&key.run)?
            .threads
            .iter()
            .find(|thread| thread.serial == key.serial)
            .map(|thread| &thread.history)
    }
}
