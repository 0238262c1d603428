//! Pairs responses with requests, and works out who answered when the log does not say.

use samploop::{
    admit::{Level, Party, Rule},
    protocol::{Envelope, Json, Kind, Revision},
};

use super::{
    Audit,
    ids::Id,
    rpc::{CLIENT, Pending, SERVER, Side, side},
    skip::Skip,
    tasks::{self, Task},
};

impl Audit {
    /// Returns the sender, if that could be worked out.
    pub(super) fn response(
        &mut self,
        from: Option<Party>,
        message: Json<'_>,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) -> Option<Party> {
        let Envelope { id, result, error, .. } = envelope;
        // An error may leave out an id that could not be read.
        let key = Id::read(id);
        let Some((asker, key)) = key.and_then(|key| Some((self.asker(from, key, envelope)?, key)))
        else {
            if key.is_some() || !error.exists() {
                self.unmatched(from, message, envelope, skip);
            }
            return from;
        };
        let party =
            asker.map(|server_asked| if server_asked { Party::Client } else { Party::Server });
        if let Some(party) = party {
            let [code, text] = error.fields(["code", "message"]);
            if result.exists() == error.exists() {
                self.report(
                    party,
                    Rule::MalformedMessage,
                    Level::Must,
                    message,
                    "a response has a result or an error, and not both",
                );
            } else if error.exists() && (code.as_i64().is_none() || text.kind() != Kind::String) {
                self.report(
                    party,
                    Rule::MalformedMessage,
                    Level::Must,
                    error,
                    "an error needs an integer code and a string message",
                );
            }
        }
        match self.session.pending.remove(&(asker, key))? {
            Pending::Initialize if result.exists() => {
                self.session.revision =
                    result.get("protocolVersion").as_str().and_then(|name| Revision::parse(&name));
                self.session.opened = true;
            }
            Pending::Call(call) => match tasks::created(result) {
                Some(task) => self.open_task(Party::Client, task, Task::Call(call)),
                None => self.close_call(call, result),
            },
            Pending::Stateless(call) => self.stateless_response(call, envelope, skip),
            Pending::Sampling(asked) => match tasks::created(result).filter(|_| asked.as_task) {
                Some(task) => {
                    self.tally.two_way = true;
                    self.open_task(Party::Server, task, Task::Sampling(asked));
                }
                None => self.sampling_response(&asked, result, error),
            },
            Pending::Task(request) => self.task_response(request, result, error, skip),
            Pending::Other(count @ 2..) => {
                self.session.pending.insert((asker, key), Pending::Other(count - 1));
            }
            _ => {}
        }
        party
    }

    /// Who is being answered. Both sides may be waiting on this id, and then its shape decides.
    fn asker(&self, from: Option<Party>, id: Id, envelope: Envelope<'_>) -> Option<Option<Side>> {
        if let Some(responder) = side(from) {
            return self
                .session
                .pending
                .contains_key(&(Some(!responder), id))
                .then_some(Some(!responder));
        }
        let waiting =
            [SERVER, CLIENT, None].map(|asker| (asker, self.session.pending.get(&(asker, id))));
        let waiting = waiting.into_iter().filter_map(|(asker, pending)| Some((asker, pending?)));
        if self.session.opened && waiting.clone().count() < 2 {
            return waiting.map(|(asker, _)| asker).next();
        }
        let Envelope { result, error, .. } = envelope;
        let has = |keys: &[&str]| keys.iter().any(|key| result.get(key).exists());
        let sampled = has(&["role", "model", "stopReason"]);
        let ends_call = result.get("content").kind() == Kind::Array
            || has(&["contents", "messages", "structuredContent", "isError", "resultType", "task"]);
        let denial = super::sampling::is_denial(error);
        let fit = |pending: &Pending| match pending {
            Pending::Sampling(asked) if sampled || denial || asked.as_task && has(&["task"]) => 6,
            // An outer call usually fails after its request, unless it was cancelled.
            Pending::Sampling(_) if error.exists() => 3,
            Pending::Sampling(_) => 0,
            Pending::Task(task) if !task.fetches => 2 + 4 * u8::from(has(&["status"])),
            Pending::Task(task) if task.from == Some(Party::Server) && (sampled || denial) => 6,
            Pending::Task(task) if task.from == Some(Party::Client) && ends_call && !sampled => 5,
            Pending::Task(_) => 2,
            // Among them `tasks/result` of a task that the log does not show.
            Pending::Other(_) => 2,
            _ if sampled => 0,
            Pending::Call(call) if error.exists() => 2 + 2 * u8::from(!self.calls.is_open(*call)),
            Pending::Call(_) | Pending::Stateless(_) if result.exists() && !ends_call => 1,
            _ => 5,
        };
        let waiting = waiting.map(|(asker, pending)| (fit(pending), asker));
        // A log that starts mid-session may hold answers to requests that it does not show.
        waiting
            .max()
            .filter(|&(fit, _)| {
                fit > 1 || self.session.opened || fit == 1 && self.session.stateless
            })
            .map(|(_, asker)| asker)
    }

    fn unmatched(
        &mut self,
        from: Option<Party>,
        message: Json<'_>,
        envelope: Envelope<'_>,
        skip: Option<&Skip<'_>>,
    ) {
        let Envelope { id, result, .. } = envelope;
        let retyped = Id::retyped(id).and_then(|id| self.asker(from, id, envelope)).flatten();
        let guess = if result.get("role").exists() { Party::Client } else { Party::Server };
        let party = from
            .or(retyped
                .map(|server_asked| if server_asked { Party::Client } else { Party::Server }))
            .unwrap_or(guess);
        let at = if id.exists() { id } else { message };
        if let Some(id) = Id::read(id) {
            self.session.watch_unmatched(id);
        }
        if retyped.is_some() {
            // Some SDKs take it for the answer, and the run may then end before the real one.
            let request = Id::retyped(id).and_then(|id| self.session.pending.get(&(SERVER, id)));
            if let Some(Pending::Sampling(asked)) = request {
                self.calls.excuse(asked.thread.run);
            }
            let cause = "the request's id has these digits, but not this type";
            self.report_misfit(party, Rule::UnmatchedResponse, at, cause);
        } else if self.session.opened || Id::read(id).is_none() {
            self.report_misfit(
                party,
                Rule::UnmatchedResponse,
                at,
                "no unanswered request has this id",
            );
        } else {
            self.suspended.mid_session = true;
            if result.get("protocolVersion").exists() {
                // The client's half of this handshake is missing.
                self.session.revision = None;
                self.session.capabilities = None;
            } else if !result.get("messages").exists() {
                // With messages, it is the result of `prompts/get`.
                self.fragment(result, skip);
            }
        }
    }
}
