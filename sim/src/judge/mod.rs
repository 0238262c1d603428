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
pub(crate) mod translation;
pub mod wire;

pub(crate) use in_process::Judge;
pub use invariant::Invariant;
pub(crate) use invariant::{MAX_ROUNDS, ensure, explanations};
pub(crate) use observer::{Demand, Sampling, tally::read_call};
use samploop::protocol::{Json, SAMPLING_METHOD};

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

/// The key, the params and the state of the sampling request inside an `input_required` result.
fn embedded_request(result: Json<'_>) -> Option<(Json<'_>, Json<'_>, Json<'_>)> {
    let [requests, state] = result.fields(["inputRequests", "requestState"]);
    let (key, request) =
        requests.members().find(|(_, request)| request.get("method").is(SAMPLING_METHOD))?;
    Some((key, request.get("params"), state))
}
