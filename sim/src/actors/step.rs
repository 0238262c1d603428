//! One input to the subject, with the actor's word on what it is.

use samploop::{
    machine::{Failure, Millis, Usage},
    protocol::Peer,
};
use serde::{Deserialize, Serialize};

use super::{Input, Output, model::Turn, retry::Flaw};
use crate::engine;

/// Steps are stored in failure files, and are enough to judge a run again without the actors.
pub(crate) type Step = engine::Step<Delivery>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub at: Millis,
    pub input: Input,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub act: Option<Act>,
}

/// What a client's message means. One without an act must change no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Act {
    Call {
        run: usize,
        peer: Peer,
    },
    /// Answers the run's request of that number, counted from 0 with the forms among them.
    Respond {
        run: usize,
        request: u64,
        response: Response,
    },
    /// The same on 2026-07-28. Retries with the same `variant` hold the same reply.
    Retry {
        run: usize,
        request: u64,
        response: Response,
        variant: u8,
        flaw: Option<Flaw>,
    },
    Cancel,
    Ping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Response {
    Reply(Turn, Option<Usage>),
    /// The user's answer to a form, and whether it is a yes.
    Form(bool),
    Error(Failure),
    Missing,
}

/// A step, and what the subject did about it.
#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub step: Step,
    pub outputs: Vec<Output>,
}
