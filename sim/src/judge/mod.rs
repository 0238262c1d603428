//! What decides whether a run was right.

#[cfg(feature = "cli")]
pub(crate) mod agent;
pub(crate) mod gate;
mod in_process;
mod invariant;
mod model;
mod observer;
pub mod reference;
pub(crate) mod runtime;
pub(crate) mod safety;
#[cfg(feature = "cli")]
pub(crate) mod tasks;
pub(crate) mod translation;
pub mod wire;

pub(crate) use in_process::Judge;
pub use invariant::Invariant;
pub(crate) use invariant::{MAX_ROUNDS, ensure, explanations};
pub(crate) use observer::{Demand, Sampling, tally::read_call};
use samploop::protocol::{ELICITATION_METHOD, Envelope, Json, SAMPLING_METHOD};

use crate::engine::Violation;

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// Whether two texts are the same JSON.
fn same_json(left: &str, right: &str) -> bool {
    let parse = |text| serde_json::from_str::<serde_json::Value>(text).ok();
    left == right || parse(left).is_some_and(|left| Some(left) == parse(right))
}

pub(crate) fn unparsable(error: serde_json::Error) -> Violation {
    Invariant::BadFraming.broken(format_args!("a message is not JSON: {error}"))
}

/// A sampling request or a form, as the server sends it on either revision.
#[derive(Clone, Copy)]
struct Asked<'a> {
    /// Its id, or on 2026-07-28 its key.
    id: Json<'a>,
    params: Json<'a>,
    state: Json<'a>,
    is_form: bool,
}

impl<'a> Asked<'a> {
    /// `message` itself, or the one inside its `input_required` result.
    fn within(message: Envelope<'a>) -> Option<Self> {
        let [requests, state] = message.result.fields(["inputRequests", "requestState"]);
        let embedded = requests.members().map(|(key, it)| (key, it.fields(["method", "params"])));
        let mut all = embedded.chain([(message.id, [message.method, message.params])]);
        all.find_map(|(id, [method, params])| {
            let is_form = method.is(ELICITATION_METHOD);
            (is_form || method.is(SAMPLING_METHOD)).then_some(Self { id, params, state, is_form })
        })
    }
}
