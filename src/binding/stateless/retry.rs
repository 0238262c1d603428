//! A request that came back with state.

use std::sync::Arc;

use super::{
    Claim, Keyring, OuterResponse, Request, Spend, Ticket, Turn, request::digest, turn::input_key,
};
use crate::{
    binding::outer::no_answer,
    machine::{Ending, Event, Loop, Millis, Reader, Run, State},
    protocol::{Digest, Json, Kind, RpcError},
};

/// How long after a run's deadline its last attempt has to commit.
const GRACE_MS: Millis = 10_000;

/// A retry whose state is genuine and its sender's own. Nothing has run yet.
#[derive(Debug)]
pub struct Retry<'a> {
    state: State,
    origin: Digest,
    principal: &'a str,
    spend: Spend,
    reply: Json<'a>,
    #[doc(hidden)]
    pub reader: Option<Reader>,
}

/// What a claim leads to.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and a turn is the usual case")]
pub enum Resumed {
    /// The run goes on.
    Turn(Turn),
    /// Nothing runs. Send this: the stored answer, or a refusal.
    Response(OuterResponse),
}

impl<'a> Retry<'a> {
    /// Checks `sealed`, the request's `requestState`. A refusal leaves the state unspent.
    /// An expired state passes here, since the ledger may still have its answer.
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
        if !state.server_sampler {
            request.check_capabilities(state.plain)?;
        }
        state.peer = request.peer;

        let reply = request.responses.get(&input_key(&state, key));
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
            at: now,
            expires,
            give_up_at: state.deadline.saturating_add(GRACE_MS),
        };
        Ok(Self { state, origin, principal: request.principal, spend, reply, reader: None })
    }

    /// What to claim in the ledger.
    pub fn spend(&self) -> &Spend {
        &self.spend
    }

    /// Continues the run if the claim was granted, or else gives the response to send.
    pub fn resume(self, claim: Claim, config: Arc<Loop>, now: Millis) -> Resumed {
        let Ticket { run, request } = self.spend.ticket;
        let response = match claim {
            Claim::Answered(result) => Ok(result),
            Claim::Unfinished => Ok(no_answer(run, Ending::Interrupted, &self.state.commits, true)),
            _ if self.spend.at >= self.spend.expires => Err(refusal("requestState has expired.")),
            Claim::Refused => Err(refusal("requestState has already been used.")),
            Claim::Granted => {
                let mut run = Run::from_state(config, self.state);
                run.reader = self.reader;
                let mut turn = Turn::new(run, self.origin, self.principal, Some(self.spend));
                let event = match self.reply {
                    result if result.exists() => Event::Reply { request, result, usage: None },
                    _ => Event::Unanswered { request },
                };
                turn.handle(now, event);
                return Resumed::Turn(turn);
            }
        };
        Resumed::Response(response)
    }
}

fn refusal(cause: &str) -> RpcError {
    RpcError::new(
        RpcError::INVALID_PARAMS,
        format!("{cause} Earlier turns of its run may have run tools."),
    )
}
