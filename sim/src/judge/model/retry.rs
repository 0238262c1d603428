//! What a retry on 2026-07-28 has to be answered with.

use samploop::{
    Ending,
    machine::Millis,
    protocol::{Envelope, Json, SAMPLING_METHOD},
};
use twox_hash::XxHash3_64;

use super::{
    Heard, Shared, Verdict,
    run::{Run, Used},
};
use crate::{
    actors::{Act, retry::Flaw},
    judge::ensure,
    mark::Mark,
};

/// The states that a run has been issued, one per request.
pub(super) struct Tickets {
    issued: Vec<Ticket>,
    /// The replica that is working on the run, or last did.
    replica: usize,
    /// The counters inside the last state.
    sealed: Used,
    /// Whether a turn has been lost, so that only the ledger can end the run.
    stranded: bool,
    /// Whether the only process has lost its key and its ledger.
    forgotten: bool,
}

struct Ticket {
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
    Pong,
    NotGenuine,
    Refusal,
    MissingCapability { tools: bool },
    Unfinished,
    Stored { run: usize, request: u64, result: Option<u64> },
}

impl Tickets {
    pub fn on(replica: usize) -> Self {
        Self {
            issued: Vec::new(),
            replica,
            sealed: Used::default(),
            stranded: false,
            forgotten: false,
        }
    }

    pub fn is_stranded(&self) -> bool {
        self.stranded
    }

    pub fn answered(&mut self, shared: &Shared, result: Option<u64>) {
        if let Some(ticket) = self.issued.last_mut()
            && let Spent::On { variant } = ticket.state
        {
            let timeout = shared.setup.scenario.budget.request_timeout_ms;
            let kept_until = if shared.exact { shared.now + timeout } else { Millis::MAX };
            ticket.state = Spent::Answered { variant, result, kept_until };
        }
    }

    /// The counters that a stranded run's record has to show, once its turn can no longer be running.
    pub fn recorded(&self, shared: &Shared, deadline: Millis) -> Option<Used> {
        (self.stranded && shared.now > deadline).then_some(self.sealed)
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
        let &Act::Retry { run, request, ref response, variant, flaw } = act else { return None };
        let ticket = self.tickets.issued.get_mut(request as usize)?;
        Some(match (flaw, ticket.state) {
            (Some(Flaw::NotGenuine), _) => Expected::NotGenuine,
            _ if self.tickets.forgotten => Expected::NotGenuine,
            (Some(Flaw::LacksCapability), _) => Expected::MissingCapability { tools: !self.plain },
            (Some(Flaw::Malformed), _) => Expected::Refusal,
            (None, Spent::On { variant: first }) if first == variant && !self.ended => {
                Expected::Unfinished
            }
            (None, Spent::Answered { variant: first, result, kept_until })
                if first == variant && shared.now < kept_until =>
            {
                Expected::Stored { run, request: request + 1, result }
            }
            _ if shared.now >= ticket.expires => Expected::NotGenuine,
            (None, Spent::No) => {
                ticket.state = Spent::On { variant };
                (self.call, self.tickets.replica) = (Some(id.raw().into()), replica);
                let reply = self.flight.as_ref().and_then(|flight| {
                    params.get("inputResponses").members().find(|(key, _)| key.raw() == flight.id)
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
            self.tickets.answered(shared, Some(XxHash3_64::oneshot(result.raw().as_bytes())));
        }
    }

    pub fn issued(&mut self, shared: &Shared, state: Json<'_>) -> Verdict {
        let expires = self
            .flight
            .as_ref()
            .filter(|_| shared.exact)
            .map_or(Millis::MAX, |flight| flight.expires.min(self.deadline));
        self.tickets.issued.push(Ticket { expires, state: Spent::No });
        self.tickets.sealed = self.used;
        let bytes = state.raw().len().saturating_sub(2) as u64;
        ensure!(
            !shared.exact || bytes <= shared.setup.scenario.budget.max_state_bytes,
            OverBudget,
            "requestState is past max_state_bytes"
        );
        Ok(())
    }

    pub fn crash(&mut self, shared: &Shared, replica: usize) {
        if shared.setup.scenario.replicas < 2 {
            (self.tickets.forgotten, self.ended, self.call) = (true, true, None);
            self.due = self.due.or(Some(Ending::Interrupted));
        } else if self.tickets.replica == replica && self.call.take().is_some() {
            self.tickets.stranded = true;
        }
    }
}

/// The key, the params and the state of the sampling request inside an `input_required` result.
pub(super) fn embedded(result: Json<'_>) -> Option<(Json<'_>, Json<'_>, Json<'_>)> {
    let [requests, state] = result.fields(["inputRequests", "requestState"]);
    let (key, request) =
        requests.members().find(|(_, request)| request.get("method").is(SAMPLING_METHOD))?;
    Some((key, request.get("params"), state))
}

impl Expected {
    pub fn check<'a>(
        self,
        shared: &mut Shared,
        Envelope { result, error, .. }: Envelope<'a>,
    ) -> Verdict<Option<Heard<'a>>> {
        let (code, failed) = (error.get("code").as_i64(), result.get("isError").is_true());
        let refused = if shared.exact { code == Some(-32602) } else { error.exists() || failed };
        match self {
            Self::Pong => {
                ensure!(result.exists(), RefusedWithoutCause, "a ping is answered with an error")
            }
            Self::NotGenuine => ensure!(
                refused,
                StateMisused,
                "state that is altered, expired or somebody else's is not refused"
            ),
            _ if !shared.exact => {}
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
            Self::Stored { .. } if refused && shared.setup.scenario.ledger_bytes.is_some() => {}
            Self::Stored { run, request, result: stored } => {
                let same = stored.map_or(failed, |stored| {
                    stored == XxHash3_64::oneshot(result.raw().as_bytes())
                });
                ensure!(same, WrongReplay, "an identical retry does not get the stored answer");
                shared.reached.push(Mark::StoredAnswer);
                return Ok(embedded(result).map(|(id, params, state)| Heard {
                    run,
                    request,
                    params,
                    id,
                    state,
                }));
            }
        }
        shared.reached.extend(error.exists().then_some(Mark::RefusedState));
        Ok(None)
    }
}
