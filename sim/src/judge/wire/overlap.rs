//! Notices a session that goes on after the next one in the log has begun.
//!
//! The ids and revisions of two such sessions collide, and that is no fault of either.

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
    fn of(session: &Session) -> Self {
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
        // A session on 2026-07-28 has no count for this request to go on with.
        let breaks_count = self.used[side].next().map_or(self.stateless, |next| next != id);
        self.earlier.seems_alive |= breaks_count && self.earlier.next[side] == Some(id);
    }

    /// Takes the `id` of a response that fits no request of this session.
    pub fn watch_unmatched(&mut self, id: Id) {
        self.earlier.seems_alive |= self.earlier.unanswered.contains(&id);
    }
}

impl Audit {
    /// Notes that what follows is on another connection. The verdict covers them all.
    pub fn disconnect(&mut self) {
        // A recording marks a new connection, and so does the handshake that comes next.
        let is_unused = !self.session.stateless && self.session.used[0].next().is_none();
        let earlier = match is_unused && self.session.pending.is_empty() && !self.session.opened {
            true => std::mem::take(&mut self.session.earlier),
            false => Earlier::of(&self.session),
        };
        self.end_session();
        self.session.earlier = earlier;
    }

    /// Reports a message that does not fit this session, unless it may be another session's.
    pub(super) fn report_misfit(&mut self, party: Party, rule: Rule, at: Json<'_>, cause: &str) {
        if self.session.earlier.seems_alive {
            self.refusal = Some(Error::Overlap);
        } else {
            self.report(party, rule, Level::Must, at, cause);
        }
    }
}
