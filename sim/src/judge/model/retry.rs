//! What a retry on 2026-07-28 has to be answered with.

use samploop::{
    Ending,
    machine::Millis,
    protocol::{CAPABILITIES_KEY, Envelope, Json},
};
use twox_hash::XxHash3_64;

use super::{
    Shared, Verdict,
    run::{Run, Used},
    sealed,
};
use crate::{
    actors::{Act, retry::Flaw},
    judge::ensure,
    mark::Mark,
};

/// The states that a run has been issued, one per request.
pub(super) struct States {
    issued: Vec<Issued>,
    /// The replica that is working on the run, or last did.
    replica: usize,
    /// The counters inside the last state.
    sealed: Used,
    /// Whether a turn has been lost, so that only the ledger can end the run.
    lost_turn: bool,
    /// Whether the only process has lost its key and its ledger.
    forgotten: bool,
}

struct Issued {
    expires: Millis,
    state: Spent,
}

#[derive(Clone, Copy)]
enum Spent {
    No,
    On {
        variant: u8,
    },
    /// `result` is a hash, or `None` if nobody was there to see it.
    Answered {
        variant: u8,
        result: Option<u64>,
        kept_until: Millis,
    },
}

/// A response that is due at once, and changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expected {
    NotGenuine,
    Refusal,
    MissingCapability { tools: bool },
    Unfinished,
    Stored(Option<u64>),
}

impl States {
    pub fn on(replica: usize) -> Self {
        Self {
            issued: Vec::new(),
            replica,
            sealed: Used::default(),
            lost_turn: false,
            forgotten: false,
        }
    }

    pub fn has_lost_turn(&self) -> bool {
        self.lost_turn
    }

    pub fn answered(&mut self, shared: &Shared, result: Option<u64>) {
        if let Some(issued) = self.issued.last_mut()
            && let Spent::On { variant } = issued.state
        {
            let timeout = shared.setup.scenario.budget.request_timeout_ms;
            let kept_until = shared.now.saturating_add(timeout);
            issued.state = Spent::Answered { variant, result, kept_until };
        }
    }

    /// The counters that an interrupted run's record has to show, once its turn can no longer be running.
    pub fn recorded(&self, shared: &Shared, deadline: Millis) -> Option<Used> {
        (self.lost_turn && shared.now > deadline).then_some(self.sealed)
    }
}

impl Run {
    /// A first request that lacks a capability gets an error, and starts no run.
    pub fn refused_at_once(&mut self, shared: &Shared) -> Option<Expected> {
        self.due.filter(|_| self.peer.revision.is_stateless())?;
        (self.ended, self.call) = (true, None);
        Some(Expected::MissingCapability { tools: !shared.setup.scenario.fallback_prompt })
    }

    /// Spends the state, or returns the response that is due instead.
    pub fn retry(
        &mut self,
        shared: &mut Shared,
        act: &Act,
        id: Json<'_>,
        params: Json<'_>,
        replica: usize,
    ) -> Option<Expected> {
        let &Act::Retry { request, ref response, variant, flaw, .. } = act else { return None };
        let issued = self.states.issued.get_mut(request as usize)?;
        Some(match (flaw, issued.state) {
            (Some(Flaw::NotGenuine), _) => Expected::NotGenuine,
            _ if self.states.forgotten => Expected::NotGenuine,
            (Some(Flaw::LacksCapability), _) => Expected::MissingCapability { tools: !self.plain },
            (Some(Flaw::Malformed), _) => Expected::Refusal,
            (None, Spent::On { variant: first }) if first == variant && !self.ended => {
                Expected::Unfinished
            }
            (None, Spent::Answered { variant: first, result, kept_until })
                if first == variant && shared.now < kept_until =>
            {
                Expected::Stored(result)
            }
            _ if shared.now >= issued.expires => Expected::NotGenuine,
            (None, Spent::No) => {
                issued.state = Spent::On { variant };
                (self.call, self.states.replica) = (Some(id.raw().into()), replica);
                let declared = params.get("_meta").get(CAPABILITIES_KEY);
                self.peer.capabilities.elicitation &= declared.get("elicitation").exists();
                let reply = self.open_request.as_ref().and_then(|open| {
                    params.get("inputResponses").members().find(|(key, _)| key.raw() == open.id)
                });
                self.respond(
                    shared,
                    request,
                    response,
                    reply.map_or(Json::ABSENT, |(_, reply)| reply),
                );
                return None;
            }
            (None, _) => Expected::Refusal,
        })
    }

    pub fn answered_with(&mut self, shared: &Shared, result: Json<'_>) {
        self.call = None;
        if self.peer.revision.is_stateless() {
            self.states.answered(shared, Some(XxHash3_64::oneshot(result.raw().as_bytes())));
        }
    }

    pub fn issued(&mut self, shared: &mut Shared, state: Json<'_>) -> Verdict {
        let expires =
            self.open_request.as_ref().map_or(Millis::MAX, |open| open.expires.min(self.deadline));
        self.states.issued.push(Issued { expires, state: Spent::No });
        self.states.sealed = self.used;
        sealed::check(state, &self.prompt, &mut shared.nonces)?;
        let bytes = state.raw().len().saturating_sub(2) as u64;
        ensure!(
            bytes <= shared.setup.scenario.budget.max_state_bytes,
            OverBudget,
            "requestState is past max_state_bytes"
        );
        Ok(())
    }

    pub fn crash(&mut self, shared: &Shared, replica: usize) {
        if shared.setup.scenario.replicas < 2 {
            (self.states.forgotten, self.ended, self.call) = (true, true, None);
            self.due = self.due.or(Some(Ending::Interrupted));
        } else if self.states.replica == replica && self.call.take().is_some() {
            self.states.lost_turn = true;
        }
    }
}

impl Expected {
    pub fn check(
        self,
        shared: &mut Shared,
        Envelope { result, error, .. }: Envelope<'_>,
    ) -> Verdict {
        let (code, failed) = (error.get("code").as_i64(), result.get("isError").is_true());
        let refused = code == Some(-32602);
        match self {
            Self::NotGenuine => ensure!(
                refused,
                StateMisused,
                "state that is altered, expired or somebody else's is not refused"
            ),
            Self::Refusal => ensure!(
                refused,
                WrongReplay,
                "a malformed or different reply on this state is not refused"
            ),
            Self::MissingCapability { tools } => {
                let required = error.get("data").get("requiredCapabilities").get("sampling");
                let named = required.exists() && required.get("tools").exists() == tools;
                ensure!(
                    code == Some(-32021) && named,
                    WrongEnding,
                    "a missing capability is not answered with -32021 and its name"
                );
            }
            Self::Unfinished => {
                let interrupted =
                    failed && result.get("_meta").get("samploop/reason").is("interrupted");
                ensure!(
                    interrupted,
                    WrongReplay,
                    "the first attempt has not finished, and the retry is not told so"
                );
                shared.reached.push(Mark::UnfinishedRetry);
            }
            // A full ledger forgets answers, and then refuses.
            Self::Stored(_) if refused && shared.setup.scenario.ledger_bytes.is_some() => {}
            Self::Stored(stored) => {
                let same = stored.map_or(failed, |stored| {
                    stored == XxHash3_64::oneshot(result.raw().as_bytes())
                });
                ensure!(same, WrongReplay, "an identical retry does not get the stored answer");
                shared.reached.push(Mark::StoredAnswer);
            }
        }
        shared.reached.extend(error.exists().then_some(Mark::RefusedState));
        Ok(())
    }
}
