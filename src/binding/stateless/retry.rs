//! A request that came back with state.

use std::sync::Arc;

use super::{
    Claim, Keyring, Request, Response, Spend, Ticket, Turn, request::digest, turn::input_key,
};
use crate::{
    binding::outer::no_answer,
    machine::{Ending, Event, Loop, Millis, Run, State},
    protocol::{Digest, Json, Kind, RpcError},
};

/// How long after a run's deadline its last attempt has to commit.
const GRACE_MS: Millis = 10_000;

/// A retry whose state is genuine, current and its sender's own. Nothing has run yet.
#[derive(Debug)]
pub struct Retry<'a> {
    state: State,
    origin: Digest,
    spend: Spend,
    reply: Json<'a>,
}

impl<'a> Retry<'a> {
    /// Checks `sealed`, the request's `requestState`. A refusal leaves the state unspent.
    pub fn open(
        keys: &Keyring,
        request: &Request<'a>,
        sealed: &str,
        now: Millis,
    ) -> Result<Self, RpcError> {
        // One message for every cause, so that it teaches a forger nothing.
        let invalid = || refusal("requestState is not valid for this request.");
        let (origin, mut state) = keys
            .open(sealed)
            .filter(|(origin, _)| *origin == request.origin())
            .ok_or_else(invalid)?;
        let (key, expires) = state.request().zip(state.wake_at()).ok_or_else(invalid)?;
        if now >= expires {
            return Err(refusal("requestState has expired."));
        }
        request.check_capabilities(state.plain)?;
        state.peer = request.peer;

        let reply = request.responses.get(&input_key(key));
        if [request.responses, reply]
            .iter()
            .any(|value| value.exists() && value.kind() != Kind::Object)
        {
            return Err(RpcError::new(
                RpcError::INVALID_PARAMS,
                "inputResponses must be an object of results.",
            ));
        }
        let ticket = Ticket { run: state.id, request: key };
        let spend = Spend {
            ticket,
            reply: digest(reply),
            expires,
            give_up_at: state.deadline.saturating_add(GRACE_MS),
        };
        Ok(Self { state, origin, spend, reply })
    }

    /// What to claim in the ledger.
    pub fn spend(&self) -> &Spend {
        &self.spend
    }

    /// Continues the run if the claim was granted, or else gives the response to send.
    pub fn resume(self, claim: Claim, config: Arc<Loop>, now: Millis) -> Result<Turn, Response> {
        let Ticket { run, request } = self.spend.ticket;
        match claim {
            Claim::Granted => {}
            Claim::Answered(result) => return Err(Ok(result)),
            Claim::Unfinished => return Err(Ok(no_answer(run, Ending::Interrupted, &[], true))),
            Claim::Refused => return Err(Err(refusal("requestState has already been used."))),
        }
        let mut turn =
            Turn::new(Run::from_state(config, self.state), self.origin, Some(self.spend));
        let result = self.reply;
        turn.handle(
            now,
            if result.exists() {
                Event::Reply { request, result, usage: None }
            } else {
                Event::Unanswered { request }
            },
        );
        Ok(turn)
    }
}

fn refusal(cause: &str) -> RpcError {
    RpcError::new(
        RpcError::INVALID_PARAMS,
        format!("{cause} Earlier turns of its run may have run tools."),
    )
}
