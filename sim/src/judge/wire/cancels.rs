//! `notifications/cancelled`: which request it means, and whether that could still be running.

use std::collections::VecDeque;

use samploop::{
    admit::{Level, Party, Rule},
    protocol::Json,
};

use super::{
    Audit,
    ids::{Id, Recent},
    rpc::{CLIENT, Pending, SERVER, Side},
};

/// How many cancelled requests may still be answered.
const MAX_CANCELLED: usize = 20_000;

#[derive(Default)]
pub(super) struct Cancels {
    /// Cancelled requests, oldest first. Most are never answered.
    cancelled: VecDeque<(Option<Side>, Id)>,
    /// Sampling requests whose answer the server has put into a later request.
    used_by_server: Recent,
    /// Calls whose `input_required` the client has retried.
    used_by_client: Recent,
    /// Ids that may stand for another request too.
    shared: Recent,
}

impl Cancels {
    pub fn answer_used(&mut self, by: Party, request: Id) {
        match by {
            Party::Server => self.used_by_server.insert(request.bits()),
            Party::Client => self.used_by_client.insert(request.bits()),
        };
    }
}

impl Audit {
    /// Takes each request, to know which ids a cancel leaves in doubt.
    pub(super) fn watch_namesakes(&mut self, from: Option<Party>, id: Id) {
        let session = &mut self.session;
        let is_shared = match from {
            Some(Party::Server) => session.pending.contains_key(&(CLIENT, id)),
            _ => session.used[1].contains(id) || session.cancels.used_by_client.contains(id.bits()),
        };
        if is_shared {
            session.cancels.shared.insert(id.bits());
        }
    }

    pub(super) fn cancel(&mut self, from: Option<Party>, request: Json<'_>) {
        let Some(id) = Id::read(request) else { return };
        let asked = match self.session.pending.get(&(SERVER, id)) {
            Some(Pending::Sampling(asked)) if from != Some(Party::Client) => Some(asked.thread),
            _ => None,
        };
        let of_client =
            self.session.pending.get_mut(&(CLIENT, id)).filter(|_| from != Some(Party::Server));
        let asker = match (of_client, asked) {
            (Some(Pending::Stateless(call)), _) if call.withdrawn => return,
            (Some(Pending::Stateless(call)), _) => {
                if let Some((run, digest)) = call.withdraw() {
                    self.cancel_attempt(run, digest);
                }
                CLIENT
            }
            (Some(&mut Pending::Call(call)), _) if self.calls.is_open(call) => {
                self.cancel_call(call, asked);
                CLIENT
            }
            (_, Some(thread)) => {
                self.cancel_request(thread);
                SERVER
            }
            (Some(_), None) => return,
            (None, None) => return self.late_cancel(from, id, request),
        };
        self.remember_cancelled(asker, id);
    }

    /// A cancel may cross a response, but not one that its sender has acted on.
    fn late_cancel(&mut self, from: Option<Party>, id: Id, at: Json<'_>) {
        let cancels = &self.session.cancels;
        let is_alone = !cancels.shared.contains(id.bits());
        let by_server = match from {
            Some(party) => party == Party::Server,
            None => is_alone && self.session.opened,
        };
        let by_client = from != Some(Party::Server) && is_alone;
        if by_server && cancels.used_by_server.contains(id.bits()) {
            let cause = "the server has already used the answer to this request";
            self.report(Party::Server, Rule::LateCancel, Level::Must, at, cause);
        } else if by_client && cancels.used_by_client.contains(id.bits()) {
            let cause = "the client has already retried this call, so this cancels nothing";
            self.report(Party::Client, Rule::LateCancel, Level::Policy, at, cause);
        }
    }

    fn remember_cancelled(&mut self, asker: Option<Side>, id: Id) {
        let (cancelled, pending) = (&mut self.session.cancels.cancelled, &mut self.session.pending);
        cancelled.push_back((asker, id));
        if cancelled.len() <= MAX_CANCELLED {
            return;
        }
        let Some(oldest) = cancelled.pop_front() else { return };
        // On 2026-07-28 its id may be in use again.
        if !matches!(pending.get(&oldest), Some(Pending::Stateless(call)) if !call.withdrawn) {
            pending.remove(&oldest);
        }
    }
}
