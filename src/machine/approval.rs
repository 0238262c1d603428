//! A commit waits for the server's approver, and then for the client's user, where the loop has them.

use serde::{Deserialize, Serialize};

use super::{Action, AuditEvent, Call, Key, Run, elicitation, state::Turn};
use crate::protocol::Revision;

/// How often one question is put to a client that comes back without the answer.
const MAX_ASKS: u8 = 3;

/// After this many noes the user is left alone, so that a model cannot ask until they give in.
const MAX_DECLINED: u8 = 3;

/// How far the approval of a turn's next use has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consent {
    Unasked,
    /// Only the user has yet to give theirs.
    Approvers,
    Given,
    Refused,
}

/// The elicitation in flight. Its key is its own, so that no other answer can stand for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub key: Key,
    asks: u8,
}

impl Run {
    /// Why a commit cannot be approved.
    pub(super) fn disapproval(&self, consent: Consent) -> Option<&'static str> {
        let (config, peer) = (&self.config, self.state.peer);
        let can_elicit = peer.capabilities.elicitation && peer.revision >= Revision::V2025_06_18;
        match consent {
            Consent::Given => None,
            Consent::Refused => Some("This call was not approved."),
            _ if self.state.declined >= MAX_DECLINED => {
                Some("The user has declined too many calls to be asked again in this run.")
            }
            _ if config.elicits => (!can_elicit)
                .then_some("This call needs the user's approval, and their client cannot ask."),
            _ => (!config.has_approver).then_some("This call was not approved."),
        }
    }

    /// Asks whoever has yet to approve `call`, the turn's next.
    pub(super) fn ask(&mut self, turn: &mut Turn, mut call: Call, consent: Consent, asks: u8) {
        let timeout = self.config.policy.budget.request_timeout_ms;
        turn.approval = Some(self.state.now.saturating_add(timeout));
        if consent == Consent::Approvers || !self.config.has_approver {
            call.key = Key(self.state.take_keys(1));
            call.elicitation = Some(elicitation::params(&call, &self.state.tasks));
            self.state.question = Some(Question { key: call.key, asks: asks.saturating_add(1) });
        }
        self.actions.push_back(Action::Approve(call));
    }

    /// The approver has decided.
    pub(super) fn approval(&mut self, call: Key, granted: bool) {
        let is_awaited = |turn: &Turn| turn.approval.is_some() && turn.key(turn.next) == call;
        if self.state.question.is_none()
            && let Some(turn) = self.take_turn(is_awaited)
        {
            let consent = match granted {
                true if self.config.elicits => Consent::Approvers,
                true => Consent::Given,
                false => Consent::Refused,
            };
            self.go_on(turn, consent);
        }
    }

    pub(super) fn is_question(&self, request: Key) -> bool {
        self.state.question.is_some_and(|question| question.key == request)
    }

    /// The user has decided, or with `None` their client has come back without an answer.
    pub(super) fn elicited(&mut self, request: Key, granted: Option<bool>) {
        let Some(turn) = self.take_turn(|turn| turn.approval.is_some()) else { return };
        let may_ask_again = self.state.question.is_some_and(|question| question.asks < MAX_ASKS);
        let consent = match granted {
            Some(true) => Consent::Given,
            None if may_ask_again => Consent::Approvers,
            _ => Consent::Refused,
        };
        let tool_use_id = turn.uses.get(turn.next).map(|next| next.id.clone()).unwrap_or_default();
        self.audit(AuditEvent::Elicited { request, tool_use_id, granted });
        self.go_on(turn, consent);
    }

    /// Stops asking about the turn's next use.
    pub(super) fn stop_asking(&mut self, turn: &Turn) {
        self.actions.push_back(match self.state.question {
            Some(question) => Action::CancelRequest(question.key),
            None => Action::Abort(turn.key(turn.next)),
        });
    }

    pub(super) fn go_on(&mut self, mut turn: Turn, consent: Consent) {
        turn.approval = None;
        if consent == Consent::Refused && self.state.question.is_some() {
            self.state.declined = self.state.declined.saturating_add(1);
        }
        let config = self.config.clone();
        let tool = turn.uses.get(turn.next).and_then(|next| config.catalog.get(&next.tool));
        if let Some(turn) = self.start_next(turn, tool, consent) {
            self.advance(turn);
        }
    }

    /// Forgets the last question, and returns how often it was asked.
    pub(super) fn close_question(&mut self) -> u8 {
        self.state.question.take().map_or(0, |question| question.asks)
    }
}
