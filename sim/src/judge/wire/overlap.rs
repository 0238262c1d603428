//! Notices a session that goes on after the next one in the log has begun.
//!
//! The ids of two such sessions collide, and that is no fault of either.

use rustc_hash::FxHashSet;
use samploop::{
    admit::{Level, Party, Rule},
    protocol::Json,
};

use super::{Audit, Error, ids::Id, rpc::Session};

/// What the session before this one would send next, if it were still alive.
#[derive(Default)]
pub(super) struct Earlier {
    unanswered: FxHashSet<Id>,
    /// By [`Party`], as in [`Session::used`].
    next: [Option<Id>; 2],
    seems_alive: bool,
}

impl Earlier {
    #[allow(clippy::disallowed_methods, reason = "the keys go into a set")]
    pub fn of(session: &Session) -> Self {
        Self {
            unanswered: session.pending.keys().map(|&(_, id)| id).collect(),
            next: session.used.each_ref().map(|used| used.next()),
            seems_alive: false,
        }
    }
}

impl Session {
    /// Takes a request's `id` before it is counted as used.
    pub fn watch_request(&mut self, party: Party, id: Id) {
        let side = usize::from(party == Party::Server);
        let breaks_count = self.used[side].next().is_some_and(|next| next != id);
        self.earlier.seems_alive |= breaks_count && self.earlier.next[side] == Some(id);
    }

    /// Takes the `id` of a response that fits no request of this session.
    pub fn watch_unmatched(&mut self, id: Id) {
        self.earlier.seems_alive |= self.earlier.unanswered.contains(&id);
    }
}

impl Audit {
    /// Reports an id that is reused or answers nothing, unless it may be another session's.
    pub(super) fn report_id(&mut self, party: Party, rule: Rule, id: Json<'_>, cause: &str) {
        if self.session.earlier.seems_alive {
            self.refusal = Some(Error::Overlap);
        } else {
            self.report(party, rule, Level::Must, id, cause);
        }
    }
}
